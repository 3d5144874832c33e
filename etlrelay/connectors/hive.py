"""Partition keys: how folders such as `month=2024-01` spell them, and where their types go."""

import base64
import re
from collections.abc import Sequence
from urllib.parse import quote, unquote

import pyarrow as pa

from etlrelay.formats.text.columns import Column
from etlrelay.formats.text.notation import Notation
from etlrelay.formats.text.render import as_text
from etlrelay.tables.values.constants import strings
from etlrelay.tables.values.types import spell

# The text of each key by its column, with None for null.
Keys = dict[str, str | None]

# In a file's schema: the schema that its rows had, keys included.
FOOTER_KEY = b"etlrelay.schema.v1"

_NULL = "__HIVE_DEFAULT_PARTITION__"
_LONGEST_NAME = 255
_unsafe_in_a_column = re.compile(r'[\x00-\x1f%/\\=:*?"<>|]')


def is_partition(folder: str) -> bool:
    return folder.find("=") > 0


def folder_name(column: str, text: str | None) -> str:
    """
    >>> folder_name("k", "a/b"), folder_name("k", ".."), folder_name("k", None)
    ('k=a%2Fb', 'k=.%2E', 'k=__HIVE_DEFAULT_PARTITION__')
    """
    value = _NULL if text is None else quote(text, safe="")
    if text is not None and (text == _NULL or text.upper() == "NULL" or text.endswith(".")):
        # The first two would read as null, and Windows drops a last dot.
        value = f"{value[:-1]}%{ord(value[-1]):02X}"
    name = f"{_unsafe_in_a_column.sub(lambda found: quote(found[0], safe=''), column)}={value}"
    if len(name.encode()) > _LONGEST_NAME:
        raise ValueError(
            f"column {column!r}: the key {str(text)[:30]!r}... makes a folder name of over "
            f"{_LONGEST_NAME} bytes. Partition by a shorter column, such as its start or a hash."
        )
    return name


def keys_in(folders: Sequence[str]) -> Keys:
    """
    >>> keys_in(["lake", "k=a%2Fb", "n=__HIVE_DEFAULT_PARTITION__"])
    {'k': 'a/b', 'n': None}
    """
    keys: Keys = {}
    for column, _, value in (name.partition("=") for name in folders if is_partition(name)):
        text = None if value == _NULL else _unescaped(value)
        if keys.setdefault(_unescaped(column), text) != text:
            raise ValueError(
                f"the folders {'/'.join(folders)} give {column!r} two values. Rename one, or pass "
                "partitions=False."
            )
    return keys


def _unescaped(text: str) -> str:
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:  # the percent sign was meant as it stands
        return text


def inferred_type(column: str, texts: Sequence[str]) -> pa.DataType:
    """The type that a CSV column of `texts` would get."""
    if "" in texts:  # which is not null here, as null has a spelling of its own
        return pa.string()
    array = strings(texts)
    values, misfits = Column(column, pa.null(), Notation()).inferred(array).convert(array)
    return pa.string() if misfits else values.type


def parsed(column: str, text: str | None, kind: pa.DataType) -> pa.Array:
    """One key, as an array of `kind`."""
    if text is None:
        return pa.nulls(1, kind)
    value, misfits = Column(column, kind, Notation(), declared=True).convert(strings([text]))
    if misfits:
        raise ValueError(
            f"its folder's key {column}={text!r} is not {spell(kind)}. Rename the folder, or "
            f"give the reader types={{{column!r}: str}}."
        )
    return value


def spelled(key: pa.Array) -> str | None:
    """The text of the one key in `key`."""
    text: str | None = as_text(key)[0].as_py()
    return text


def schema_to_text(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def schema_from_text(text: str | bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text, validate=True)))


def schema_in_footer(stored: pa.Schema) -> pa.Schema | None:
    text = (stored.metadata or {}).get(FOOTER_KEY)
    return None if text is None else schema_from_text(text)
