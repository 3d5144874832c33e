"""Taking values into a `Query` and out of it, where DuckDB would change them on the way."""

from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import duplicates_everseen
from pyarrow import types as is_

from etlrelay.tables.engine.pile import Pile, no_rows
from etlrelay.tables.engine.workspace import Workspace
from etlrelay.tables.values.cast import arrays_in, conform, interval_parts, try_cast, whole
from etlrelay.tables.values.constants import integer
from etlrelay.tables.values.types import plain

_MOST_DIGITS = 38
# The types that DuckDB exports as another, and what they are where all the values fit.
_MEANT = {"hugeint": pa.int64(), "uhugeint": pa.int64(), "interval": pa.duration("us")}
_AS_TEXT = {"JSON": pa.json_(), "UUID": pa.uuid()}
_GARBLED = ("time with time zone", "bit", "bignum")
# Arrow's nanoseconds wrap around after 292 years, so long stretches of hours go as days.
_CARRIED = (
    "CASE WHEN abs(hour({0})) < 2000000 THEN {0} "
    "ELSE {0} - to_hours(hour({0}) // 24 * 24) + to_days((hour({0}) // 24)::INTEGER) END"
)


def require_readable(name: str, pile: Pile) -> None:
    """Refuse a table that DuckDB would not read as it is."""
    _require_names(pile.schema.names, f"the columns of {name}", "Rename one before the Query.")
    doubtful = []
    for field in pile.schema:
        for kind in (each.type for each in arrays_in(pa.nulls(0, plain(field.type)))):
            where = f"column {field.name!r} of {name}"
            if is_.is_decimal256(kind) or is_.is_float16(kind) or getattr(kind, "scale", 0) < 0:
                raise TypeError(
                    f"{where} is {field.type}, which DuckDB cannot read. "
                    "Cast or Drop it before the Query."
                )
            if is_.is_struct(kind):
                fix = f"Put Flatten({field.name!r}) before the Query, and Rename one."
                _require_names(kind.names, f"the keys of {where}", fix)
            if kind == pa.duration("ns") or is_.is_interval(kind):
                doubtful.append(field.name)
    for column in dict.fromkeys(doubtful):
        if any(any(map(_has_nanoseconds, arrays_in(whole(b[0])))) for b in pile.blocks([column])):
            raise ValueError(
                f"column {column!r} of {name} has nanoseconds, which DuckDB would cut off. Drop "
                f"it before the Query, or pass it as numbers, with Cast({{{column!r}: int}})."
            )


def _require_names(names: list[str], what: str, fix: str) -> None:
    for name in duplicates_everseen(names, key=str.lower):
        raise ValueError(f"SQL ignores case, and two of {what} are then {name!r}. {fix}")
    if "" in names:
        raise ValueError(f"one of {what} has an empty name, which SQL would change. {fix}")


def _has_nanoseconds(array: pa.Array) -> bool:
    if is_.is_interval(array.type):
        array = interval_parts(array)[2].view(pa.duration("ns"))
    return array.type == pa.duration("ns") and try_cast(array, pa.duration("us")) is None


def require_parameter(value: Any) -> None:
    """Refuse a value that DuckDB would round."""
    if isinstance(value, Mapping | list | tuple):
        for each in value.values() if isinstance(value, Mapping) else value:
            require_parameter(each)
    is_long = isinstance(value, Decimal) and (
        sum(map(str.isdigit, f"{value:f}".lstrip("-0"))) > _MOST_DIGITS
    )
    if is_long or any(getattr(value, name, 0) for name in ("nanosecond", "nanoseconds")):
        raise ValueError(
            f"DuckDB would round a parameter, a {type(value).__name__} with too many digits. "
            "Round it first, or pass it as text."
        )


def result_of(work: Workspace, relation: Any, rows: int) -> Iterator[pa.Table]:
    """The tables of a query's result, of `rows` rows or fewer."""
    names, kinds = relation.columns, relation.types
    for name in duplicates_everseen(names):
        raise ValueError(f"two columns are named {name!r} in the result; rename one, with AS")
    ids = [set(_ids(kind)) for kind in kinds]
    for name, kind, its_ids in zip(names, kinds, ids, strict=True):
        if its_ids.intersection(_GARBLED):
            raise TypeError(
                f"column {name!r} of the result is {kind}, which a table cannot hold. "
                "Select it as text, with ::VARCHAR."
            )
    if any(kind.id == "interval" for kind in kinds):
        selects = (
            (_CARRIED if kind.id == "interval" else "{0}").format(f"#{number}") + f" AS c{number}"
            for number, kind in enumerate(kinds, 1)
        )
        relation = relation.project(", ".join(selects))
    tables: Iterable[pa.Table] = (t.rename_columns(names) for t in work.read(relation, rows))
    unsure = {name: its for name, its in zip(names, ids, strict=True) if its & _MEANT.keys()}
    misfits: set[str] = set()
    if unsure:  # so that each column has one type, wherever its largest value comes
        pile = work.pile().fill(tables)
        misfits = _misfits(pile, unsure, dict(zip(names, kinds, strict=True)))
        tables = pile if pile.rows else [no_rows(pile.schema)]
    schema = None
    for table in tables:
        schema = schema or pa.schema(
            field if field.name in misfits else field.with_type(_meant(kind, field.type))
            for field, kind in zip(table.schema, kinds, strict=True)
        )
        yield conform(table, schema)


def _misfits(pile: Pile, ids: Mapping[str, set[str]], kinds: Mapping[str, Any]) -> set[str]:
    """The columns among `ids` with a value that only the exported type can hold."""
    found = set()
    for block in pile.blocks(list(ids)):
        for name, column in zip(ids, map(whole, block.columns), strict=True):
            if any(_has_overflowed(each, "uhugeint" in ids[name]) for each in arrays_in(column)):
                raise ValueError(
                    f"column {name!r} of the result has a value that is too large for a table. "
                    "Select it as text, with ::VARCHAR."
                )
            if try_cast(column, _meant(kinds[name], column.type)) is None:
                found.add(name)
    return found


def _has_overflowed(array: pa.Array, is_unsigned: bool) -> bool:
    if array.type != pa.decimal128(_MOST_DIGITS, 0):
        return _has_nanoseconds(array)  # DuckDB has none, unless they have wrapped around
    try:
        array.validate(full=True)
    except pa.ArrowInvalid:
        return True
    return is_unsigned and bool(pc.less(pc.sign(array), integer(0)).true_count)


def _children(kind: Any) -> list[Any]:
    if kind.id not in ("list", "array", "struct", "map"):
        return []
    return [child for _, child in kind.children if not isinstance(child, int)]  # an array's size


def _ids(kind: Any) -> Iterator[str]:
    yield kind.id
    for child in _children(kind):
        yield from _ids(child)


def _meant(kind: Any, exported: pa.DataType) -> pa.DataType:
    """The Arrow type for DuckDB's `kind`."""
    if not (children := _children(kind)):
        return _AS_TEXT.get(str(kind), _MEANT.get(kind.id, exported))
    if is_.is_map(exported):
        return pa.map_(*map(_meant, children, (exported.key_type, exported.item_type)))
    if is_.is_struct(exported):
        pairs = zip(children, exported, strict=True)
        return pa.struct([field.with_type(_meant(child, field.type)) for child, field in pairs])
    inner = _meant(children[0], exported.value_type)
    return exported if inner == exported.value_type else pa.list_(inner)
