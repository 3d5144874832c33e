"""`DeltaSource` and `DeltaSink`."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, Literal
from urllib.parse import urlsplit
from urllib.request import url2pathname

import pyarrow as pa
from deltalake import DeltaTable

from etlrelay import Batch
from etlrelay.connectors.delta.writing import Target, Write, recover
from etlrelay.ext import (
    RecoverableSink,
    Run,
    RunSource,
    StagingSink,
    TableItem,
    Traits,
    Wanted,
    conform,
    describe_call,
    row_groups,
    without_secrets,
)

_MODES = "append", "replace", "upsert"


class DeltaSource(RunSource[Batch]):
    """The rows of a Delta table, now or at `version`, in no set order."""

    def __init__(self, path: str | os.PathLike[str], *, version: int | None = None) -> None:
        if version is not None and (type(version) is not int or version < 0):
            raise ValueError(f"version must be a whole number, 0 or more, not {version!r}")
        self._path, self._version = _location(path), version

    def __repr__(self) -> str:
        options = {} if self._version is None else {"version": self._version}
        return describe_call("DeltaSource", (without_secrets(self._path),), options)

    def read_in(self, run: Run, wanted: Wanted, /) -> Iterator[Batch]:
        if not DeltaTable.is_deltatable(self._path):
            raise FileNotFoundError(f"there is no Delta table at {without_secrets(self._path)}")
        table = DeltaTable(self._path, version=self._version)
        schema = pa.schema(table.schema().to_arrow()).remove_metadata()
        if wanted.columns and wanted.columns <= set(schema.names):
            schema = pa.schema(field for field in schema if field.name in wanted.columns)
        has_rows = False
        with pa.RecordBatchReader.from_stream(table.scan(schema.names)) as reader:
            for rows in row_groups(conform(pa.table(batch), schema) for batch in reader):
                has_rows = True
                yield Batch(rows)
        if not has_rows:
            yield Batch(schema.empty_table())


class DeltaSink(RecoverableSink[TableItem], StagingSink[TableItem]):
    """Writes a run to a Delta table in one commit, creating the table or new columns as needed.

    `mode="upsert"` matches rows on `key`. Of rows with one key, the last wins.

    An upsert holds the run's keys in memory, and refuses rows with unlike columns. Timestamps are
    stored in microseconds, and in UTC if they have a zone; decimals with 38 digits. It refuses
    nanoseconds, times of day, durations and UUIDs; floats, bytes or nested values as a key or a
    partition; and empty text as a partition.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        mode: Literal["append", "replace", "upsert"] = "append",
        key: str | Sequence[str] | None = None,
        *,
        partition_by: str | Sequence[str] = (),
    ) -> None:
        if mode not in _MODES:
            raise ValueError(f"mode must be one of {', '.join(_MODES)}, not {mode!r}")
        if (mode == "upsert") != bool(key):
            raise ValueError("mode='upsert' goes with key=, the columns that identify a row")
        self._target = Target(_location(path), mode, _names(key or ()), _names(partition_by))

    def __repr__(self) -> str:
        target = self._target
        options = {} if target.mode == "append" else {"mode": target.mode}
        return describe_call("DeltaSink", (without_secrets(target.path),), options)

    def traits(self) -> Traits:
        mode = self._target.mode
        replaces = (DeltaSink, self._target.address) if mode == "replace" else None
        return Traits(replaces=replaces, updates=mode == "upsert", any_thread=True)

    def begin(self, run: Run, /) -> Write:
        run.claim((DeltaSink, self._target.address), repr(self))
        return Write(self._target, run)

    def may_stage(self) -> bool:
        """An upsert needs all its rows in one place."""
        target = self._target
        return target.mode != "upsert" and (target.is_local or target.path.startswith("s3://"))

    def staging(self, run: Run, /) -> tuple[str, Any, Any]:
        return self._target.path, None, None

    def can_recover(self, handle: Any, /) -> bool:
        return handle is None or self._target.is_that_of(handle)

    def recover(self, handle: Any, /) -> None:
        if handle is not None:
            recover(self._target.path, handle)


def _location(path: str | os.PathLike[str]) -> str:
    """A local table goes by its path, so that it is known under either spelling, and synced."""
    text = os.fspath(path)
    if text.lower().startswith(("file:///", "file://localhost/")):
        text = url2pathname(urlsplit(text).path)
    if "://" not in text and (escape := re.search(r"%[0-9a-fA-F]{2}", os.path.realpath(text))):
        raise ValueError(
            f"deltalake takes the {escape[0]} in {os.path.realpath(text)} for an escape, and would "
            "read another folder. Use a folder without it."
        )
    return text


def _names(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
