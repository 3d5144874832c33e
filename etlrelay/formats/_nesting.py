"""Looking inside nested types and arrays."""

from collections.abc import Iterator

import pyarrow as pa
from pyarrow import types as is_

from etlrelay.tables._values.cast import as_entries, whole
from etlrelay.tables._values.types import is_list, plain


def inner_types(kind: pa.DataType) -> list[pa.DataType]:
    """The types one level inside `kind`."""
    kind = plain(kind)
    if isinstance(kind, pa.BaseExtensionType):
        return inner_types(kind.storage_type)
    if is_.is_map(kind):
        return [kind.key_type, kind.item_type]
    return [kind.field(index).type for index in range(kind.num_fields)]


def levels(kind: pa.DataType) -> Iterator[list[pa.DataType]]:
    """`[kind]`, then the types inside it, then those inside them, and so on.

    >>> len(list(levels(pa.list_(pa.list_(pa.int64())))))
    3
    """
    level = [kind]
    while level:
        yield level
        level = [inner for each in level for inner in inner_types(each)]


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
