"""Fitting new files to those that stay. Other programs read a folder in one file's types."""

from collections.abc import Collection

import pyarrow as pa
from pyarrow import types as is_

from etlrelay.tables.values.types import is_bytes, is_list, is_text, plain, spell, widen_schema


def joined(stored: pa.Schema, new: pa.Schema, folder: str) -> pa.Schema:
    """The columns of both, in types that hold the values of both."""
    fix = (
        f"The first is its type in {folder}. Give the new rows that type, with "
        "Cast({{name}: ...}), or write to another folder."
    )
    return widen_schema(stored, new, fix) if stored else new


def fitted(stored: pa.Schema, new: pa.Schema, keys: Collection[str], folder: str) -> pa.Schema:
    """The columns of both, in the types that are `stored`. A key is text, and so may widen."""
    missing = {name.casefold(): name for name in set(stored.names) - set(new.names)}
    for name in set(new.names) - set(stored.names):
        if (twin := missing.get(name.casefold())) is not None:
            raise ValueError(
                f"column {name!r} is spelled {twin!r} in {folder}. Add "
                f"Rename({{{name!r}: {twin!r}}})."
            )
    old = {field.name: field.type for field in stored if field.name not in keys}
    fields = (
        field.with_type(_kept(old.get(field.name, field.type), field.type))
        for field in joined(stored, new, folder)
    )
    return pa.schema(fields, new.metadata or {})


def require_agreeing(stored: pa.Schema, new: pa.Schema, keys: Collection[str], folder: str) -> None:
    """Refuse files whose types are settled, unless they are those that are `stored`."""
    ours = fitted(stored, new, keys, folder)
    for field in fitted(new, stored, keys, folder):
        if not _is_stored_alike(field.type, kept := ours.field(field.name).type):
            raise cannot_widen(field.name, kept, field.type, folder)


def _is_stored_alike(one: pa.DataType, other: pa.DataType) -> bool:
    one, other = plain(one), plain(other)
    if is_list(one) and is_list(other):
        return _is_stored_alike(one.value_type, other.value_type)
    if is_.is_struct(one) and is_.is_struct(other):
        return all(_is_stored_alike(each.type, other.field(each.name).type) for each in one)
    return bool(one == other)


def _kept(old: pa.DataType, wide: pa.DataType) -> pa.DataType:
    """`old`, with only what it leaves open taken from `wide`."""
    if old == wide or is_.is_null(old) or is_text(plain(old)) or is_bytes(plain(old)):
        return wide
    if is_list(old):
        inner = _kept(old.value_type, wide.value_type)
        return wide if inner == wide.value_type else pa.list_(inner)
    if is_.is_struct(old):
        known = {field.name: field.type for field in old}
        return pa.struct(f.with_type(_kept(known.get(f.name, f.type), f.type)) for f in wide)
    return old


def cannot_widen(name: str, stored: pa.DataType, new: pa.DataType, folder: str) -> ValueError:
    cast = f"{{{name!r}: {spell(new)}}}"
    return ValueError(
        f"column {name!r} is {spell(stored)} in {folder}, and {spell(new)} in the new rows. Other "
        "programs would misread files of both types. Rewrite the folder, with "
        f"FileSource(folder) | Cast({cast}) | FolderSink(folder, ...), and run again. To have "
        f"that type from the start, give the reader types={cast}."
    )
