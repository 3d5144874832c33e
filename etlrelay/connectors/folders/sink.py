"""`FolderSink`."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, overload

from more_itertools import duplicates_everseen
from toolz import dissoc

from etlrelay.connectors.files.paths import PathLike, claim_within, place_for, stem_in, target_of
from etlrelay.connectors.files.sink import In, T
from etlrelay.connectors.folders.contents import Contents, require_new, require_no_table_around
from etlrelay.connectors.folders.transaction import FolderTransaction, Mode, declared_for
from etlrelay.core.describe import Described, describe
from etlrelay.ext import (
    ItemWriter,
    RecoverableSink,
    Run,
    StagingSink,
    TableItem,
    Traits,
    Transaction,
)
from etlrelay.formats.contract import Writer
from etlrelay.formats.registry import format_for, known_suffixes, require_format
from etlrelay.storage.commits import Plan, has_traces, mend, recover
from etlrelay.storage.folders import as_folder
from etlrelay.storage.places import Place

_MODES = ("replace", "append", "replace_partitions")


class FolderSink(Described, RecoverableSink[In], StagingSink[In]):
    """Writes a folder of files, Parquet by default, which changes only if the whole run succeeds.

    Each value of the `partition_by` columns gets a folder such as `month=2024-01`. `mode` is
    `replace`, `append`, or `replace_partitions` for only the partitions that the run wrote.
    With no `mode`, it replaces the folder only if a `FolderSink` wrote all of its files.

    Where old files stay, new ones must have their format and partition columns. To learn their
    types, the sink opens one file of each schema, which a checksum in its name tells, and up to a
    hundred that have none. For CSV and JSON it reads their first rows. New files get the
    permissions of the most private old one that it looks at.

    It holds 16 MiB of rows, and spills the rest, uncompressed, to the folder's disk, or for a store
    to the temporary folder. Each partition's rows keep their order. A writer of your own needs a
    suffix, from `register_format`; `LinesWriter` writes `.txt`.

    A run that rewrites the folder that it reads fails, and changes nothing, if another job has
    replaced those files or has added some that do not fit. A reader that is still reading old files
    when they are removed fails. In a store no run is known to be dead, so `mode="replace"` removes
    all leftover drafts but a checkpoint's.
    """

    @overload
    def __init__(
        self: "FolderSink[T]",
        path: PathLike,
        writer: ItemWriter[T],
        *,
        mode: Mode | None = None,
        filesystem: Any = None,
    ) -> None: ...

    @overload
    def __init__(
        self: "FolderSink[TableItem]",
        path: PathLike,
        writer: Writer | None = None,
        *,
        partition_by: str | Sequence[str] = (),
        mode: Mode | None = None,
        filesystem: Any = None,
    ) -> None: ...

    def __init__(
        self,
        path: PathLike,
        writer: Any = None,
        *,
        partition_by: str | Sequence[str] = (),
        mode: Mode | None = None,
        filesystem: Any = None,
    ) -> None:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise TypeError(f"FolderSink takes the path of a folder, not {describe(path)}")
        if mode is not None and mode not in _MODES:
            raise ValueError(f"mode must be one of {', '.join(_MODES)}, not {mode!r}")
        self._path, self._filesystem, self._mode = os.fsdecode(path), filesystem, mode
        self._keys = _require_key_names(partition_by)
        if writer is None:
            self._writer, self._suffix = format_for(".parquet", "write"), ".parquet"
        else:
            self._writer = require_format(writer, "write")
            self._suffix = _suffix_of(writer)
        if self._keys and isinstance(writer, ItemWriter):
            raise ValueError(f"partition_by= needs columns, and {writer!r} does not write tables")

    def _place(self, stem: str | None) -> Place:
        return place_for(self._path, self._filesystem, stem)

    def traits(self) -> Traits:
        replaces = (FolderSink, target_of(self._path, self._filesystem))
        return Traits(
            replaces=None if self._mode == "append" else replaces,
            commits_last=True,
            any_thread=True,
            exempt_from=["keeps_order"] if self._keys else [],
        )

    def begin(self, run: Run, /) -> Transaction[In]:
        place = self._place(stem_in(run, self, self._path))
        folder = as_folder(place)
        if place.exists() and not place.is_folder():
            raise NotADirectoryError(f"{place.name} is a file. Give a folder, or use FileSink.")
        target = (FolderSink, folder.place("").identity)
        run.claim(target, folder.name, alone=self._mode != "append")
        claim_within(run, folder.place(""), replaces_all=self._mode != "append")
        run.resource((require_no_table_around, target), partial(require_no_table_around, folder))
        # Once for all the sinks that append to it, or one would discard another's drafts.
        tidy = partial(mend, folder, run.segment, alone=self._mode in ("replace", None))
        run.resource((mend, target), tidy, per_commit=True)
        if run.segment is not None and run.segment_folder() is not None:
            # Only the run's first segment looks, since the numbers rise.
            run.resource((require_new, target), partial(require_new, folder, run.segment))
        contents = Contents(folder, self._suffix, self._keys)
        return FolderTransaction(run, contents, self._writer, self._mode)

    def may_stage(self) -> bool:
        return not isinstance(self._writer, ItemWriter)

    def staging(self, run: Run, /) -> tuple[str, Any, Any]:
        return self._path, self._filesystem, declared_for(self._writer, self._keys)

    def can_recover(self, handle: Any, /) -> bool:
        folder = as_folder(self._place(None))
        plan = _plan_in(handle)
        # Where the folder is the same and has lost the files, `recover` says which.
        is_same = handle.get("folder") == folder.place("").address
        return is_same or not plan.added or has_traces(folder, plan)

    def recover(self, handle: Any, /) -> None:
        if handle is not None and (plan := _plan_in(handle)).added:
            recover(as_folder(self._place(None)), plan)


def _plan_in(handle: Any) -> Plan:
    return Plan.checked(dissoc(handle, "folder"))


def _require_key_names(partition_by: str | Sequence[str]) -> tuple[str, ...]:
    keys = tuple(partition_by) if isinstance(partition_by, Iterable) else (partition_by,)
    keys = (partition_by,) if isinstance(partition_by, str) else keys
    for key in keys:
        if not isinstance(key, str) or not key:
            raise TypeError(f"partition_by= takes the names of columns, not {describe(key)}")
        if key.startswith(("_", ".")):
            raise ValueError(
                f"readers pass over folders whose names start with _ or ., so {key!r} cannot be "
                "in partition_by=. Rename the column first."
            )
    if repeated := list(duplicates_everseen(keys)):
        raise ValueError(f"partition_by= names {repeated[0]!r} twice")
    return keys


def _suffix_of(writer: object) -> str:
    by_class: dict[type, str] = {}
    for suffix in known_suffixes("write"):
        with suppress(ImportError):  # a format whose extra is not installed
            by_class.setdefault(type(format_for(suffix, "write")), suffix)
        if type(writer) in by_class:
            break
    found = next((by_class[kind] for kind in type(writer).__mro__ if kind in by_class), None)
    if found is None and not isinstance(writer, ItemWriter):
        raise ValueError(
            f"FolderSink does not know which suffix the files of {describe(writer)} have. Say so "
            "first, with etlrelay.ext.register_format('.suffix', writer=...)."
        )
    has_tabs = found == ".csv" and getattr(writer, "_delimiter", None) == "\t"
    return ".tsv" if has_tabs else found or ".txt"
