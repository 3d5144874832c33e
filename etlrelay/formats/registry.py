"""Which reader and writer a file's suffix stands for."""

import re
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any, Literal

from etlrelay.core.describe import describe
from etlrelay.core.kinds import has_method
from etlrelay.formats.contract import Reader, Writer

ENTRY_POINTS = "etlrelay.formats"

Method = Literal["read", "write"]


def _built_in(name: str) -> Any:
    """Made on first use, so that a run imports only the formats that it meets."""
    module, _, kind = name.partition(":")
    return getattr(import_module(f"etlrelay.formats.{module}"), kind)()


_BUILT_IN = {
    (".csv", ".tsv"): ("csv.reader:CsvReader", "csv.writer:CsvWriter"),
    (".jsonl", ".ndjson"): ("json.readers:JsonlReader", "json.writers:JsonlWriter"),
    (".json",): ("json.readers:JsonReader", "json.writers:JsonWriter"),
    (".parquet",): ("columnar:ParquetReader", "columnar:ParquetWriter"),
    (".arrow", ".feather", ".ipc"): ("columnar:ArrowReader", "columnar:ArrowWriter"),
    (".xlsx", ".xlsm", ".xls", ".ods"): ("excel.reader:ExcelReader", "excel.writer:ExcelWriter"),
}
_formats: dict[tuple[str, str], Any] = {
    (suffix, method): partial(_built_in, name)
    for suffixes, names in _BUILT_IN.items()
    for suffix in suffixes
    for method, name in zip(("read", "write"), names, strict=True)
}


def register_format(
    suffix: str,
    *,
    reader: Reader | Callable[[], Reader] | None = None,
    writer: Writer | Callable[[], Writer] | None = None,
) -> None:
    """Use `reader` and `writer` for the files whose names end in `suffix`, in this process.

    Each is an object, or a class or function that makes one.
    """
    if not isinstance(suffix, str) or not re.fullmatch(r"\.?[\w-]+", suffix):
        raise ValueError(f"a suffix is one word after a dot, such as '.log', not {suffix!r}")
    given = {m: each for m, each in (("read", reader), ("write", writer)) if each is not None}
    if not given:
        raise ValueError("register_format needs reader=, writer= or both")
    for method, each in given.items():
        if not has_method(each, method) and not callable(each):
            raise TypeError(f"{describe(each)} cannot {method} a format: it needs .{method}()")
    key = "." + suffix.lower().removeprefix(".")
    _formats.update(((key, method), each) for method, each in given.items())


def format_for(suffix: str, method: Method) -> Any:
    """The reader or the writer for `suffix`, or None."""
    if (suffix, method) not in _formats:
        from importlib.metadata import entry_points

        for entry in entry_points(group=ENTRY_POINTS, name=suffix.removeprefix(".")):
            entry.load()()
    found = _formats.get((suffix, method))
    return found if found is None or has_method(found, method) else require_format(found(), method)


def known_suffixes(method: Method) -> list[str]:
    return [suffix for suffix, each in _formats if each == method]


def require_format(value: Any, method: Method) -> Any:
    if not has_method(value, method):
        name = describe(value)
        fix = f"write {name}(), not {name}" if isinstance(value, type) else f"it needs .{method}()"
        raise TypeError(f"{name} cannot {method} a format: {fix}")
    return value
