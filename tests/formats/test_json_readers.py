import json
from datetime import date
from decimal import Decimal
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from etlrelay import FileSink, FileSource, JsonlReader, JsonReader, Select
from tests.helpers import read_bytes, rows_of


def read(data, **options):
    return read_bytes(data, JsonlReader(**options))


def blocks_of(size):
    return patch("etlrelay.formats.json.readers.BLOCK_BYTES", size)


@pytest.mark.parametrize("block", [1, 1 << 20])
@pytest.mark.parametrize(
    ("texts", "values"),
    [
        (["1", "18446744073709551615"], [1, 2**64 - 1]),
        (["0.12345678901234567890", "0.5"], [Decimal("0.12345678901234567890"), Decimal("0.5")]),
        (["null", "1", "2.5"], [None, 1, 2.5]),
        (["[999999999999999.99]", "[0.5]"], [[Decimal("999999999999999.99")], [Decimal("0.5")]]),
        (
            ["0.5", "-72.886806000000007", "-8.625272885994111"],
            [0.5, -72.886806, -8.62527288599411],
        ),
        (
            ["999999999999999.99", "0.10000000000000001"],
            [Decimal("999999999999999.99"), Decimal("0.10000000000000001")],
        ),
        (['"2024-01-01"', '"007"'], ["2024-01-01", "007"]),
        (["[]", "[null]", "[1]", "[2.5]"], [[], [None], [1], [2.5]]),
    ],
)
def test_values_are_exact(texts, values, block):
    with blocks_of(block):
        assert [row["a"] for row in read("".join(f'{{"a":{t}}}\n' for t in texts))] == values


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "json", "arrow", "jsonl.gz"])
def test_a_late_key_is_null_before_in_every_output(tmp_path, suffix):
    (tmp_path / "a.jsonl").write_text(
        '{"a":1,"s":{"x":1}}\n' * 3000 + '{"a":2,"s":{"y":2},"z":9}\n'
    )
    with blocks_of(10_000):
        (FileSource(tmp_path / "a.jsonl") | FileSink(tmp_path / f"b.{suffix}")).run()
        found = rows_of(FileSource(tmp_path / f"b.{suffix}"))
    assert found == [{"a": 1, "s": {"x": 1, "y": None}, "z": None}] * 3000 + [
        {"a": 2, "s": {"x": None, "y": 2}, "z": 9}
    ]


def test_declared_types():
    data = '{"v":1.10,"d":"2024-01-02"}\n{"v":{"k":[true]}}\n'
    assert read(data, types={"v": str, "d": date}) == [
        {"v": "1.10", "d": date(2024, 1, 2)},
        {"v": '{"k":[true]}', "d": None},
    ]
    with pytest.raises(ValueError, match="line 1: column 'v' cannot hold 2.7 as int"):
        read('{"v":2.7}', types={"v": int})


def test_forms_of_the_same_file():
    expected = [{"a": "é\u2028"}, {"a": None}]
    text = '{"a":"é\u2028"}\r\n\r\n  \n{}'
    assert read("\ufeff" + text) == read(text.encode("utf-16"), encoding="utf-16") == expected
    assert read("") == read_bytes(" [ ] ", JsonReader()) == []


@pytest.mark.parametrize("block", [1, 1 << 20])
@pytest.mark.parametrize(
    ("second", "message"),
    [
        ('{"a":"x"}', "column 'a' cannot hold 'x'.*types="),
        ('{"a":true}', "column 'a' cannot hold True"),
        ('{"a":1,"a":2}', "the key 'a' appears twice"),
        ('{"a":1} {"a":2}', "not valid JSON"),
        ("[1]", "each record must be a JSON object"),
        ('{"b":"\\ud800"}', "column 'b'"),
        ('{"a":1e999}', "column 'a'"),
        ('{"b":' + "[" * 60 + "]" * 60 + "}", ".*nested more than 50"),
        ('{"b":' + "[" * 100_000, ".*nested more than 50"),
        ('{"a":"\udcff"}', ".*encoding="),
    ],
    ids=range(10),
)
def test_errors_name_the_line(second, message, block):
    with blocks_of(block), pytest.raises(ValueError, match=f"line 2: {message}"):
        read(f'{{"a":1}}\n{second}\n'.encode(errors="surrogateescape"))


@pytest.mark.parametrize(("name", "text"), [("a.jsonl", ""), ("a.jsonl", "\n"), ("a.json", "[]")])
def test_a_file_with_no_records_lacks_no_column(tmp_path, name, text):
    (path := tmp_path / name).write_text(text)
    reader = (JsonReader if text == "[]" else JsonlReader)(types={"day": date})
    assert rows_of(FileSource(path, reader) | Select("other")) == []


@pytest.mark.parametrize("block", [16, 1 << 20])
@pytest.mark.parametrize(("reader", "form"), [(JsonlReader, "{}\n{}"), (JsonReader, "[{},\n{}]")])
def test_a_record_of_too_many_objects_is_refused(reader, form, block):
    def text(objects):
        return form.format(
            '{"a":[{}],"s":""}', json.dumps({"a": [{}] * objects, "s": '\\"{[' * 99})
        )

    with (
        patch("etlrelay.formats.json.records.MAX_CONTAINERS", 50),
        patch("etlrelay.formats.json.expected.MAX_CONTAINERS", 50),
        blocks_of(block),
    ):
        assert len(read_bytes(text(48), reader())[1]["a"]) == 48
        with pytest.raises(ValueError, match="line 2: .*limit of 50 objects and arrays"):
            read_bytes(text(49), reader())


def test_endless_distinct_keys_are_refused():
    with pytest.raises(ValueError, match="more than 10,000 distinct keys"):
        read("".join(f'{{"k{n}":1}}\n' for n in range(50_000)))


@given(
    st.lists(st.fixed_dictionaries({"s": st.text(), "n": st.integers()}), max_size=5),
    st.sampled_from([None, 2]),
    st.integers(1, 30),
)
def test_arrays_and_lines_do_not_depend_on_where_blocks_end(records, indent, block):
    array = json.dumps(records, indent=indent, ensure_ascii=False)
    lines = "\n".join(json.dumps(record, ensure_ascii=False) for record in records)
    with blocks_of(block):
        assert read_bytes(array, JsonReader()) == read(lines) == records


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"a":1}\n{"a":2}', "line 1: .*JsonlReader"),
        ('[{"a":1},\n{"a":2}', "line 2: found the end"),
        ('[{"a":1},\n]', "line 2: not valid JSON"),
        ('[{"a":1}]\n[]', "line 2: there is more text"),
        ('[{"a":1},\n\n{"a":"x"}]', "line 3: column 'a'"),
    ],
)
def test_malformed_arrays(text, message):
    with pytest.raises(ValueError, match=message):
        read_bytes(text, JsonReader())
