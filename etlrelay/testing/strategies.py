"""Hypothesis strategies for batches."""

from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import cycle, islice, pairwise
from random import Random
from types import UnionType
from typing import Any, NamedTuple, NewType, TypeAlias, get_origin

import pyarrow as pa
from hypothesis import strategies as st
from pyarrow import types as is_

from etlrelay.core.describe import describe
from etlrelay.core.kinds import is_frame
from etlrelay.tables.values.batch import Batch, TableLike
from etlrelay.tables.values.convert import to_column, to_python
from etlrelay.tables.values.types import TypeLike, is_bytes, is_list, is_text, to_schema, to_type

Strategy: TypeAlias = st.SearchStrategy[Any]
Inputs: TypeAlias = Mapping[str, TypeLike | Strategy] | pa.Schema | TableLike
AnyInputs: TypeAlias = Inputs | Strategy | Sequence[Any] | type | UnionType

_MOST_ROWS = 6
_VALUES_IN_BULK = 72
_PLAIN_VALUES = 1500
_AWKWARD_TEXT = [
    *("", " ", " a ", "a", "A", "a b", "NA", "null", "007", "1", "-1.5", "=1+1", "O'Brien"),
    *('"', "a,b", "a\nb", "\r\n", "\t", "\\", "\0", "\ufeff", "é", "e\u0301", "ß", "İ", "😀"),
]
_MICROSECONDS = {"s": 10**6, "ms": 10**3, "us": 1, "ns": 1}


def values_of(field: pa.Field) -> Strategy:
    values = _values(field.type)
    return st.one_of(values, values, values, st.none()) if field.nullable else values


def _values(kind: pa.DataType) -> Strategy:
    if is_.is_null(kind):
        return st.none()
    if is_.is_boolean(kind):
        return st.booleans()
    if is_.is_integer(kind):
        low = -(2 ** (kind.bit_width - 1)) if is_.is_signed_integer(kind) else 0
        return _between(low, low + 2**kind.bit_width - 1)
    if is_.is_floating(kind):
        return st.floats(width=kind.bit_width) | st.sampled_from([0.5, float("nan"), float("inf")])
    if is_.is_decimal(kind):
        most = 10**kind.precision - 1
        return _between(-most, most).map(lambda digits: Decimal(f"{digits}E{-kind.scale}"))
    if is_text(kind):
        return st.sampled_from(_AWKWARD_TEXT) | st.text(max_size=12)
    if is_bytes(kind):
        fixed = is_.is_fixed_size_binary(kind)
        return st.binary(
            min_size=kind.byte_width if fixed else 0, max_size=kind.byte_width if fixed else 12
        )
    if kind == pa.uuid():
        return st.uuids()
    if is_.is_dictionary(kind):
        return _values(kind.value_type)
    if is_.is_nested(kind):
        return _nested(kind)
    return _times(kind)


def _between(low: int, high: int) -> Strategy:
    return (
        st.integers(max(low, -9), min(high, 9))
        | st.integers(low, high)
        | st.sampled_from([high, low])
    )


def _nested(kind: pa.DataType) -> Strategy:
    if is_.is_struct(kind):
        return st.fixed_dictionaries({field.name: values_of(field) for field in kind})
    if is_.is_map(kind):
        pairs = st.tuples(_values(kind.key_type), values_of(kind.item_field))
        return st.lists(pairs, max_size=3, unique_by=lambda pair: repr(pair[0]))
    if is_list(kind):
        size = getattr(kind, "list_size", None)
        return st.lists(values_of(kind.value_field), min_size=size or 0, max_size=size or 3)
    raise _unsupported(kind)


def _times(kind: pa.DataType) -> Strategy:
    if is_.is_date(kind):
        return st.dates() | st.sampled_from([date.min, date.max])
    if not (is_.is_timestamp(kind) or is_.is_time(kind) or is_.is_duration(kind)):
        raise _unsupported(kind)
    tick = _MICROSECONDS[kind.unit]
    if is_.is_duration(kind):
        return _between(-(10**15) // tick, 10**15 // tick).map(lambda n: timedelta(0, 0, n * tick))
    if is_.is_time(kind):
        moments: Strategy = st.times()
    else:
        years = (1678, 2261) if kind.unit == "ns" else (2, 9998)
        first, last = datetime(years[0], 1, 1), datetime(years[1], 12, 31)
        moments = st.datetimes(first, last, timezones=st.just(UTC if kind.tz else None))
    return moments.map(lambda at: at.replace(microsecond=at.microsecond // tick * tick, fold=0))


def _unsupported(kind: pa.DataType) -> TypeError:
    return TypeError(f"there is no strategy for {kind}: give that column a strategy of your own")


class _Column(NamedTuple):
    field: pa.Field | None  # None if the values decide
    values: Strategy


def _column(name: str, spec: Any) -> tuple[pa.Field | None, Strategy]:
    if isinstance(spec, _Column):
        return spec
    if isinstance(spec, st.SearchStrategy):
        return None, spec
    return (field := pa.field(name, to_type(spec))), values_of(field)


def _columns(spec: Any) -> dict[str, tuple[pa.Field | None, Strategy]]:
    if is_frame(spec):
        sample = Batch(spec).table.slice(0, 100)
        return {
            field.name: (field, st.one_of(*_among(to_python(column)), values_of(field)))
            for field, column in zip(sample.schema, sample.columns, strict=True)
        }
    if not isinstance(spec, Mapping):
        return {field.name: (field, values_of(field)) for field in to_schema(spec)}
    return {name: _column(name, each) for name, each in spec.items()}


def _among(values: list[Any]) -> list[Strategy]:
    return [st.sampled_from(values)] if values else []


def nonempty_batches(
    schema: Inputs, least: int = 1, most: int = _MOST_ROWS
) -> st.SearchStrategy[Batch]:
    columns = _columns(schema)
    if not columns:
        raise ValueError("give at least one column")

    def build(drawn: list[tuple[Any, ...]], repeats: list[int]) -> Batch:
        # Chance alone seldom gives equal rows, and many bugs need them.
        rows = drawn + [drawn[index % len(drawn)] for index in repeats]
        arrays = [
            to_column(values, name) if field is None else pa.array(values, field.type)
            for (name, (field, _)), values in zip(
                columns.items(), zip(*rows, strict=True), strict=True
            )
        ]
        fields = [
            pa.field(name, array.type) if field is None else field
            for (name, (field, _)), array in zip(columns.items(), arrays, strict=True)
        ]
        return Batch(pa.table(arrays, schema=pa.schema(fields)))

    row = st.tuples(*(values for _, values in columns.values()))
    repeats = st.lists(st.integers(0, _MOST_ROWS - 1), max_size=2)
    return st.builds(build, st.lists(row, min_size=least, max_size=most), repeats)


def batches(schema: Inputs) -> st.SearchStrategy[Batch]:
    """Small batches, empty ones included, with nulls wherever a field allows them.

    `schema` is a mapping of column to type or strategy, an Arrow schema, or a sample batch.
    """
    sizes = st.sampled_from([None] * 7 + [0])
    return st.builds(lambda b, n: Batch(b.table.slice(0, n)), nonempty_batches(schema), sizes)


def splits(batch: TableLike) -> st.SearchStrategy[list[Batch]]:
    """The rows of `batch` as a list of one or more batches, some of which may be empty."""
    table = Batch(batch).table

    def cut(points: list[int]) -> list[Batch]:
        edges = pairwise([0, *sorted(points), len(table)])
        return [Batch(table.slice(start, end - start)) for start, end in edges]

    return st.lists(st.integers(0, len(table)), max_size=4).map(cut)


def streams(schema: Inputs) -> st.SearchStrategy[list[Batch]]:
    """Lists of batches that share one schema, the empty list included."""
    some = batches(schema).flatmap(splits)
    return st.builds(lambda parts, n: parts[:n], some, st.sampled_from([None] * 15 + [0]))


def _items_of(inputs: Any) -> Strategy | None:
    """The strategy of single items that `inputs` stands for, or None if it describes a table."""
    if is_frame(inputs) or isinstance(inputs, Mapping | pa.Schema):
        return None
    if isinstance(inputs, st.SearchStrategy):
        items = inputs
    elif inputs is str or inputs is float:
        items = _values(to_type(inputs))
    elif inputs is Decimal:  # a signalling NaN cannot even be compared
        items = st.decimals(allow_nan=False)
    elif isinstance(inputs, type | NewType) or get_origin(inputs) is not None:
        items = st.from_type(inputs)
    elif listed(inputs):
        items = st.sampled_from(inputs)
    else:
        raise TypeError(
            "inputs must be a type, a list of examples, a strategy, {column: type}, an Arrow "
            f"schema or a sample batch, not {describe(inputs)}"
        )
    return items.filter(is_filled)


def is_filled(item: object) -> bool:
    return not is_frame(item) or len(item) > 0  # type: ignore[arg-type]


def listed(inputs: object) -> Sequence[Any]:
    """The user's own examples, if that is what `inputs` is."""
    return inputs if isinstance(inputs, list | tuple | range) else ()


def nonempty_streams(inputs: Any) -> st.SearchStrategy[list[Any]]:
    """The short inputs of a check. Emptiness has a law of its own."""
    if (items := _items_of(inputs)) is not None:
        return st.lists(items, min_size=1, max_size=_MOST_ROWS)
    return nonempty_batches(inputs).flatmap(splits).map(lambda parts: list(filter(len, parts)))


def _plain(kind: pa.DataType) -> list[Any]:
    """Distinct, ordinary values, if `kind` has enough of them."""
    numbers = Random(0).sample(range(20 * _PLAIN_VALUES), _PLAIN_VALUES)
    if is_text(kind):
        return [f"w{number}" for number in numbers]
    if kind == pa.float64():
        return [number / 8 for number in numbers]
    return numbers if is_.is_integer(kind) and kind.bit_width > 8 else []


def plain_items(inputs: Any, known: list[Any]) -> list[Any]:
    """More items like `known`, where a type allows that. It is far faster than Hypothesis."""
    if any(inputs is kind for kind in (int, float, str)):
        return _plain(to_type(inputs))
    if _items_of(inputs) is not None:
        return []
    typed = [field for field, _ in _columns(inputs).values() if field is not None]
    fresh = {field.name: values for field in typed if (values := _plain(field.type))}
    if not fresh:
        return []
    schema, rows = known[0].schema, [row for batch in known for row in batch.rows()]
    columns = (
        fresh.get(name) or [row[name] for row in islice(cycle(rows), _PLAIN_VALUES)]
        for name in schema.names
    )
    return [Batch(pa.table(list(map(pa.array, columns, schema.types)), schema=schema))]


def bulk_streams(inputs: Any) -> st.SearchStrategy[list[Any]]:
    """Dozens of values at a time, which costs less for each."""
    if (items := _items_of(inputs)) is not None:
        return st.lists(items, min_size=_VALUES_IN_BULK, max_size=_VALUES_IN_BULK)
    rows = max(1, _VALUES_IN_BULK // len(_columns(inputs)))
    return nonempty_batches(inputs, rows, rows).map(lambda batch: [batch])


def without_nulls(inputs: Any, names: Sequence[str]) -> Any:
    """`inputs`, with no nulls in those of the columns `names`."""
    if _items_of(inputs) is not None:
        return inputs
    return {
        name: _Column(field, values.filter(lambda v: v is not None) if name in names else values)
        for name, (field, values) in _columns(inputs).items()
    }
