"""The kernel must give what Python's parser would: the same tables, rejects and errors."""

import io
import json
import random
from datetime import date, datetime
from unittest.mock import patch

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etlrelay import JsonlReader
from etlrelay.formats.contract import Reading
from etlrelay.formats.json.expected import _SAMPLE_LINES
from tests.formats.fuzzing import plain_path
from tests.helpers import read_bytes

READERS = "etlrelay.formats.json.readers"
NUMBERS = """0 -0 -0.0 1 2.5 1e3 1E-7 1e-999 1e999 5e-324 3e-324 1e+100 0.10000000000000001 01
    1. .5 +1
    999999999999999.99 0.50000000000000000000 0.1234567890123456700000 -72.886806000000007 NaN
    9007199254740992 9007199254740993 9007199254740993.0 9223372036854775808 -Infinity 1e 0x1
    1.2345678901234567890e5 123456789012345678 null null true tru nul""".split()  # noqa: SIM905
STRINGS = ['"x"', '"é"', '"} {\\""', '"a: 0.12345678901234567890, b"', '"\\ud800"', '"\\u0000"']
STRINGS += ['"2024-01-02"', '"2024-01-02T03:04:05Z"', '"\t"', '"\\x"', '""', "null"]
BREAKS = ["\r\n", "\r", "\n\n", "\n \t\n", " \n ", " ", "", ",\n", "\n\ufeff", "\0\n", "\x0c\n"]
TYPES = [None, None, None, str, {"n": float}, {"n": pa.int8()}, {"s": date}, {"s": datetime}]
TYPES += [{"n": str, "z": int}, {"o": pa.struct({"l": pa.list_(pa.float64())})}]


def line(chance):
    def pick(usual, odd):
        return chance.choice(odd if chance.random() < 0.12 else usual)

    def number():
        return pick(["1", "2.5", repr(chance.random()), f"{chance.random():.17g}"], NUMBERS)

    space = pick(["", " "], ["\t", "\n", "  "])
    fields = [
        f'"n":{space}{number()}',
        f'"i":{pick(["7", "1234567890123456789"], NUMBERS)}',
        f'"s":{pick(STRINGS[6:7], STRINGS)}',
        f'"o":{space}{{"l":[{",".join(number() for _ in range(chance.randrange(3)))}]}}',
        pick([""], ['"n":1', '"\\u006e":null', '"z":1', '"o":null', '"":{}', '"e":[[],[null]]']),
    ]
    kept = [field for field in fields if field and chance.random() < 0.9]
    return pick(["{" + ",".join(kept) + "}"], ["{}", "null", "[]", "{", "}"]) + pick(["\n"], BREAKS)


def outcome(data, types):
    events = []
    reading = Reading("f", _set_aside=lambda *reject: events.append(repr(reject)))
    try:
        for table in JsonlReader(types=types).read_tables(io.BytesIO(data), reading):
            events.append((table.schema.to_string(), repr(table.to_pylist())))
    except ValueError as error:
        events.append(str(error))
    return events


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.integers(0), st.sampled_from(TYPES), st.sampled_from([1, 200, 1 << 20]))
def test_the_two_parsers_agree(seed, types, block):
    chance = random.Random(seed)
    data = "".join(line(chance) for _ in range(chance.randrange(1, 6))).encode()
    with patch(f"{READERS}.BLOCK_BYTES", block):
        quick = outcome(data, types)
        with plain_path():
            assert quick == outcome(data, types)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0), st.sampled_from(TYPES))
def test_they_agree_past_the_sample_and_across_the_edge_of_a_block(seed, types):
    chance = random.Random(seed)
    usual = '{"n":1,"i":7,"s":"2024-01-02","o":{"l":[2]}}\n'
    lines = [usual] * 3 * _SAMPLE_LINES
    edge = 3 * _SAMPLE_LINES // 2
    for place in chance.sample([_SAMPLE_LINES - 1, _SAMPLE_LINES, edge - 1, edge, -1], 2):
        lines[place] = line(chance)
    data = "".join(lines).encode()
    with patch(f"{READERS}.BLOCK_BYTES", edge * len(usual)):
        quick = outcome(data, types)
        with plain_path():
            assert quick == outcome(data, types)


@pytest.mark.parametrize("odd", ['{"a":"tax"}', '{"a":[0.5]}', '{"a":0.5,', '{"a":0.5,"b":"x"}'])
@pytest.mark.parametrize("place", [1, _SAMPLE_LINES - 1, _SAMPLE_LINES, 150, 151, 299])
def test_a_rejected_line_does_not_make_floats_of_integers(odd, place):
    lines = ['{"a":1,"b":2}\n'] * 300
    lines[place] = odd + "\n"
    reading = Reading("f", _set_aside=lambda *_: None)
    with patch(f"{READERS}.BLOCK_BYTES", 150 * len(lines[0])):
        tables = list(JsonlReader().read_tables(io.BytesIO("".join(lines).encode()), reading))
    assert {kind for table in tables for kind in table.schema.types} == {pa.int64()}
    assert sum(map(len, tables)) == 299


@pytest.mark.parametrize(
    "late",
    [
        *(f'{{"a":{number}}}' for number in NUMBERS),
        *(f'{{"l":[0.5, {number}]}}' for number in NUMBERS),
        '{"a":9999999999999.9999}',
        '{"a":0e99999999999999999999}',
        '{"a":12345678901234567891E-15}',
        '{"a":12345678901234567891e-15}',
        '{"o":\n{}} {"a":1}',
        '{"o":\n{}} {\n"a":1}',
        '{"a":1} {"a":1}\n\n',
        '{"a":\n1}',
        '\ufeff{"a":1}',
    ],
)
def test_a_late_oddity_is_seen(late):
    first = '{"a":0.5,"l":[0.5],"o":{}}\n'
    data = (first + late).encode()
    for block in (len(first), 1 << 20):
        with patch(f"{READERS}.BLOCK_BYTES", block):
            quick = outcome(data, None)
            with plain_path():
                assert quick == outcome(data, None)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.randoms(use_true_random=True))
def test_no_long_number_is_rounded(chance):
    def digits(most):
        return "".join(chance.choices("0123456789", k=chance.randint(1, most)))

    def number():
        if chance.random() < 0.15:
            return chance.choice([*NUMBERS, "0e999", "1E-999", "0e" + "9" * 20])
        fraction = chance.choice(["", f".{digits(3)}", f".{digits(18)}"])
        exponent = chance.choice(["", "", "", "e2", "e-12", "E-12", "e+001"])
        return f"{chance.choice(['', '-'])}{int(digits(20))}{fraction}{exponent}"

    data = f'{{"a":0.5}}\n{{"a":{number()}}}\n'.encode()
    with patch(f"{READERS}.BLOCK_BYTES", 10):
        quick = outcome(data, None)
        with plain_path():
            assert quick == outcome(data, None)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\n\n"])
def test_everyday_records_are_not_decoded_in_python(end):
    chance = random.Random(1)
    rows = [
        {"id": 2**60 + n, "x": chance.random(), "on": "2024-01-02", "o": {"l": ["a", None]}}
        for n in range(500)
    ]
    data = "".join(json.dumps(row) + end for row in rows)
    with patch(f"{READERS}._decoded", None), patch(f"{READERS}.BLOCK_BYTES", 5000):
        found = read_bytes(data, JsonlReader(types={"on": date}))
    assert found == [row | {"on": date(2024, 1, 2)} for row in rows]
