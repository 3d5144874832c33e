"""The record of a run's segments: which were decided, and what is left to commit."""

import os
import shutil
import sqlite3
import zlib
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from uuid import uuid4

from more_itertools import unique_everseen

from etlrelay.checkpoints.state import PREPARED_FOLDER, State, as_json, damaged, load, save
from etlrelay.core.commit import Enlisted, SegmentId, reach
from etlrelay.core.describe import describe
from etlrelay.core.errors import blaming
from etlrelay.core.extension import RecoverableSink
from etlrelay.core.inspect import sinks_of
from etlrelay.core.plan import Node, Plan
from etlrelay.core.run import Run
from etlrelay.storage.places import sync_folder


class Ledger:
    """Numbers the segments, and saves nothing."""

    def __init__(self) -> None:
        self.id, self.number = uuid4().hex, 1
        self.rows = 0
        # Gives the position after the rows so far. That may be costly, so it waits until needed.
        self.position: Callable[[], Any] = lambda: None

    @property
    def name(self) -> SegmentId:
        return SegmentId(self.id, self.number)

    def folder(self) -> Path | None:
        return None

    def can_recover(self, sink: Node) -> bool:
        return False

    def decide(self, prepared: list[Enlisted]) -> None:
        """With nothing saved, there is nothing to decide."""

    def settle(self) -> None:
        """Every sink has committed the segment."""
        self.number += 1


class SavedLedger(Ledger):
    """Holds the checkpoint's folder for a run, and first finishes the last run's commit."""

    def __init__(self, path: str, origin: Any, plan: Plan, run: Run) -> None:
        self._folder = folder = Path(path).resolve()
        recoverable = (node for node in sinks_of(plan) if isinstance(node.part, RecoverableSink))
        self._sinks = list(unique_everseen(recoverable, key=lambda node: id(node.part)))
        origin = as_json(origin, "a source's origin")
        run.cleanup(_lock(folder).close)
        state = load(folder)
        if state is None:
            state = State(uuid4().hex, origin, 0, 0, None, [], _now())
            save(folder, state)  # before any sink is told the id
            sync_folder(folder.parent)
        elif state.origin != origin and state.segments:
            raise ValueError(
                f"the checkpoint {folder} belongs to another source: {describe(state.origin)}, "
                f"not {describe(origin)}. Give this one a folder of its own, or delete that one "
                "to start over."
            )
        (folder / PREPARED_FOLDER).mkdir(exist_ok=True)
        self._state = replace(state, origin=origin)
        self.id, self.rows, self.position = state.id, state.rows, lambda: state.position
        for entry in state.pending:
            sink = self._sink_of(entry)
            reach("recover", SegmentId(state.id, state.segments), sink.label)
            with blaming(sink.label, "while finishing the last run's commit"):
                sink.part.recover(_moved(entry["handle"], entry.get("folder"), str(folder)))
        self.settle()

    def folder(self) -> Path:
        folder = self._folder / PREPARED_FOLDER / str(self.number)
        folder.mkdir(exist_ok=True)
        return folder

    def can_recover(self, sink: Node) -> bool:
        return any(sink.part is known.part for known in self._sinks)

    def decide(self, prepared: list[Enlisted]) -> None:
        pending = list(map(self._entry_of, prepared))
        position = as_json(self.position(), "a source's position")
        _sync_tree(self._folder / PREPARED_FOLDER)
        for each in prepared:
            each.may_abort = False  # even a save that raises may have reached the disk
        changes = {"segments": self.number, "rows": self.rows, "position": position}
        self._save(replace(self._state, **changes, pending=pending))

    def settle(self) -> None:
        if self._state.pending:
            self._save(replace(self._state, pending=[]))
        for leftover in (self._folder / PREPARED_FOLDER).iterdir():
            shutil.rmtree(leftover)
        self.number = self._state.segments + 1

    def _save(self, state: State) -> None:
        self._state = replace(state, saved_at=_now())
        save(self._folder, self._state)

    def _entry_of(self, prepared: Enlisted) -> dict[str, Any]:
        """How a later run finds the sink and its rows. Not by its label, which may be secret."""
        sink, kind = prepared.node, _kind_of(prepared.node)
        alike = [id(known.part) for known in self._sinks if _kind_of(known) == kind]
        return {
            "sink": kind,
            "number": alike.index(id(sink.part)),
            "of": len(alike),
            "mark": _mark_of(sink),
            "folder": str(self._folder),
            "handle": as_json(prepared.handle, f"what prepare() returns for {sink.label}"),
        }

    def _sink_of(self, entry: dict[str, Any]) -> Node:
        alike = [sink for sink in self._sinks if _kind_of(sink) == entry["sink"]]
        same = [sink for sink in alike if _mark_of(sink) == entry["mark"]]
        if len(same) == 1:
            return same[0]
        if len(alike) == entry["of"]:
            return alike[int(entry["number"])]
        raise ValueError(
            f"the checkpoint {self._folder} has rows to commit to a {entry['sink']} that this "
            "pipeline lacks. Run it once with the sinks that it had when it was cut short."
        )


def _moved(value: Any, old: str | None, new: str) -> Any:
    """A handle, with its paths following the checkpoint from the folder `old` to `new`."""
    if isinstance(value, dict):
        return {key: _moved(each, old, new) for key, each in value.items()}
    if isinstance(value, list):
        return [_moved(each, old, new) for each in value]
    if old and isinstance(value, str) and value.startswith(os.path.join(old, PREPARED_FOLDER, "")):
        return new + value.removeprefix(old)
    return value


def _kind_of(sink: Node) -> str:
    """The class that can read the sink's handles."""
    return next(kind.__name__ for kind in type(sink.part).__mro__ if "recover" in vars(kind))


def _mark_of(sink: Node) -> int:
    return zlib.crc32(ascii(describe(sink.part)).encode())


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _lock(folder: Path) -> sqlite3.Connection:
    """SQLite's lock works on every system, between threads too, and ends with its process."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = sqlite3.connect(folder / "lock", timeout=0, check_same_thread=False)
    try:
        lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
    except sqlite3.DatabaseError as error:
        lock.close()
        if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB:
            raise damaged(folder, "the file lock should be empty") from None
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        raise RuntimeError(
            f"the checkpoint {folder} is in use by another run. Wait for that one to end."
        ) from None
    return lock


def _sync_tree(top: Path) -> None:
    for folder, _, names in os.walk(top, topdown=False):
        for name in names:
            with open(Path(folder, name), "r+b") as file:
                os.fsync(file.fileno())
        sync_folder(Path(folder))
