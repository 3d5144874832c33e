"""MySQL's types: which to create, what each stores whole, and how its text is read."""

import json
import re
from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from pyarrow import types as is_
from sqlalchemy.dialects import mysql

from etlrelay.connectors.sql.tables import UNTYPED
from etlrelay.connectors.sql.values import (
    keeping,
    moments_as_text,
    refuse,
    refuse_type,
    to_clock,
    to_decimal,
    to_json,
    to_stored,
    to_text,
)
from etlrelay.formats.text.render import TEXT
from etlrelay.tables.values.cast import cast, fits_float, in_range
from etlrelay.tables.values.types import is_bytes, is_number, is_text

# MySQL has no type for these, so a column's comment says what it holds.
IN_UTC, TIME_OF_DAY, UUIDS = "etlrelay: UTC", "etlrelay: time of day", "etlrelay: UUID"

TEXTS = ("char", "varchar", "tinytext", "text", "mediumtext", "longtext")
_BYTES = ("binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob")
_INTEGER_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
_ZERO_IN_DATE = r"^\d{4}-(00-\d\d|\d\d-00)( 00:00:00(\.0+)?)?$"
_LONGEST_TIME = (838 * 3600 + 59 * 60 + 59) * 10**6
_SPARE_PLACES = 10
_time = re.compile(r"(-?)(\d+):([0-5]\d)(?::([0-5]\d)(?:\.(\d{1,6}))?)?").fullmatch


class Type(NamedTuple):
    """A row of information_schema.columns."""

    name: str
    sql: str
    characters: int | None
    octets: int | None
    precision: int | None
    scale: int | None
    places: int | None
    comment: str
    is_nullable: bool = True
    has_default: bool = False


def new_type(kind: pa.DataType) -> tuple[Any, str | None]:
    """The type and the comment of a new column, or no type where the general one will do."""
    if is_.is_decimal(kind):
        # The next load may have more places than this one happens to have.
        digits = kind.precision - kind.scale
        scale = min(max(kind.scale, min(_SPARE_PLACES, 38 - digits)), 30)
        return mysql.DECIMAL(38 if digits + scale <= 38 else 65, scale), None
    if is_.is_timestamp(kind):  # a TIMESTAMP would end in 2038
        return mysql.DATETIME(fsp=6), IN_UTC if kind.tz else None
    if is_.is_time(kind) or is_.is_duration(kind):
        return mysql.TIME(fsp=6), TIME_OF_DAY if is_.is_time(kind) else None
    if kind == pa.uuid():
        return sa.CHAR(36), UUIDS
    if kind == pa.uint64():
        return mysql.BIGINT(unsigned=True), None
    return (mysql.LONGBLOB() if is_bytes(kind) else None), UNTYPED if is_.is_null(kind) else None


def fit(array: pa.Array, name: str, target: Type) -> pa.Array:
    kind = target.name
    if array.null_count == len(array):
        return pa.nulls(len(array))
    if kind in TEXTS:
        return _texts(array, name, target)
    if kind in _BYTES:
        return _bytes(array, name, target)
    if kind in (*_INTEGER_BITS, "bit", "year"):
        return _integers(array, name, target)
    if kind == "decimal":
        return to_decimal(array, name, target.precision or 10, target.scale or 0).cast(TEXT)
    if kind in ("float", "double"):
        return _floats(array, name, target)
    if kind == "timestamp" and _has_zone(array):  # its type tells the dialect to send it in UTC
        return to_clock(array, name, pa.timestamp("us", "UTC"), target.places)
    if kind in ("date", "datetime", "timestamp"):
        return keeping(array, _ZERO_IN_DATE, partial(_moments, name=name, target=target))
    if kind == "time":
        return _times(array, name, target)
    if kind == "json":
        return _checked(
            to_json(array, name), name, _is_exact_json, "has a number that JSON would round"
        )
    if kind == "uuid" and array.type == pa.uuid():
        return to_text(array, name)
    if not is_text(array.type) and (kind in ("enum", "set") or not is_bytes(array.type)):
        refuse_type(array, name, target.sql)
    if kind in ("enum", "set"):  # they would take "A" for "a", and "1" for the first member
        return _checked(array, name, _member_test(target), f"is not written as in {target.sql}")
    return array


def _checked(text: pa.Array, name: str, test: Callable[[str], bool], reason: str) -> pa.Array:
    text = text.cast(TEXT)
    wrong = [each for each in text.drop_null().unique().to_pylist() if not test(each)]
    refuse(text, pc.is_in(text, pa.array(wrong, TEXT)), name, reason)
    return text


def _member_test(target: Type) -> Callable[[str], bool]:
    quoted = re.findall(r"'((?:[^']|'')*)'", target.sql)
    members = [each.replace("''", "'").replace("\\\\", "\\") for each in quoted]
    if target.name == "enum":
        return set(members).__contains__
    return lambda text: text == ",".join(each for each in members if each in text.split(","))


def _is_exact_json(text: str) -> bool:
    exact: list[bool] = []
    try:
        json.loads(
            text,
            parse_float=lambda number: exact.append(fits_float(number)),
            parse_int=lambda number: exact.append(-(2**63) <= Decimal(number) < 2**64),
        )
    except (ValueError, RecursionError):
        return True  # the server says what is wrong with it
    return all(exact)


def _texts(array: pa.Array, name: str, target: Type) -> pa.Array:
    text = to_text(array, name, target.characters)
    if target.name == "char":
        refuse(text, pc.ends_with(text, " "), name, "ends in a space, which CHAR drops")
    elif target.name != "varchar":  # too long is the server's error, unless it can cut spaces
        too_long = pc.greater(pc.binary_length(text), target.octets)
        reason = f"is longer than the column's {target.octets} bytes"
        refuse(text, pc.and_(too_long, pc.ends_with(text, " ")), name, reason)
    return text


def _bytes(array: pa.Array, name: str, target: Type) -> pa.Array:
    if array.type == pa.uuid():
        array = array.storage
    if not is_bytes(array.type) and not is_text(array.type):
        refuse_type(array, name, target.sql)
    data = array.cast(pa.large_binary())
    misfits = pc.not_equal if target.name == "binary" else pc.greater  # BINARY pads with zeros
    refuse(data, misfits(pc.binary_length(data), target.octets), name, f"does not fit {target.sql}")
    return data


def _integers(array: pa.Array, name: str, target: Type) -> pa.Array:
    if is_text(array.type) and "zerofill" in target.sql:
        array = pc.replace_substring_regex(array.cast(TEXT), r"^0+(\d)", r"\1")
    is_unsigned = "unsigned" in target.sql or target.name == "bit"
    numbers = to_stored(array, name, pa.uint64() if is_unsigned else pa.int64())
    if target.name == "year":
        is_short = pc.and_(pc.greater(numbers, 0), pc.less(numbers, 100))
        refuse(numbers, is_short, name, "would be given a century")
    return numbers


def _floats(array: pa.Array, name: str, target: Type) -> pa.Array:
    if target.name == "float":
        array = to_stored(array, name, pa.float32()).cast(TEXT).cast(pa.float64())
    numbers = to_stored(array, name, pa.float64())
    refuse(numbers, pc.invert(pc.is_finite(numbers)), name, "cannot be stored in MySQL")
    if target.scale is not None:
        to_decimal(numbers, name, target.precision or 0, target.scale)
    return numbers


def _moments(array: pa.Array, name: str, target: Type) -> pa.Array:
    if target.name == "date":
        text = in_range(to_stored(array, name, pa.date32()).cast(TEXT))
    else:
        # The server's own text has no zone, and must go back in.
        takes_zone = target.comment == IN_UTC and (_has_zone(array) or not is_text(array.type))
        stored = pa.timestamp("us", "UTC" if takes_zone else None)
        text = moments_as_text(to_clock(array, name, stored, target.places))
    refuse(text, pc.invert(pc.match_substring_regex(text, r"^\d{4}-")), name, "is out of range")
    return text


def _has_zone(array: pa.Array) -> bool:
    if is_text(array.type):
        return bool(pc.match_substring_regex(array, r"(Z|:.*[+-].*)$").true_count)
    return bool(getattr(array.type, "tz", None))


def in_utc(value: Any) -> Any:
    """The driver would drop a time's zone."""
    return value.astimezone(UTC) if isinstance(value, datetime) and value.tzinfo else value


def _times(array: pa.Array, name: str, target: Type) -> pa.Array:
    if is_text(array.type):
        array = durations(_checked(array, name, lambda text: bool(_time(text)), "is not a time"))
    elif is_.is_time(array.type):
        array = to_stored(array, name, pa.time64("us")).view(pa.duration("us"))
    elif is_number(array.type) or target.comment == TIME_OF_DAY:
        refuse_type(array, name, target.sql)
    spans = to_clock(array, name, pa.duration("us"), target.places)
    too_long = pc.greater(pc.abs(spans.view(pa.int64()).cast(pa.float64(), False)), _LONGEST_TIME)
    refuse(spans.view(pa.int64()), too_long, name, "microseconds is more than a TIME holds")
    return spans


def durations(text: pa.Array) -> pa.Array:
    def microseconds(clock: str) -> int:
        sign, hours, minutes, seconds, fraction = _time(clock).groups("0")  # type: ignore[union-attr]
        total = ((int(hours) * 60 + int(minutes)) * 60 + int(seconds)) * 10**6
        return (total + int(fraction.ljust(6, "0"))) * (-1 if sign else 1)

    return pa.array([each and microseconds(each) for each in text.to_pylist()], pa.duration("us"))


DECODE_BY_COMMENT: dict[str, Callable[[pa.Array], pa.Array]] = {
    IN_UTC: lambda text: text.cast(pa.timestamp("us")).cast(pa.timestamp("us", "UTC")),
    TIME_OF_DAY: lambda text: cast(text, pa.time64("us")),
    UUIDS: lambda text: pa.array([t and UUID(t).bytes for t in text.to_pylist()], pa.uuid()),
}
