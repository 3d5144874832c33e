"""Looking inside nested types and arrays."""

from collections.abc import Callable, Iterator

import pyarrow as pa
from pyarrow import types as is_

from etlrelay.tables.values.cast import as_entries, relist, whole
from etlrelay.tables.values.types import is_list, plain


def inner_types(kind: pa.DataType) -> list[pa.DataType]:
    """The types one level inside `kind`."""
    kind = plain(kind)
    if isinstance(kind, pa.BaseExtensionType):
        return inner_types(kind.storage_type)
    if is_.is_map(kind):
        return [kind.key_type, kind.item_type]
    return [kind.field(index).type for index in range(kind.num_fields)]


def with_innermost(kind: pa.DataType, change: Callable[[pa.DataType], pa.DataType]) -> pa.DataType:
    """`kind`, with `change` applied to each type in it that has no fields.

    >>> print(with_innermost(pa.list_(pa.int8()), lambda _: pa.string()))
    list<item: string>
    """
    if not kind.num_fields:
        return change(kind)
    before = inner_types(kind)
    if (after := [with_innermost(inner, change) for inner in before]) == before:
        return kind
    if is_.is_struct(kind):
        return pa.struct(map(pa.Field.with_type, kind, after))
    if is_.is_map(kind):
        return pa.map_(*after)
    return pa.list_(*after) if is_list(kind) else kind


def with_empty_objects(array: pa.Array, kind: pa.DataType) -> pa.Array:
    """`array`, with objects of no keys in place of its empty maps, wherever `kind` has those."""
    found, nulls = array.type, array.is_null()
    if is_.is_map(found) and kind == pa.struct([]):
        if len(as_entries(array).flatten()):
            raise ValueError("a map that stands for an empty object has keys")
        return pa.array([None if is_null else {} for is_null in nulls.to_pylist()], kind)
    if is_.is_struct(found) and is_.is_struct(kind) and found.names == kind.names:
        children = list(map(with_empty_objects, array.flatten(), inner_types(kind)))
        return pa.StructArray.from_arrays(children, found.names, mask=nulls)
    if is_list(found) and is_list(kind):
        return relist(array, lambda values: with_empty_objects(values, kind.value_type))
    if is_.is_map(found) and is_.is_map(kind):
        entries = relist(as_entries(array), lambda values: values)
        keys, items = map(with_empty_objects, entries.values.flatten(), inner_types(kind))
        return pa.MapArray.from_arrays(entries.offsets, keys, items, mask=nulls)
    return array


def require_depth(
    schema: pa.Schema, most: int, counts_twice: Callable[[pa.DataType], bool] = lambda _: False
) -> None:
    """Refuses a column of more levels than the reader of a format will take."""
    for field in schema:
        places = [(field.type, 0)]
        while places:
            kind, depth = places.pop()
            if depth > most:
                raise ValueError(
                    f"column {field.name!r} is nested too deeply to be read back from this format. "
                    f"Flatten it, or remove it with Drop({field.name!r})."
                )
            places += [(inner, depth + 1 + counts_twice(kind)) for inner in inner_types(kind)]


def leaves(column: pa.Array | pa.ChunkedArray) -> Iterator[pa.Array]:
    """The flat arrays that hold the values of `column`."""
    array = whole(column)
    if is_.is_dictionary(array.type):
        array = array.dictionary_decode()
    if isinstance(array.type, pa.BaseExtensionType) and not isinstance(array.type, pa.JsonType):
        array = array.storage
    if is_.is_map(array.type):
        array = as_entries(array)
    if is_.is_struct(array.type):
        for child in array.flatten():
            yield from leaves(child)
    elif is_list(array.type):
        yield from leaves(array.flatten())
    else:
        yield array
