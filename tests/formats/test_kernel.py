"""The native kernel gives the plain path's results, and takes the files that people have."""

import io
from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal
from unittest.mock import patch

import pyarrow as pa
import pytest

from etlrelay import Batch, CsvReader, CsvWriter, DataWarning, JsonlReader, JsonlWriter
from etlrelay.formats.text import kernel
from etlrelay.formats.text.notation import Notation
from tests.formats.fuzzing import CASES, compare, counting, plain_path
from tests.helpers import read_bytes


@pytest.mark.parametrize("name", CASES)
def test_it_agrees_with_the_plain_path(name):
    answers = Counter()
    for seed in range(100):
        compare(name, seed, answers)
    by_answer = Counter(answer for _, answer in answers.elements())
    assert by_answer["taken"] > by_answer.total() / 3
    assert by_answer["declined"]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-12", -12),
        ("0.30000000000000004", 0.30000000000000004),
        ("-72.886806000000007", -72.886806000000007),
        ("1.5e-09", 1.5e-9),
        ("999999999999999.99", Decimal("999999999999999.99")),
        ("1.234,5", 1234.5),
        ("1\u202f234\u202f567,25", 1234567.25),
        ("12,34,567.5", 1234567.5),
        ("1'234.5", 1234.5),
        ("\u22120,5", -0.5),
        ("TRUE", True),
        ("2024-02-29", date(2024, 2, 29)),
        ("2024-02-29 10:00:00.25Z", datetime(2024, 2, 29, 10, 0, 0, 250_000, UTC)),
        ("31.12.2024", date(2024, 12, 31)),
        ("12/31/2024 1:05 PM", datetime(2024, 12, 31, 13, 5)),
        ("12/31/2024 12:05 AM", datetime(2024, 12, 31, 0, 5)),
        ("Tue, 31 Dec 2024", date(2024, 12, 31)),
        ('"say ""a;b""\r\n"', 'say "a;b"\r\n'),
    ],
)
def test_everyday_csv_is_neither_split_nor_converted_in_python(text, value):
    data = "n;v\r\n" + f"1;{text}\r\n2;\r\n\r\n" * 3
    with (
        patch("etlrelay.formats.csv.parse.BlockParser._split", None),
        patch("etlrelay.formats.text.columns.read_cells", wraps=kernel.read_cells) as read_cells,
    ):
        assert read_bytes(data, CsvReader()) == [{"n": 1, "v": value}, {"n": 2, "v": None}] * 3
    # Choosing a type looks at the values that are there. Converting would look at the nulls too.
    assert not any(call.args[0].null_count for call in read_cells.call_args_list)


@pytest.mark.parametrize(
    ("kind", "notation", "texts"),
    [
        (pa.int64(), Notation(), ["007", "-0", "-07", "+7", "0x1F", "1_0", str(2**63), "1e3"]),
        (pa.float64(), Notation(), [str(2**53 + 1), "999999999999999.99", "12E3", "01.5", "1."]),
        (pa.float64(), Notation(), [str(2**53 + 2), f"{2**53 + 1}e0", "4.1e-324", "1e-400"]),
        (pa.float64(), Notation(dot_may_group=True), ["1.234"]),
        (pa.float64(), Notation(",", "."), ["0.123", "1.23", "1234.567", "1.5", ".123"]),
        (pa.date32(), Notation(), ["1900-02-29", "2023-02-29", "0999-01-01", "2024-01-01 00:00"]),
        (pa.timestamp("us"), Notation(), ["2024-01-01 24:00", "2024-01-01 00:00:00.1234567"]),
        (pa.timestamp("us", "UTC"), Notation(), ["2024-01-01", "2024-01-01T00:00+02:00"]),
    ],
)
def test_it_declines_what_is_nearly_a_value(kind, notation, texts):
    for text in texts:
        assert kernel.read_cells(pa.array([text, " " * 9]), kind, notation) is None, text


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (pa.float64(), "-0", -0.0),
        (pa.float64(), "4.9e-324", 5e-324),
        (pa.float64(), str(2**53), 2.0**53),
        (pa.float64(), "1.2345678901234568e+16", 1.2345678901234568e16),
        (pa.decimal128(20, 8), "0E-8", Decimal("0E-8")),
        (pa.decimal128(5, 2), "-1.50e2", Decimal("-150.00")),
        (pa.decimal64(9, 2), "1.5", Decimal("1.50")),
        (pa.decimal256(50, 2), "1.5", Decimal("1.50")),
    ],
)
def test_it_takes_rarer_numbers_since_one_would_slow_its_whole_block(kind, text, value):
    for declared in {True, pa.types.is_decimal(kind)}:
        values = kernel.read_cells(pa.array([text]), kind, Notation(), declared=declared)
        assert (values.type, repr(values.to_pylist())) == (kind, repr([value]))


def test_minus_zero_is_an_integer_in_json():
    table = pa.field("", pa.struct({"a": pa.list_(pa.float64())}))
    answer = kernel.read_block("read_jsonl", table, b'{"a": [-0, -0.0, -0e0]}')
    assert repr(answer.values.to_pylist()) == "[{'a': [0.0, -0.0, -0.0]}]"


def test_a_users_metadata_is_no_option():
    inner = pa.field("x", pa.string(), metadata={"rendered": "yes"})
    table = pa.table({"v": pa.array([{"x": '1,"y":2'}], pa.struct([inner]))})
    JsonlWriter().write([Batch(table)], out := io.BytesIO())
    assert out.getvalue() == b'{"v":{"x":"1,\\"y\\":2"}}\n'


def test_both_paths_write_a_dictionary_as_its_values():
    flags = pa.array([1, 0], pa.int8()).cast(pa.bool8())
    table = pa.table({"v": pa.DictionaryArray.from_arrays([1, 0], flags)})
    JsonlWriter().write([Batch(table)], native := io.BytesIO())
    with plain_path():
        JsonlWriter().write([Batch(table)], plain := io.BytesIO())
    assert native.getvalue() == plain.getvalue() == b'{"v":0}\n{"v":1}\n'


@pytest.mark.parametrize("writer", [CsvWriter(), CsvWriter(decimal=","), JsonlWriter()], ids=repr)
def test_a_column_that_it_cannot_write_leaves_it_the_others(writer):
    table = pa.table({"n": [1.5], "phone": ["+44 20"], "raw": [b"\0"], "of": [[Decimal("0.10")]]})
    with counting(answers := Counter()):
        writer.write([Batch(table)], native := io.BytesIO())
    with plain_path():
        writer.write([Batch(table)], plain := io.BytesIO())
    assert native.getvalue() == plain.getvalue()
    assert [answer for _, answer in answers.elements()] == ["taken"]


def test_a_column_outlives_its_table():
    [batch] = JsonlReader().read(io.BytesIO(b'{"a": "x", "o": {"l": [1, null]}}\n' * 1000))
    kept = batch.table["o"].chunk(0).field("l")[998:]
    del batch
    list(JsonlReader().read(io.BytesIO(b'{"a": "y", "o": {"l": [7, 7]}}\n' * 1000)))
    assert kept.to_pylist() == [[1, None]] * 2


def test_few_bytes_cannot_ask_for_a_place_in_many_columns():
    wide = pa.field("", pa.struct({f"k{n}": pa.int64() for n in range(5000)}))
    assert kernel.read_block("read_jsonl", wide, b"{}\n" * 10) is not None
    assert kernel.read_block("read_jsonl", wide, b"{}\n" * 300_000) is None


def test_the_type_of_json_decimals_does_not_depend_on_the_blocks():
    data = b'{"a": 999999999999999.99}\n{"a": 7}\n'
    with patch("etlrelay.formats.json.readers.BLOCK_BYTES", 1), plain_path():
        batches = list(JsonlReader().read(io.BytesIO(data)))
    assert [batch.table["a"].type for batch in batches] == [pa.decimal128(17, 2)] * 2


def test_a_clone_that_was_not_built_reads_the_same_and_says_why_it_is_slow(tmp_path):
    with (
        patch.object(kernel, "LIBRARY", tmp_path / "absent"),
        patch.object(kernel, "_library", kernel._library.__wrapped__),
        pytest.warns(DataWarning, match="not built"),
    ):
        assert read_bytes("a,b\n1,007\n", CsvReader()) == [{"a": 1, "b": "007"}]
