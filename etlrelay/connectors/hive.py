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
# Only ASCII: Spark and Hive take each escaped byte for a character of its own.
_unsafe_in_a_key = re.compile(r"[^A-Za-z0-9_.~\x80-\U0010ffff-]")


def is_partition(folder: str) -> bool:
    return folder.find("=") > 0


def folder_name(column: str, text: str | None) -> str:
    """
    >>> folder_name("k", "a/b"), folder_name("k", ".."), folder_name("k", None)
    ('k=a%2Fb', 'k=.%2E', 'k=__HIVE_DEFAULT_PARTITION__')
    >>> folder_name("k", "São Paulo")
    'k=São%20Paulo'
    """
    value = _NULL if text is None else _escaped(_unsafe_in_a_key, text)
    if text is not None and (text == _NULL or text.upper() == "NULL" or text.endswith(".")):
        # The first two would read as null, and Windows drops a last dot.
        value = f"{value[:-1]}%{ord(value[-1]):02X}"
    name = f"{_escaped(_unsafe_in_a_column, column)}={value}"
    if len(name.encode()) > _LONGEST_NAME:
        raise ValueError(
            f"column {column!r}: the key {str(text)[:30]!r}... makes a folder name of over "
            f"{_LONGEST_NAME} bytes. Partition by a shorter column, such as its start or a hash."
        )
    return name


def _escaped(unsafe: re.Pattern[str], text: str) -> str:
    return unsafe.sub(lambda found: quote(found[0], safe=""), text)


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
    """The type that a CSV column of the distinct `texts` would get, if it keeps them apart.

    >>> [str(inferred_type("k", texts)) for texts in (["1.0", "2.5"], ["1.9", "1.10"], ["1", "NA"])]
    ['double', 'string', 'string']
    """
    array = strings(texts)
    values, misfits = Column(column, pa.null(), Notation()).inferred(array).convert(array)
    # Null has a spelling of its own here, so neither "" nor NA stands for it.
    if misfits or values.null_count or len(values.unique()) < len(texts):
        return pa.string()
    return (
        pa.string() if pa.types.is_floating(values.type) and _are_versions(texts) else values.type
    )


def _are_versions(texts: Sequence[str]) -> bool:
    """No program writes 1.10 beside 1.9, unless the zero counts."""
    fractions = [text.partition(".")[2] for text in texts]
    return len(set(map(len, fractions))) > 1 and any(each[1:].endswith("0") for each in fractions)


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
