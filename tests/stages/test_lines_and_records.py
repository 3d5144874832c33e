"""Files of lines, and dataclasses and named tuples as rows."""

import gzip
import io
from dataclasses import dataclass
from typing import NamedTuple

import pytest
from hypothesis import given
from hypothesis import strategies as st

from etlrelay import FileSink, FileSource, LinesReader, LinesWriter, Take, ToBatches, source
from tests.helpers import rows_of


def lines_of(data, **options):
    return list(FileSource(io.BytesIO(data), LinesReader(**options)))


@pytest.mark.parametrize(
    ("data", "lines"),
    [
        (b"", []),
        (b"\n", [""]),
        (b"a\r\n\r\n b \rc", ["a", "", " b ", "c"]),
        (b"\xef\xbb\xbfa\n", ["a"]),
        ("a\u2028b\x0c\x85c\n".encode(), ["a\u2028b\x0c\x85c"]),
    ],
)
def test_only_line_endings_and_the_byte_order_mark_are_taken_off(data, lines):
    assert lines_of(data) == lines


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r\n\ufeff"))),
    st.sampled_from(["utf-8", "utf-16", "utf-8-sig"]),
)
def test_what_is_written_is_read_back(lines, encoding):
    FileSink(out := io.BytesIO(), LinesWriter(encoding=encoding)).write(lines)
    assert lines_of(out.getvalue(), encoding=encoding) == lines


def test_compressed_files_and_globs(tmp_path):
    for name in "ab":
        FileSink(tmp_path / f"{name}.log.gz", LinesWriter()).write([name, "é"])
    assert gzip.decompress((tmp_path / "a.log.gz").read_bytes()) == "a\né\n".encode()
    assert list(FileSource(tmp_path / "*.gz", LinesReader()) | Take(3)) == ["a", "é", "b"]


def test_a_file_object_stays_open():
    file = io.BytesIO(b"a\nb\n")
    assert (list(FileSource(file, LinesReader()) | Take(1)), file.closed) == (["a"], False)


def test_a_wrong_encoding_names_the_line_and_the_option():
    data = b"plain text\r\n" * 5000 + "café\n".encode("cp1252")
    with pytest.raises(ValueError, match="line 5001: .*encoding='cp1252'"):
        lines_of(data)
    assert lines_of(data, encoding="cp1252")[-1] == "café"
    with pytest.raises(ValueError, match="encoding must"):
        LinesReader(encoding="hex")


@pytest.mark.parametrize(
    ("item", "message"), [("a\nb", "line break"), ("a\r", "line break"), (1, "strings, not")]
)
def test_what_is_not_one_line_is_refused(item, message, tmp_path):
    with pytest.raises((TypeError, ValueError), match=message):
        FileSink(tmp_path / "out.txt", LinesWriter()).write(["fine", item])
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["a.txt", "a.log", "a.log.gz"])
def test_no_suffix_picks_them_but_the_error_names_them(name, tmp_path):
    (tmp_path / name).write_text("a\n")
    with pytest.raises(ValueError, match="LinesReader"):
        list(FileSource(tmp_path / name))
    with pytest.raises(ValueError, match="LinesWriter"):
        FileSink(tmp_path / name)


class Place(NamedTuple):
    city: str
    floor: int | None = None


@dataclass(slots=True)
class Order:
    id: int
    to: Place
    via: list[Place]


@pytest.mark.parametrize("name", ["out.parquet", "out.jsonl"])
def test_table_sinks_take_dataclasses_and_named_tuples_as_they_were(name, tmp_path):
    def orders():
        order = Order(1, Place("Oslo", 2), [])
        yield order
        order.id = 2
        order.via.append(Place("Bern", 1))
        yield order
        yield {"id": 3}

    to, via = {"city": "Oslo", "floor": 2}, [{"city": "Bern", "floor": 1}]
    (source(orders) | FileSink(tmp_path / name)).run()
    assert rows_of(FileSource(tmp_path / name)) == [
        {"id": 1, "to": to, "via": []},
        {"id": 2, "to": to, "via": via},
        {"id": 3, "to": None, "via": None},
    ]


def test_to_batches_takes_them_too():
    assert rows_of(source([Place("Oslo")]) | ToBatches(5)) == [{"city": "Oslo", "floor": None}]
