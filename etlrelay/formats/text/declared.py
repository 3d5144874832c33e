"""`types=`: turning text and JSON values into the types that a user has declared."""

import base64
import json
import math
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, TypeAlias
from uuid import UUID

import pyarrow as pa
from more_itertools import duplicates_everseen
from pyarrow import types as is_

from etlrelay.core.describe import describe
from etlrelay.formats.text.floats import is_float
from etlrelay.tables.values.cast import FLOAT_DIGITS, cast, fits_float, whole
from etlrelay.tables.values.convert import to_array
from etlrelay.tables.values.dicts import MAX_DEPTH
from etlrelay.tables.values.json import dumps
from etlrelay.tables.values.types import SchemaLike, is_bytes, is_list, is_text, plain, to_schema

TypesOption: TypeAlias = SchemaLike | type[str] | None
FAILURES = (ValueError, TypeError, ArithmeticError, pa.ArrowException)


class Declared:
    """A reader's `types=` option."""

    def __init__(self, types: TypesOption) -> None:
        self.all_text = types is str
        if not (self.all_text or isinstance(types, Mapping | pa.Schema | None)):
            raise TypeError(
                "types= takes the type of each column, as in types={'id': int}, "
                f"or str for all of them, not {describe(types)}"
            )
        schema = to_schema({} if types is None or types is str else types)
        self.types: dict[str, pa.DataType] = dict(zip(schema.names, schema.types, strict=True))

    def get(self, name: str) -> pa.DataType | None:
        return pa.string() if self.all_text else self.types.get(name)


class WrittenFloat(float):
    """A JSON number that remembers its spelling, for a column of text or of decimals."""

    text: str


def _number(text: str) -> float | Decimal:
    return float(text) if len(text) <= FLOAT_DIGITS and is_float(text) else _written_number(text)


def _written_number(text: str) -> float | Decimal:
    if not is_float(text):
        return Decimal(text)
    number = WrittenFloat(text)
    number.text = text
    return number


def as_written(value: Any) -> Any:
    """`value`, with decimals for the floats that were written with digits they do not print."""
    if isinstance(value, WrittenFloat) and not fits_float(value.text):
        return Decimal(value.text)
    if isinstance(value, list):
        return list(map(as_written, value))
    if isinstance(value, dict):
        return {key: as_written(each) for key, each in value.items()}
    return value


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(result := dict(pairs)) < len(pairs):
        repeated = next(duplicates_everseen(key for key, _ in pairs))
        raise ValueError(f"the key {repeated!r} appears twice in one object; remove one")
    return result


class ExactDecoder(json.JSONDecoder):
    """Rounds no number and drops no repeated key."""

    def __init__(self, *, keep_spelling: bool = False) -> None:
        number = _written_number if keep_spelling else _number
        super().__init__(parse_float=number, object_pairs_hook=_object)

    def raw_decode(self, s: str, idx: int = 0) -> tuple[Any, int]:
        try:
            return super().raw_decode(s, idx)
        except RecursionError:
            raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep") from None
        except ArithmeticError:
            raise ValueError("a number's exponent is out of range") from None


def to_float(number: Decimal | float, kind: pa.DataType) -> float:
    """The nearest value of `kind`. Declaring a float permits that, but not for a whole number."""
    nearest = float(number)
    if kind != pa.float64():
        nearest = pa.scalar(nearest).cast(kind, safe=False).as_py()
    exact = Decimal(number)
    if exact.is_finite():
        written_whole = not isinstance(number, float) and exact.as_tuple().exponent == 0
        if math.isinf(nearest) or (exact and not nearest) or (written_whole and nearest != exact):
            raise ValueError("a float cannot hold it")
    return nearest


def from_json(value: Any, kind: pa.DataType) -> Any:
    """A decoded JSON value, undoing what the writers do to the types that JSON lacks."""
    kind = plain(kind)
    if value is None:
        return None
    if isinstance(kind, pa.JsonType):
        return dumps(as_written(value))
    if is_text(kind):
        if isinstance(value, WrittenFloat):
            return value.text
        return value if isinstance(value, str) else dumps(as_written(value))
    if is_.is_map(kind) and isinstance(value, list | dict):
        pairs = value.items() if isinstance(value, dict) else value
        return [(from_json(k, kind.key_type), from_json(v, kind.item_type)) for k, v in pairs]
    if is_list(kind) and isinstance(value, list):
        return [from_json(each, kind.value_type) for each in value]
    if is_.is_struct(kind) and isinstance(value, dict):
        types = {field.name: field.type for field in kind}
        return {key: from_json(each, types.get(key, pa.null())) for key, each in value.items()}
    if isinstance(value, str) and is_bytes(kind):
        return base64.b64decode(value, validate=True)
    if isinstance(value, str) and kind == pa.uuid():
        return UUID(value)
    if isinstance(value, bool) != is_.is_boolean(kind) and not is_.is_null(kind):
        raise ValueError("true and false are not numbers")
    if is_.is_floating(kind):
        return to_float(Decimal(value) if isinstance(value, str) else value, kind)
    if is_.is_decimal(kind) or (is_.is_integer(kind) and not isinstance(value, int)):
        return Decimal(str(as_written(value)))
    if is_.is_temporal(kind) and not is_.is_duration(kind) and not isinstance(value, str):
        raise ValueError("a date or time must be written as text")
    return value


def exactly(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    return whole(cast(to_array(values, kind), kind))
