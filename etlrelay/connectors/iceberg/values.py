"""Which types Iceberg has, and which values pyiceberg would change."""

from functools import partial, reduce

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_
from pyiceberg.table.metadata import TableMetadata

_MOST_DIGITS = 38


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def storable(column: str, kind: pa.DataType) -> pa.DataType:
    """The nearest type that Iceberg has. Each value is checked against it when it is written."""
    inner = partial(storable, column)
    if any("\0" in name for name in (column, *getattr(kind, "names", ()))):
        raise ValueError(f"pyiceberg would cut a name in column {column!r} at its NUL. Rename it.")
    if is_.is_dictionary(kind):
        return inner(kind.value_type)
    if is_.is_null(kind) or kind == pa.json_():
        return pa.string()
    if is_.is_unsigned_integer(kind):
        return pa.int64()
    if is_.is_date(kind):
        return pa.date32()
    if is_.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    if is_.is_time(kind):
        return pa.time64("us")
    if is_.is_decimal(kind) and kind.scale <= _MOST_DIGITS:
        return pa.decimal128(min(kind.precision, _MOST_DIGITS), kind.scale)
    if is_.is_decimal(kind) or is_.is_duration(kind) or kind == pa.struct([]):
        raise ValueError(
            f"column {column!r} holds {kind}, for which Iceberg has no type. Cast it, or Drop it."
        )
    if is_.is_struct(kind):
        return pa.struct({field.name: inner(field.type) for field in kind})
    if is_.is_map(kind):
        return pa.map_(inner(kind.key_type), inner(kind.item_type))
    return pa.list_(inner(kind.value_type)) if _is_list(kind) else kind


def _element_of(kind: pa.DataType) -> pa.DataType | None:
    return kind.item_type if is_.is_map(kind) else kind.value_type if _is_list(kind) else None


def may_lose_a_null(kind: pa.DataType) -> bool:
    """pyiceberg makes a null list or map of structs an empty one, as it writes and as it reads."""
    if (element := _element_of(kind)) is not None:
        return is_.is_struct(element) or may_lose_a_null(element)
    return is_.is_struct(kind) and any(may_lose_a_null(field.type) for field in kind)


def loses_a_null(array: pa.Array) -> bool:
    kind = array.type
    if not may_lose_a_null(kind):
        return False
    if is_.is_struct(kind):
        return any(map(loses_a_null, array.drop_null().flatten()))
    if array.null_count and is_.is_struct(_element_of(kind)):
        return True
    if is_.is_map(kind):
        array = array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field])))
    return loses_a_null(array.flatten())


def require_kept(table: pa.Table, metadata: TableMetadata) -> None:
    """Refuse rows that would not read back the same, and once."""
    for name, column in zip(table.column_names, table.columns, strict=True):
        if any(map(loses_a_null, column.chunks)):
            raise ValueError(
                f"column {name!r} has a null where a list or map of objects belongs, which "
                "pyiceberg would store as an empty one. Give such rows an empty one yourself, or "
                "Explode the column."
            )
    for key in metadata.spec().fields:
        name = str(metadata.schema().find_column_name(key.source_id))
        first, *inner = [name] if name in table.column_names else name.split(".")
        keys = reduce(pc.struct_field, inner, table[first])
        # pyiceberg finds a key's rows with ==, by which NaN has none and -0.0 has those of 0.0.
        if is_.is_floating(keys.type) and {"nan", "-0.0"} & set(map(str, keys.unique().tolist())):
            raise ValueError(
                f"the table is partitioned by {name!r}, and pyiceberg would lose or double the "
                "rows where that is NaN or -0.0. Make those null or 0.0 first."
            )
