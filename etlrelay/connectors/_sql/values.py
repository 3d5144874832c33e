"""Arrow columns as SQL columns. Databases round and truncate quietly, so each is checked first."""

from datetime import date, time
from typing import Any
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa
from pyarrow import types as is_

from etlrelay.formats._text.render import TEXT, as_json, as_text, concat
from etlrelay.tables._values.cast import cast_column, try_cast, whole
from etlrelay.tables._values.convert import to_array, to_python
from etlrelay.tables._values.types import decimal_type, is_bytes, is_number, is_text, plain

SqlType = sa.types.TypeEngine[Any]


# In SQLite, columns of these types keep text, unless it looks like a number.
_MAY_CONVERT = (sa.JSON, sa.Date, sa.DateTime, sa.Time, sa.NUMERIC)
_NUMERIC = r"^\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*$"
_PLAIN_NUMBER = r"^-?(0|[1-9]\d{0,8})(\.\d{0,5}[1-9])?$"


class _Untyped(sa.types.UserDefinedType[Any]):
    """A SQLite column that will keep whatever it is given later."""

    cache_ok = True

    def get_col_spec(self, **_: Any) -> str:
        return ""


def sql_type(kind: pa.DataType, *, sqlite: bool) -> SqlType:
    """The type of a new column for values of `kind`."""
    kind = plain(kind)
    if sqlite and is_.is_null(kind):
        return _Untyped()
    if is_.is_decimal(kind) or kind == pa.uint64():
        return sa.Text() if sqlite else sa.Numeric()  # SQLite would round its own to floats
    if is_.is_timestamp(kind):
        return sa.DateTime(timezone=kind.tz is not None)
    if is_.is_nested(kind) or kind == pa.json_():
        return sa.Text() if sqlite else sa.JSON()
    choices: list[tuple[bool, SqlType]] = [
        (is_.is_boolean(kind), sa.Boolean()),
        (is_.is_integer(kind), sa.BigInteger()),
        (is_.is_floating(kind), sa.Double()),
        (is_.is_date(kind), sa.Date()),
        (is_.is_time(kind), sa.Time()),
        (is_.is_duration(kind), sa.BigInteger() if sqlite else sa.Interval()),
        (is_bytes(kind), sa.LargeBinary()),
        (kind == pa.uuid() and not sqlite, sa.Uuid()),
    ]
    return next((choice for fits, choice in choices if fits), sa.Text())


def bindable(column: pa.ChunkedArray, name: str, target: SqlType, *, sqlite: bool) -> list[Any]:
    """The values to send for a database column of type `target`, which will store them whole."""
    array = whole(column.cast(plain(column.type)))
    if sqlite and is_.is_decimal(array.type) and isinstance(target, sa.String):
        # Equal keys must have equal text, whatever scale their batches had.
        fixed = [None if value is None else f"{value:f}" for value in array.to_pylist()]
        return [text.rstrip("0").rstrip(".") if text and "." in text else text for text in fixed]
    if isinstance(target, sa.JSON) and not is_text(array.type):
        array = pc.if_else(array.is_valid(), as_json(array), None)
    if sqlite and is_text(array.type) and isinstance(target, _MAY_CONVERT):
        numeric = array.filter(pc.match_substring_regex(array, _NUMERIC))
        _refuse_changed(
            numeric.filter(pc.invert(pc.match_substring_regex(numeric, _PLAIN_NUMBER))), name
        )
    elif isinstance(target, sa.String) or (
        is_.is_nested(array.type) and not isinstance(target, sa.ARRAY)
    ):
        array = array if is_text(array.type) else as_text(array)
        _require_length(array, name, None if sqlite else getattr(target, "length", None))
    elif (stored := _stored_type(target, array.type, sqlite=sqlite)) is not None:
        array = _cast(array, stored, name)
    return to_python(_for_sqlite(array, name) if sqlite else array)


def _require_length(text: pa.Array, name: str, limit: int | None) -> None:
    # SQL cuts off trailing spaces without a word.
    if limit is not None and (pc.max(pc.utf8_length(text)).as_py() or 0) > limit:
        raise ValueError(f"column {name!r} has text longer than the table's {limit} characters")


def _stored_type(target: SqlType, kind: pa.DataType, *, sqlite: bool) -> pa.DataType | None:
    if isinstance(target, sa.Boolean):
        return pa.bool_()
    if isinstance(target, sa.Integer):
        return pa.int64()
    if isinstance(target, sa.Float):
        return pa.float32() if isinstance(target, sa.REAL) and not sqlite else pa.float64()
    if isinstance(target, sa.Numeric):
        if sqlite:
            return pa.int64() if is_.is_integer(kind) else pa.float64()
        if target.precision is None:
            return pa.string() if is_.is_floating(kind) else None  # a float would keep 15 digits
        return decimal_type(target.precision - (target.scale or 0), target.scale or 0)
    if sqlite:
        return None  # it keeps times as the text that it is given
    digits = getattr(target, "precision", None)
    unit = "us" if digits is None or digits >= 6 else "ms" if digits >= 3 else "s"
    if isinstance(target, sa.DateTime):
        return pa.timestamp(unit, "UTC" if target.timezone else None)
    if isinstance(target, sa.Time):
        return pa.time64(unit) if unit == "us" else pa.time32(unit)
    return pa.date32() if isinstance(target, sa.Date) else None


def _cast(array: pa.Array, stored: pa.DataType, name: str) -> pa.Array:
    if stored == pa.float32() and is_.is_floating(array.type):
        return cast_column(array.cast(TEXT), stored, name)  # 0.1 may go into a REAL
    result = cast_column(array, stored, name)
    if is_text(array.type) and is_number(stored):
        _refuse_changed(array.filter(pc.match_substring_regex(array, r"^(\+|-?0[0-9])")), name)
    return result


def _refuse_changed(texts: pa.Array, name: str) -> None:
    if len(texts):
        raise ValueError(
            f"column {name!r} would turn the text {texts[0].as_py()!r} into a number. "
            "Make it a text column in the table, or Cast the values first."
        )


def as_sqlite_stores(value: Any) -> Any:
    """A query's parameter in the form in which the sink writes it, since SQLite compares text."""
    if not isinstance(value, date | time | UUID):
        return value
    return _for_sqlite(to_array([value]), "a parameter")[0].as_py()


def _for_sqlite(array: pa.Array, name: str) -> pa.Array:
    kind = array.type
    if is_.is_floating(kind) and pc.is_nan(array).true_count:
        raise ValueError(
            f"column {name!r} has NaN, which SQLite would store as NULL. Replace it first."
        )
    if is_.is_timestamp(kind):  # in the form that SQLite's functions and SQLAlchemy read
        naive = array.cast(pa.timestamp(kind.unit))
        usual = try_cast(naive, pa.timestamp("us"))
        return concat((naive if usual is None else usual).cast(TEXT), "+00:00" if kind.tz else "")
    if is_.is_temporal(kind) or is_.is_decimal(kind) or isinstance(kind, pa.BaseExtensionType):
        return as_text(array)
    return array
