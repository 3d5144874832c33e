"""Looking inside nested types and arrays."""

from collections.abc import Callable, Iterator

import pyarrow as pa
from pyarrow import types as is_

from etlrelay.tables.values.cast import as_entries, whole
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
    if is_.is_map(array.type):
        array = as_entries(array)
    if is_.is_struct(array.type):
        for child in array.flatten():
            yield from leaves(child)
    elif is_list(array.type):
        yield from leaves(array.flatten())
    else:
        yield array
