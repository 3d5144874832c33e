"""Which types a Delta table has, and rows in those types."""

from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types as is_

from etlrelay.ext import Spool, conform

_MOST_DIGITS = 38
_TEXT = pa.string(), pa.large_string(), pa.string_view(), pa.json_()
_LISTS = pa.ListType | pa.LargeListType | pa.FixedSizeListType


def storable(column: str, kind: pa.DataType) -> pa.DataType:
    """The nearest type that Delta has. Each value is checked against it before it is written."""
    inner = partial(storable, column)
    if is_.is_dictionary(kind):
        return inner(kind.value_type)
    if is_.is_null(kind) or kind in _TEXT:
        return pa.string()
    if is_.is_integer(kind):
        return pa.int64() if is_.is_unsigned_integer(kind) else kind
    if is_.is_floating(kind) or is_.is_boolean(kind):
        return pa.float32() if is_.is_float16(kind) else kind
    if is_.is_date(kind):
        return pa.date32()
    if is_.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    if is_.is_decimal(kind) and 0 <= kind.scale <= _MOST_DIGITS:
        return pa.decimal128(_MOST_DIGITS, kind.scale)  # later rows may have more digits
    if kind in (pa.binary(), pa.large_binary(), pa.binary_view()) or is_.is_fixed_size_binary(kind):
        return pa.binary()
    if is_.is_struct(kind) and kind.num_fields:
        return pa.struct({_require_name(field.name): inner(field.type) for field in kind})
    if is_.is_map(kind):
        return pa.map_(inner(kind.key_type), inner(kind.item_type))
    if isinstance(kind, _LISTS):
        return pa.list_(inner(kind.value_type))
    raise ValueError(
        f"column {column!r} holds {kind}, for which Delta has no type. Cast it, or Drop it."
    )


def has_times_without_zone(kind: pa.DataType) -> bool:
    """At any depth."""
    if is_.is_timestamp(kind):
        return kind.tz is None
    return any(has_times_without_zone(kind.field(at).type) for at in range(kind.num_fields))


def _require_name(name: str) -> str:
    if not name or "\0" in name:  # the library would cut it there
        raise ValueError(f"Delta cannot name a column or a field {name!r}. Rename it.")
    return name


def schema_for(incoming: pa.Schema, stored: pa.Schema) -> pa.Schema:
    """The `incoming` columns, each with the type that it has in the table, or will have."""
    spellings = {name.lower(): name for name in stored.names}
    fields = []
    for field in incoming:
        _require_name(field.name)
        if (other := spellings.setdefault(field.name.lower(), field.name)) != field.name:
            raise ValueError(f"Delta takes {field.name!r} and {other!r} for one name. Rename one.")
        wanted = pa.field(field.name, storable(field.name, field.type))
        if field.name in stored.names:
            wanted, own = stored.field(field.name), wanted
            if not _are_alike(field.type, wanted.type):
                raise ValueError(
                    f"column {field.name!r} is {wanted.type} in the table, and {own.type} here. "
                    "Cast it, if that is what you mean. To change the table's type, as for a "
                    "column that has held only nulls, run DeltaSource(path) | Cast(...) | "
                    "DeltaSink(path, mode='replace')."
                )
        fields.append(wanted)
    return pa.schema(fields)


def _are_alike(kind: pa.DataType, stored: pa.DataType) -> bool:
    """Text and other values would convert, and not read back the same."""
    if is_.is_dictionary(kind):
        return _are_alike(kind.value_type, stored)
    if is_.is_struct(kind) and is_.is_struct(stored):
        return all(_are_alike(f.type, stored[f.name].type) for f in kind if f.name in stored.names)
    if isinstance(kind, _LISTS) and isinstance(stored, _LISTS):
        return _are_alike(kind.value_type, stored.value_type)
    return is_.is_null(kind) or (kind in _TEXT) == (stored in _TEXT)


def require_keys(table: pa.Table, names: Sequence[str], option: str) -> None:
    """Refuse what a merge could not match, or a folder's name could not hold."""
    for name in names:
        if name not in table.column_names:
            raise ValueError(f"there is no column {name!r}, which {option} names")
        column = table[name]
        if is_.is_floating(kind := column.type) or is_.is_nested(kind) or is_.is_binary(kind):
            raise ValueError(f"{option} cannot take {name!r}, which is {kind}. Cast it.")
        if option == "key=" and column.null_count:
            raise ValueError(f"the key {name!r} is null in a row; filter such rows out")
        if option != "key=" and kind in _TEXT:
            lost = pc.is_in(column, pa.array(["", "__HIVE_DEFAULT_PARTITION__"], kind))
            if pc.any(lost).as_py():
                raise ValueError(
                    f"a row's {name!r} is text that Delta reads back as null from a partition, "
                    "such as empty text. Make it null, or other text."
                )


def last_of_each_key(spool: Spool, schema: pa.Schema, keys: Sequence[str]) -> Iterator[pa.Table]:
    """A merge would insert a new key as often as it comes. The keys are held in memory."""
    names = list(map(str, range(len(keys))))
    found = pa.concat_tables(conform(table, schema).select(keys) for table in spool)
    numbered = found.rename_columns(names).append_column("n", pa.arange(0, spool.rows))
    last = numbered.group_by(names).aggregate([("n", "max")])["n_max"].combine_chunks()
    is_last, start = pc.inverse_permutation(last, max_index=spool.rows - 1).is_valid(), 0
    for table in spool:
        yield conform(table, schema).filter(is_last.slice(start, len(table)))
        start += len(table)


def require_rows(
    rows: pa.Table, stored: pa.Schema, keys: Sequence[str], partitions: Sequence[str]
) -> None:
    require_keys(rows, keys, "key=")
    require_keys(rows, partitions, "partition_by=")
    for name in (field.name for field in stored if not field.nullable):
        if name not in rows.column_names or rows[name].null_count:
            raise ValueError(f"column {name!r} is NOT NULL in the table, and a row lacks it")
