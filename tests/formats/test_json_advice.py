"""Each option that a message names is pasted back in, and must lead to the rows."""

import io
import json
import re
import warnings
from datetime import UTC, datetime
from decimal import Decimal
from unittest.mock import patch

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etlrelay import JsonlReader, JsonReader
from etlrelay.formats.contract import Reading
from tests.helpers import read_bytes

READERS = {"JsonReader": JsonReader, "JsonlReader": JsonlReader}
ROWS = [{"a": 1}, {"a": 2}]
OPTION = r"\b(?:types=\{.*?\}|at=\(.*?\)|(?:at|encoding)='.*?')"


def followed(data, reader, **options):
    """The rows, after following the advice of one error or warning."""
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises((ValueError, UserWarning)) as caught:
            read_bytes(data, reader(**options))
        message = str(caught.value).split(", pass ")[-1]
        if named := re.search(r"(Jsonl?Reader)\(.*", message):
            reader, message = READERS[named[1]], named[0]
        options |= eval(f"dict({', '.join(re.findall(OPTION, message))})", {"pa": pa})
        return read_bytes(data, reader(**options))


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize(
    ("data", "reader", "rows"),
    [
        (lines(ROWS), JsonReader, ROWS),
        (json.dumps(ROWS), JsonlReader, ROWS),
        (json.dumps(ROWS, indent=1), JsonlReader, ROWS),
        (json.dumps(ROWS[0], indent=1), JsonlReader, ROWS[:1]),
        (json.dumps({"data": ROWS}, indent=1), JsonReader, ROWS),
        (json.dumps({"e": ROWS[:1], "x": {"it's": ROWS}, "n": [1, 2, 3]}), JsonReader, ROWS),
        ('{"mixed": [1, "x"], "data": [{"a": 1}, {"a": 2}]}', JsonReader, ROWS),
        ('{"data": [{"a": 1}, {"a": "x"}]}', JsonReader, [{"a": "1"}, {"a": "x"}]),
        (
            '{"a":1,"b":[],"c":1}\n{"a":"x","b":[],"c":2}\n{"a":1,"b":{},"c":3}',
            JsonlReader,
            [
                {"a": "1", "b": "[]", "c": 1},
                {"a": "x", "b": "[]", "c": 2},
                {"a": "1", "b": "{}", "c": 3},
            ],
        ),
        ('{"a":"\\ud800"}', JsonlReader, [{"a": '"\\ud800"'}]),
        ('{"a":1e999}', JsonlReader, [{"a": "1E+999"}]),
        ('{"a":' + "[" * 60 + "]" * 60 + "}", JsonlReader, [{"a": "[" * 60 + "]" * 60}]),
        ("{}\n{}", JsonlReader, [{"value": None}] * 2),
        ('{"a":"é"}'.encode("cp1252"), JsonlReader, [{"a": "é"}]),
        (json.dumps(ROWS).encode("utf-16"), JsonReader, ROWS),
        (lines(ROWS).encode("utf-16"), JsonlReader, ROWS),
        (lines(ROWS).encode("utf-16-be"), JsonlReader, ROWS),
        (lines(ROWS).encode("utf-32"), JsonlReader, ROWS),
    ],
    ids=range(18),
)
def test_advice_leads_to_the_rows(data, reader, rows):
    assert followed(data, reader) == rows


@pytest.mark.parametrize("at", ["Data", "r.data", ("r", "x"), ("r", "data", "a"), "n", ("n", "x")])
def test_a_wrong_path_names_the_right_one(at):
    assert followed(json.dumps({"r": {"data": ROWS}, "n": 5}), JsonReader, at=at) == ROWS


def test_a_path_into_an_array_names_the_top():
    assert followed(json.dumps(ROWS), JsonReader, at="data") == ROWS


@pytest.mark.parametrize("padding", [0, 300])
@pytest.mark.parametrize("shape", ['{"k%d":1}', '[{"k%d":1}]', '{"in":{"k%d":1}}'])
def test_ever_new_keys_are_refused_until_they_are_text(shape, padding):
    rows = [{"pad": "x" * padding, "m": shape % n} for n in range(2000)]
    data = "".join(f'{{"pad":"{row["pad"]}","m":{row["m"]}}}\n' for row in rows)
    assert followed(data, JsonlReader) == rows


def test_new_keys_are_counted_across_blocks():
    rows = [{"m": {f"k{n}_{i}": 1 for i in range(26)}} for n in range(4)]
    with (
        patch("etlrelay.formats.json.readers.BLOCK_BYTES", 1),
        patch("etlrelay.formats.json.records.MAX_KEYS", 100),
    ):
        assert [json.loads(row["m"]) for row in followed(lines(rows), JsonlReader)] == [
            row["m"] for row in rows
        ]


def test_ever_new_columns_are_refused_but_many_usual_keys_are_not():
    with pytest.raises(ValueError, match="ever new keys.*types="):
        read_bytes(lines({f"k{n}": 1} for n in range(2000)), JsonlReader())
    rows = [{"m": {f"k{(n * 20 + i) % 1200}": 1 for i in range(20)}} for n in range(100)]
    assert len(read_bytes(lines(rows), JsonlReader())[0]["m"]) == 1200


def test_an_object_too_long_for_a_row_names_its_array():
    with (
        patch("etlrelay.formats.json.readers.BLOCK_BYTES", 50),
        patch("etlrelay.formats.json.scanner.MAX_RECORD_BYTES", 200),
    ):
        assert followed(json.dumps({"n": 1, "data": ROWS * 100}), JsonReader) == ROWS * 100


@pytest.mark.parametrize(
    ("data", "reader"),
    [
        ("[1,2]\n[3,4]", JsonlReader),
        ('[{"a":1}]\n[{"a":2}]', JsonlReader),
        ('[{"a":1}, 2]', JsonlReader),
        ('{"a":1,', JsonlReader),
        ('{\n"a":1\n}\n{\n"a":2\n}', JsonReader),
        ('{"a":1} {"a":2}', JsonReader),
        ('{"\\ud800":1}', JsonlReader),
    ],
)
def test_no_advice_is_given_that_would_fail(data, reader):
    with pytest.raises(ValueError, match="line 1") as caught:
        read_bytes(data, reader())
    assert not re.search(rf"Reader\(|{OPTION}", str(caught.value))


def test_an_object_is_one_row():
    data = json.dumps({"data": ROWS, "more": ROWS[:1]})
    with pytest.warns(UserWarning, match="pass at='data'") as caught:
        assert read_bytes(data, JsonReader()) == [json.loads(data)]
    assert len(caught) == 1
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert read_bytes(data, JsonReader(at=())) == [json.loads(data)]
        assert read_bytes('{"a":[1],"b":[]}', JsonReader()) == [{"a": [1], "b": []}]
        assert read_bytes('{"a":{"b":1}}', JsonReader(at="a")) == [{"b": 1}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"data":[{"a":1}],\n"data":[]}', "line 2: the key 'data' appears twice"),
        ('{"data":[{"a":1}],\n"more":[1,', "line 2: not valid JSON"),
        ('{"data":[{"a":1}]}\n{"data":[]}', "line 2: there is more text"),
        ('{"data":[{"a":1},\n[\n1]]}', "line 2: each record must be a JSON object"),
        ('{"data":null}', "'data' is None"),
        ("{data:[]}", "expected a key"),
    ],
)
def test_all_of_the_document_must_be_sound(text, message):
    with pytest.raises(ValueError, match=message):
        read_bytes(text, JsonReader(at="data"))


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=4,
)


@given(values, values, st.sampled_from([None, 1]), st.integers(1, 20))
def test_a_path_is_found_wherever_blocks_end(before, after, indent, block):
    data = json.dumps({"x": before, "r": {"y": after, "data": ROWS}, "z": after}, indent=indent)
    with patch("etlrelay.formats.json.readers.BLOCK_BYTES", block):
        assert read_bytes(data, JsonReader(at=("r", "data"))) == ROWS


@settings(max_examples=60, deadline=None)
@given(st.lists(st.fixed_dictionaries({"a": values, "b": values}), min_size=2, max_size=4))
def test_any_records_read_after_one_piece_of_advice(records):
    data = lines({"id": index, **record} for index, record in enumerate(records))
    try:
        rows = read_bytes(data, JsonlReader())
    except ValueError:
        rows = followed(data, JsonlReader)
    assert [row["id"] for row in rows] == list(range(len(records)))
    for row, record in zip(rows, records, strict=True):
        for name, value in record.items():
            if isinstance(row[name], str) and not isinstance(value, str):
                assert json.dumps(json.loads(row[name])) == json.dumps(value)


def test_records_under_a_key_are_streamed():
    stream = io.BytesIO(json.dumps({"data": ROWS * 5000}).encode())
    with patch("etlrelay.formats.json.readers.BLOCK_BYTES", 1000):
        next(JsonReader(at="data").read(stream))
    assert stream.tell() < 10_000


@pytest.mark.parametrize(
    "options", [{"at": 0}, {"at": ("a", 0)}, {"at": b"a"}, {"types": int}, {"types": ["a"]}]
)
def test_wrong_arguments_say_what_to_write(options):
    with pytest.raises(TypeError, match=f"as in {next(iter(options))}="):
        JsonReader(**options)


def test_a_long_float_keeps_its_digits_as_a_decimal_or_text():
    types = {"d": pa.decimal128(20, 17), "s": str}
    data = '{"d":0.10000000000000001,"s":[0.10000000000000001]}'
    assert read_bytes(data, JsonlReader(types=types)) == [
        {"d": Decimal("0.10000000000000001"), "s": "[0.10000000000000001]"}
    ]


def test_rejects_come_in_order_with_their_places():
    rejected = []
    reading = Reading("f", _set_aside=lambda _, __, line, after: rejected.append((line, after)))
    data = b'{"a":1}\n{"a":"x"}\n\nbad\n{"a":2}\n{"a":3}\nbad\n{"a":[]}\n{"a":4}\n'
    [table] = JsonlReader().read_tables(io.BytesIO(data), reading)
    assert table["a"].to_pylist() == [1, 2, 3, 4]
    assert rejected == [(2, 1), (4, 1), (7, 3), (8, 3)]


def test_a_reject_between_a_long_integer_and_a_fraction():
    reading = Reading("f", _set_aside=lambda *_: None)
    data = b'{"a":9007199254740993}\n{"a":"x"}\n{"a":2.5}\n'
    [table] = JsonlReader().read_tables(io.BytesIO(data), reading)
    assert table["a"].to_pylist() == [2**53 + 1, Decimal("2.5")]


def test_times_with_a_zone_are_advised_their_type():
    data = lines([{"t": "2024-01-01T02:00:00+02:00"}])
    assert followed(data, JsonlReader, types={"t": datetime}) == [
        {"t": datetime(2024, 1, 1, tzinfo=UTC)}
    ]
