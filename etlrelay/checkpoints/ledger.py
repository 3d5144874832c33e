"""The record of a run's segments: which were decided, and what is left to commit."""

import shutil
from collections.abc import Callable, Collection, MutableMapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from etlrelay.checkpoints.claims import States, claims_of
from etlrelay.checkpoints.handles import Entry, Handles
from etlrelay.checkpoints.store import PREPARED_FOLDER, Store, origin_record
from etlrelay.core.commit import Action, Enlisted, SegmentId, Step, Tally, reach
from etlrelay.core.describe import describe
from etlrelay.core.errors import blaming
from etlrelay.core.extension import Splits
from etlrelay.core.inspect import all_nodes
from etlrelay.core.plan import Node, Plan
from etlrelay.core.run import Run
from etlrelay.storage.sync import sync_tree


class Ledger:
    """Numbers the segments, and saves nothing."""

    label = ""
    is_final = is_satisfied = False

    def __init__(self, plan: Plan) -> None:
        self.segment = SegmentId(uuid4().hex, 1)
        self.rows = 0
        self.latest: Any = None  # a whole position, newer than all that `move` was given
        self._parts = {id(node.part): node.part for node in all_nodes(plan)}
        self._memory: dict[object, dict[Any, Any]] = {}
        self._tallies: dict[str, Tally] = {}
        self._counted: dict[str, int] = {}  # by earlier runs

    def steps(self) -> dict[Step, Action]:
        return {Step.SETTLE: self._settle}

    def folder(self) -> Path | None:
        return None

    def state(self, node: Node, place: tuple[int, ...], part: str) -> MutableMapping[Any, Any]:
        return self._memory.setdefault((place, part), {})

    def tally(self, name: str) -> Tally:
        return self._tallies.setdefault(name, Tally(self._counted.get(name, 0)))

    def declares(self, part: object) -> bool:
        return id(part) in self._parts

    def enlist(self, enlisted: Enlisted) -> Step | None:
        return None

    def move(self, position: Any) -> None:
        """The source has got to `position`."""

    def _settle(self) -> None:
        self.segment = SegmentId(self.segment.checkpoint, self.segment.number + 1)


class SavedLedger(Ledger):
    """Holds the checkpoint's folder for a run, and first finishes the last run's commit."""

    def __init__(
        self, path: str, origin: Any, plan: Plan, run: Run, dropping: Collection[str]
    ) -> None:
        super().__init__(plan)
        claims = claims_of(plan)
        folder, record, stack = Path(path).resolve(), origin_record(origin), ExitStack()
        run.cleanup(stack.close, last=True)
        self._store = store = stack.enter_context(Store.held(folder, record))
        header = store.header
        if header.origin["digest"] != record["digest"] and header.segments:
            raise ValueError(
                f"the checkpoint {folder} belongs to another source: "
                f"{describe(header.origin['shown'])}, not {describe(record['shown'])}. Give this "
                "one a folder of its own, or delete that one to start over."
            )
        self._origin, self._handles = record, Handles(plan, folder)
        self._prepared: list[Enlisted] = []
        self._pending: list[Entry] = []
        self._moved = Splits()
        # Turns a whole position into the one to save, where that is too costly for each item.
        self.complete: Callable[[Any], Any] = lambda position: position
        self.segment, self.rows = SegmentId(header.id, header.segments), header.rows
        self.start = store.position()
        for sink, handle in self._handles.to_recover(header.pending):
            reach("recover", self.segment, sink.label)
            with blaming(sink.label, "while finishing the last run's commit"):
                run.complete(partial(sink.part.recover, handle))
        if header.pending:
            reach(Step.SETTLE, self.segment)
        self._settle()
        self._states = States(claims, header.states, dropping, store.database, folder)
        self._counted = header.tallies

    def steps(self) -> dict[Step, Action]:
        return {Step.CHECK: self._check, Step.DECIDE: self._decide, Step.SETTLE: self._settle}

    def folder(self) -> Path:
        folder = self._store.folder / PREPARED_FOLDER / str(self.segment.number)
        folder.mkdir(0o700, exist_ok=True)
        return folder

    def state(self, node: Node, place: tuple[int, ...], part: str) -> MutableMapping[Any, Any]:
        if (state := self._states.of(node, part)) is None:
            raise TypeError(
                f"{node.label} has no state in the checkpoint. A step must say "
                "Traits(stateful=True), and a step that runs it must name it in "
                "Traits(inner=...). A source has its position."
            )
        return state

    def enlist(self, enlisted: Enlisted) -> Step | None:
        if enlisted.node not in self._handles:
            return Step.COMMIT_EARLY
        self._prepared.append(enlisted)
        return None

    def move(self, position: Any) -> None:
        if not isinstance(position, Splits):
            self.latest = position
            return
        if self.latest is not None:
            self._write_position()
        self._moved.update(position)

    def _write_position(self) -> None:
        if self.latest is not None:
            self._store.move(self.complete(self.latest))
        elif self._moved:
            self._store.move(Splits(self._moved.made()))
        self.latest, self._moved = None, Splits()

    def _check(self) -> None:
        self._pending = self._handles.to_save(self._prepared)
        self._write_position()
        self._states.write()
        if any((prepared := self._store.folder / PREPARED_FOLDER).iterdir()):
            for path in prepared.rglob("*"):
                if not path.is_symlink():
                    path.chmod(path.stat().st_mode & 0o700)
            sync_tree(prepared)

    def _decide(self) -> None:
        for each in self._prepared:
            each.may_abort = False  # even a save that raises may have reached the disk
        self._store.save(
            segments=self.segment.number,
            rows=self.rows,
            origin=self._origin,
            pending=self._pending,
            states=self._states.records,
            tallies={name: tally.count for name, tally in self._tallies.items()},
        )

    def _settle(self) -> None:
        self._prepared = []
        if self._store.header.pending:
            self._store.save(pending=[])
        for leftover in (self._store.folder / PREPARED_FOLDER).iterdir():
            shutil.rmtree(leftover)
        super()._settle()
