"""Seeded inputs, valid and damaged, on which the kernel must agree with the plain path.

For a long search, or one under sanitizers: python -m tests.formats.fuzzing --help
"""

import argparse
import ctypes
import io
import json
import struct
import time
import warnings
from collections import Counter
from contextlib import contextmanager
from datetime import datetime, timedelta
from decimal import Decimal
from functools import partial
from itertools import count
from pathlib import Path
from random import Random
from unittest.mock import patch

import pyarrow as pa

from etlrelay import Batch, CsvReader, CsvWriter, JsonlReader, JsonlWriter, JsonWriter
from etlrelay.core.contracts import Wanted
from etlrelay.formats.contract import Reading
from etlrelay.formats.text import kernel
from etlrelay.formats.text.columns import Column
from etlrelay.formats.text.notation import Notation

INTEGERS = [pa.int8(), pa.uint8(), pa.int16(), pa.uint16(), pa.int32(), pa.uint32(), pa.uint64()]
DECIMALS = [pa.decimal128(*each) for each in [(5, 2), (3, 3), (20, 0), (38, 10), (38, 38), (17, 2)]]
NUMBERS = [pa.int64(), pa.float64(), pa.float64(), *DECIMALS]
MOMENTS = [pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC")]
OTHER_MOMENTS = [pa.timestamp("s"), pa.timestamp("ms", "Asia/Tokyo"), pa.timestamp("ns")]
FORMATS = ["%d.%m.%Y", "%m/%d/%Y", "%d/%m/%Y", "%Y%m%d", "%d%m%y", "%d-%b-%Y", "%B %d, %Y"]
FORMATS += ["%a %d %b %Y", "%A, %d %B %Y", "%Y-%d-%m", "%d %m  %Y", "%d.%m", "%Y %j", "%d%%%m%%%Y"]
CLOCKS = ["", "", "", " %H:%M", " %H:%M:%S", "T%H%M%S.%f", " %I:%M %p", " at %I:%M:%S,%f%p", " %I"]
CLOCKS += [" %H%p", " %H:%M%z", " %S%f"]
WORDS = ["a", "Oslo", "é", "大阪", "😀", "x" * 31, "y" * 70, "NA", "null", "007", "7", "sep=", "="]
WORDS += [*" ,;|:\t\"'\\/\n\r\0\x1f\x7f\ufeff\xa0+-@", "\r\n", '""', "=A1", "\uff1d1"]
DAMAGE = [*"0123456789" * 2, *"0-+.,eE: TZx\t\n\r\"'\\{}[];\0\xa0\u2212\u0663", "\\u", "null", "00"]
EDGES = [0, 1, 127, 128, 255, 256, 2**15, 2**31, 2**32, 2**53, 10**15, 2**63, 2**64, 10**19, 10**38]
MARKERS = ["", " ", "NA", "N/A", "n/a", "null", "NULL", "None", "-", "-999", "nan", "-inf", "Inf"]


def damaged(chance, text):
    for _ in range(chance.choice([1, 1, 1, 2, 3])):
        at = chance.randint(0, len(text))
        new = chance.choice(["", chance.choice(DAMAGE), text[at : at + chance.randrange(9)]])
        text = text[:at] + new + text[at + chance.randrange(2) :]
    return text


def damaged_file(chance, text):
    if chance.random() < 0.6:
        return text.encode()
    data = bytearray(damaged(chance, text).encode())
    if data and chance.random() < 0.1:
        data[chance.randrange(len(data))] = chance.randrange(256)
    return bytes(data[: chance.randint(0, len(data))] if chance.random() < 0.3 else data)


def any_float(chance):
    return chance.choice(
        [
            round(chance.uniform(-5000, 5000), chance.randrange(8)),
            chance.random() * 10 ** chance.randint(-9, 22),
            float(f"{chance.randrange(100)}e{chance.randint(-12, 24)}"),
            2.0 ** chance.randint(-1074, 1023),
            struct.unpack("d", chance.randbytes(8))[0],
        ]
    )


def any_integer(chance):
    near_edge = chance.choice(EDGES) + chance.randint(-1, 1)
    return chance.choice([1, -1]) * chance.choice([near_edge, *[chance.randrange(130)] * 3])


def digits(chance, most):
    return "".join(chance.choices("0123456789", k=chance.randint(1, most)))


def number_text(chance, kind):
    text = plain_number_text(chance, kind)
    odd = [text.replace("0.", ".", 1), text + "00", "NaN", "-Infinity", "-0", "1.234", "12E3"]
    odd += [f"0{text}", f"-0{digits(chance, 3)}", f"0,{digits(chance, 3)}", "0.123,5"]
    odd += [
        f"{chance.choice(['0', '-0', '100', text])}{chance.choice('eE')}{chance.randint(-9, 3)}"
    ]
    odd += [f"{chance.randrange(1, 10)}.{digits(chance, 3)}e-{chance.randint(318, 325)}"]
    odd += [f"{chance.randrange(2**52, 2**55)}{chance.choice(['', 'e0', 'e+00'])}"]
    return chance.choice(odd) if chance.random() < 0.1 else text


def plain_number_text(chance, kind):
    if pa.types.is_integer(kind) or chance.random() < 0.15:
        return str(any_integer(chance))
    if pa.types.is_decimal(kind):
        whole = int(digits(chance, kind.precision - kind.scale + 1)) // 10
        fraction = f".{digits(chance, kind.scale)}" if kind.scale else ""
        return f"{chance.choice(['', '-'])}{whole}{fraction}"
    if chance.random() < 0.2:
        return f"{int(digits(chance, 16))}.{digits(chance, 16)}"
    style = chance.choice(
        ["", "", "", ".2f", ".3f", ".16g", ".17g", ".18g", ".16e", ".17e", ".3E", ".25f"]
    )
    return format(any_float(chance), style)


def spelt(chance, text, notation):
    sign, text = ("-", text[1:]) if text.startswith("-") else ("", text)
    whole, point, fraction = text.partition(".")
    if notation.thousands and whole.isdigit() and chance.random() < 0.8:
        padded = chance.choice([f"{int(whole):,}"] * 5 + [f"{int(whole):05,}", f"{whole},00"])
        whole = padded.replace(",", notation.thousands)
    if chance.random() < 0.1:
        sign = "\u2212" if sign else "+"
    return sign + whole + (point and notation.decimal) + fraction


def moment_text(chance, kind, formats=()):
    year = chance.choice([2024, 2024, 1900, 2000, 1677, 1678, 2261, 2262, chance.randint(1, 9998)])
    moment = datetime(year, 1, 1) + timedelta(chance.random() * chance.choice([366, 61]))
    if chance.random() < 0.4:
        moment = moment.replace(month=2, day=28, hour=chance.choice([0, 12, 23]))
    text = spelt_moment(chance, moment, kind, formats)
    return text.replace("28", chance.choice(["28", "29", "29", "30"]), 1)


def spelt_moment(chance, moment, kind, formats):
    if formats and chance.random() < 0.9:
        text = moment.strftime(chance.choice(formats))
        return chance.choice([text, text, text.replace("0", "", 1), text.upper()])
    if pa.types.is_date(kind):
        return moment.date().isoformat()
    text = moment.isoformat(chance.choice("T "))[: chance.choice([10, 16, 19, 19, 21, 23, 26])]
    zones = ["Z", "Z", "+00:00", "+00", "+0000", "-00:00", "+02:00", "-0530", "+14"]
    return (
        text
        + chance.choice(["", "", "", "123"]) * (len(text) == 26)
        + (chance.choice(zones) if kind.tz else "")
    )


def any_text(chance):
    return "".join(chance.choices(WORDS[: chance.choice([7, 99])], k=chance.randrange(4)))


def cell_text(chance, kind, notation):
    if chance.random() < 0.05:
        return chance.choice(MARKERS)
    if kind == pa.string():
        return any_text(chance)
    if kind == pa.bool_():
        return chance.choice([*["true", "false", "True", "FALSE"] * 4, *"10tFyN", "Yes", "no"])
    if pa.types.is_temporal(kind):
        return moment_text(chance, kind, notation.date_formats)
    return spelt(chance, number_text(chance, kind), notation)


def any_notation(chance):
    if chance.random() < 0.4:
        return Notation()
    marks = [
        (".", None),
        (".", None),
        (",", None),
        (".", ","),
        (",", "."),
        (",", " "),
        (".", "\u2019"),
    ]
    decimal, thousands = chance.choice([*marks, (".", "e")])
    clock = chance.choice(CLOCKS)
    return Notation(
        decimal,
        thousands,
        chance.choice([None, None, None, "$", "E", "\u2212"]),
        tuple(each + clock for each in chance.sample(FORMATS, chance.randrange(4))),
        chance.choice([(), (), ("-999", " None "), ("0", "1\t", "-")]),
        trim=chance.random() < 0.2,
        signs=chance.random() < 0.5,
        dot_may_group=(decimal, thousands) == marks[0] and chance.random() < 0.5,
    )


def exactly(values):
    """Equal only for the same types and values, with -0.0 apart from 0.0 and NaN equal to NaN."""
    values.validate(full=True)
    if isinstance(values, pa.Table):
        return [(name, exactly(values[name])) for name in values.column_names]
    shown = values.cast(pa.int64()) if pa.types.is_timestamp(values.type) else values
    return str(values.type), repr(shown.to_pylist())


def cells_case(chance):
    declared, notation = chance.random() < 0.4, any_notation(chance)
    kinds = [*NUMBERS, *MOMENTS, pa.bool_(), *(INTEGERS + OTHER_MOMENTS) * declared]
    kinds += [pa.decimal32(5, 2), pa.decimal64(17, 2), pa.decimal256(50, 10)] * declared
    kinds += [pa.int64(), pa.float64(), pa.timestamp("us")] * 3
    column = Column("c", chance.choice(kinds), notation, declared)
    texts = [cell_text(chance, column.kind, notation) for _ in range(12)]
    texts = [damaged(chance, text) if chance.random() < 0.2 else text for text in texts]
    after = chance.choice([[], [" " * 9]])  # a null, which lets the kernel read ahead

    def outcome():
        converted = (column.convert(pa.array([text, *after])) for text in texts)
        unknown = Column("c", pa.null(), notation)
        inferred = [unknown.inferred(pa.array(texts[at : at + 2])).kind for at in range(0, 8, 2)]
        return [(exactly(values), misfits) for values, misfits in converted], inferred

    return (column, texts), outcome


def events_of(reader, data, columns=None):
    events = []
    reading = Reading("f", Wanted(columns), _set_aside=lambda *reject: events.append(repr(reject)))
    with warnings.catch_warnings(record=True, action="always") as warned:
        try:
            events.extend(map(exactly, reader.read_tables(io.BytesIO(data), reading)))
        except ValueError as error:
            events.append(str(error))
    return events, [str(each.message) for each in warned]


def csv_case(chance):
    delimiter, quote = chance.choice(",,,;;\t| :"), chance.choice(['"', '"', '"', "'", None])
    notation, end = any_notation(chance), chance.choice(["\n", "\n", "\r\n", "\r"])
    kinds = [*NUMBERS, *MOMENTS, pa.bool_(), *[pa.string()] * 6]
    kinds = {name: chance.choice(kinds) for name in "abcd"[: chance.randint(1, 4)]}
    quoting, spare = chance.choice([0, 0, 0.2, 1]), chance.choice(["", "", "", delimiter])

    def field(text):
        is_special = not set(text).isdisjoint(f"{delimiter}\r\n") or text[:1] == quote
        if quote and (is_special or chance.random() < quoting):
            return quote + text.replace(quote, quote * 2) + quote
        return text

    def row():
        return [cell_text(chance, kind, notation) for kind in kinds.values()]

    usual = [row() for _ in range(2)]
    rows = [list(kinds), *(chance.choice([*usual, *usual, row()]) for _ in range(12))]
    lines = [delimiter.join(map(field, each)) + spare for each in rows]
    if chance.random() < 0.2:
        lines[chance.randint(1, 12)] += chance.choice(["x", delimiter, '""'])
    if chance.random() < 0.2:
        lines.insert(chance.randint(1, 12), chance.choice(["", " ", delimiter * (len(kinds) - 1)]))
    data = damaged_file(chance, end.join(lines) + chance.choice([end, ""]))
    options = {
        "types": chance.choice([None, None, str, kinds]),
        "delimiter": delimiter,
        "quote": quote,
        "escape": chance.choice([None] * 7 + ["\\"]),
        "header": True,
        "multiline": chance.random() < 0.5,
        "trim": notation.trim,
        "null_values": notation.null_values,
    }
    wanted = chance.choice([None, frozenset(chance.choices(list(kinds), k=2))])
    sizes = {"BLOCK_BYTES": chance.choice([1, 100, 300, 9999]), "SAMPLE_ROWS": chance.randint(1, 9)}

    def outcome():
        with patch.multiple("etlrelay.formats.csv.reader", **sizes):
            return events_of(CsvReader(**options), data, wanted)

    return (data, options, wanted, sizes), outcome


def any_type(chance, flat, depth=0):
    pick = chance.random() if depth < 3 else 1
    if pick < 0.15:
        return chance.choice([pa.list_, pa.list_, pa.large_list])(any_type(chance, flat, depth + 1))
    return any_struct(chance, flat, depth + 1) if pick < 0.3 else chance.choice(flat)


def any_struct(chance, flat, depth=0):
    names = chance.sample([*"abcde", "ab", "é", '"', "a\\", "\n", "", "a\0", "k" * 40], 3)
    return pa.struct(
        {n: any_type(chance, flat, depth) for n in names[: chance.randint(not depth, 3)]}
    )


def json_text(chance, kind):
    gap = chance.choice(["", "", "", " ", "\t"])
    quoted = partial(json.dumps, ensure_ascii=chance.random() < 0.3)
    if kind == pa.null() or chance.random() < 0.03:
        return "null"
    if pa.types.is_struct(kind):
        fields = [field for field in kind if chance.random() < 0.95]
        if fields and chance.random() < 0.1:
            fields = chance.sample(fields * 2, len(fields) + chance.randrange(2))
        if fields and chance.random() < 0.03:
            fields.append(fields[0])
        pairs = (f"{quoted(f.name)}{gap}:{gap}{json_text(chance, f.type)}" for f in fields)
        return "{" + gap + f",{gap}".join(pairs) + "}"
    if kind.num_fields:
        elements = (json_text(chance, kind.value_type) for _ in range(chance.randrange(3)))
        return f"[{f'{gap},'.join(elements)}{gap}]"
    if kind == pa.string():
        return quoted(any_text(chance)).replace("/", chance.choice(["/", "\\/"]))
    if pa.types.is_temporal(kind):
        return quoted(moment_text(chance, kind))
    return chance.choice(["true", "false"]) if kind == pa.bool_() else number_text(chance, kind)


def jsonl_case(chance):
    flat = [*NUMBERS, *MOMENTS, pa.int8(), pa.uint64(), pa.bool_(), pa.null(), *[pa.string()] * 6]
    kind = any_struct(chance, flat)
    usual = json_text(chance, kind)
    lines = [chance.choice([usual, json_text(chance, kind)]) for _ in range(chance.randint(1, 12))]
    end = chance.choice(["\n", "\n", "\n", "\r\n", "\r", " \n\n"])
    data = damaged_file(chance, end.join(lines) + chance.choice([end, ""]))
    types = chance.choice([None, None, None, str, pa.schema(kind)])
    block = chance.choice([1, 1, 200, 9999])

    def outcome():
        with patch("etlrelay.formats.json.readers.BLOCK_BYTES", block):
            return events_of(JsonlReader(types=types), data)

    return (data, types, block), outcome


def any_value(chance, kind):
    if kind == pa.null() or chance.random() < 0.1:
        return None
    if pa.types.is_struct(kind):
        return {field.name: any_value(chance, field.type) for field in kind}
    if kind.num_fields:
        return [any_value(chance, kind.value_type) for _ in range(chance.randrange(3))]
    if pa.types.is_integer(kind):
        bits = kind.bit_width
        return any_integer(chance) % 2**bits - pa.types.is_signed_integer(kind) * 2 ** (bits - 1)
    if pa.types.is_floating(kind):
        odd = [-0.0, float("nan"), float("-inf")]
        return chance.choice(odd) if chance.random() < 0.02 else any_float(chance)
    if pa.types.is_decimal(kind):
        unscaled = chance.choice(["0", digits(chance, kind.precision)])
        return Decimal(f"{chance.choice('+-')}{unscaled}e{-kind.scale}")
    if pa.types.is_date(kind):
        return chance.choice([chance.randint(-725_000, 2_940_000), chance.randrange(30_000)])
    if pa.types.is_temporal(kind):
        most = {"s": 2**36, "ms": 2**46, "us": 2**56, "ns": 2**63}[kind.unit]
        return int(chance.randrange(-most, most) / (step := 10 ** chance.randrange(10))) * step
    return chance.random() < 0.5 if kind == pa.bool_() else any_text(chance)


def writer_case(chance):
    flat = [*NUMBERS, *INTEGERS, *MOMENTS, *OTHER_MOMENTS, pa.bool_(), pa.null(), pa.float32()]
    flat += [pa.string(), pa.large_string(), pa.float64()] * 4
    flat += [pa.dictionary(pa.int8(), pa.string()), pa.duration("s"), pa.binary()]
    size, start = chance.choice([1, 3, 9, 80]), chance.choice([0, 0, 1, 9])
    columns = {
        field.name: pa.array(
            [any_value(chance, field.type) for _ in range(start + size)], field.type
        )
        for field in any_struct(chance, flat)
    }
    table = pa.concat_tables([pa.table(columns)[start:]] * chance.choice([1, 1, 2]))
    csv = CsvWriter(
        delimiter=chance.choice([None, None, None, ",", "\t", " ", ":", "/"]),
        decimal=chance.choice("...,"),
        for_spreadsheet=chance.choice([None, None, False, True]),
        allow_blank_rows=chance.random() < 0.5,
    )
    allow_nan = chance.random() < 0.5
    writer = chance.choice([csv, csv, JsonlWriter(allow_nan=allow_nan), JsonWriter()])

    def outcome():
        try:
            writer.write([Batch(table)], out := io.BytesIO())
        except ValueError as error:
            return str(error)
        return out.getvalue()

    return (writer, table), outcome


CASES = {"cells": cells_case, "csv": csv_case, "jsonl": jsonl_case, "writers": writer_case}


def plain_path():
    return patch.object(kernel, "call", return_value=None)


@contextmanager
def counting(answers):
    """Counts what the kernel takes, and gives it blocks with no spare byte for it to run over."""
    call = kernel.call

    def counted(function, field, given, result):
        if given.type == pa.uint8():
            tight = ctypes.create_string_buffer(given.buffers()[1].to_pybytes(), len(given))
            given = pa.Array.from_buffers(pa.uint8(), len(given), [None, pa.py_buffer(tight)])
        answer = call(function, field, given, result)
        answers[function, "declined" if answer is None else "taken"] += 1
        return answer

    with patch.object(kernel, "call", counted):
        yield


def compare(name, seed, answers):
    given, outcome = CASES[name](Random(seed))
    with counting(answers):
        native = outcome()
    with plain_path():
        plain = outcome()
    assert native == plain, f"{name}, seed {seed}: {given}\nkernel: {native}\nplain:  {plain}"


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--library", type=Path, default=kernel.LIBRARY)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    limit = parser.add_mutually_exclusive_group(required=True)
    limit.add_argument("--seeds", type=int)
    limit.add_argument("--minutes", type=float)
    arguments = parser.parse_args()
    kernel.LIBRARY = arguments.library.resolve(strict=True)
    answers, end = Counter(), time.monotonic() + 60 * (arguments.minutes or float("inf"))
    for done in count():
        if done == arguments.seeds or time.monotonic() > end:
            break
        for name in CASES:
            compare(name, arguments.first + done, answers)
    print(f"{done} seeds agree:", *sorted(answers.items()), sep="\n")


if __name__ == "__main__":
    main()
