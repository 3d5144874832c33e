"""The laws of a `TransactionalSink`, and of a `RecoverableSink`."""

import logging
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import partial
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from etlrelay.checkpoints.ledger import Ledger
from etlrelay.checkpoints.store import as_json
from etlrelay.core.commit import Action, Enlisted, Step
from etlrelay.core.contracts import Transaction
from etlrelay.core.extension import RecoverableSink, TransactionalSink
from etlrelay.core.plan import Node
from etlrelay.core.run import Run
from etlrelay.runtime.copies import clone
from etlrelay.testing.compare import Items
from etlrelay.testing.probes import Feed, UpstreamError, raised_by
from etlrelay.testing.storage import Storage, rows_of
from etlrelay.testing.verdict import Broken, Inconclusive

# A read that takes this much longer than usual is waiting for the transaction's lock.
_BLOCKED_SECONDS = 0.5
_MOMENTS = ("write", "prepare")


class _Neighbour(TransactionalSink[Any]):
    """A second sink in the run. Each of its calls comes just after the same call of the first."""

    def __init__(self, after: Callable[[str], object]) -> None:
        self._after = after

    def begin(self, run: Run, /) -> Transaction[Any]:
        return _NeighboursTransaction(self._after)


class _NeighboursTransaction(Transaction[Any]):
    def __init__(self, after: Callable[[str], object]) -> None:
        self._after = after

    def write(self, items: Iterable[Any], /) -> None:
        self._after("write")

    def prepare(self) -> None:
        self._after("prepare")


class _Crash(Exception):
    pass


class _Segment(Ledger):
    """A checkpoint's segment that keeps the sink's handle, and may die once it has it."""

    def __init__(self, sink: Node, folder: str) -> None:
        super().__init__((sink,))
        self._sink, self._folder = sink, Path(folder)
        self.handle: Any = None
        self.dies = False

    def folder(self) -> Path:
        (folder := self._folder / str(self.segment.number)).mkdir(exist_ok=True)
        return folder

    def steps(self) -> dict[Step, Action]:
        return {Step.DECIDE: self._decide}

    def enlist(self, enlisted: Enlisted) -> Step | None:
        if enlisted.node.part is self._sink.part:
            self._enlisted = enlisted
        return None

    def _decide(self) -> None:
        self.handle, self._enlisted.may_abort = self._enlisted.handle, False
        if self.dies:
            raise _Crash


class TransactionLaws:
    def __init__(self, storage: Storage) -> None:
        self._storage, self._node = storage, storage.sink.__plan__()[-1]
        self._blocks_readers = False
        self._successor: Callable[[], Any] | None = None
        # As a new process would make it. The second is for storage that is an object in memory.
        copiers = (
            (clone, _with_own_containers) if isinstance(self._node.part, RecoverableSink) else ()
        )
        self._unused = [(copy, copy(self._node.part)) for copy in copiers]

    def that_apply(self) -> dict[str, Callable[[Items], None]]:
        node = self._node
        laws = [self.hidden_until_commit, self.aborts_cleanly] if node.uses_hook else []
        # A checkpoint refuses a sink that replaces.
        if laws and isinstance(node.part, RecoverableSink) and node.traits.replaces is None:
            laws.append(self.recovers)
        return {law.__name__: law for law in laws}

    def _run(self, items: Items, after: Callable[[str], object]) -> Exception | None:
        def run_both() -> None:
            with Run() as run:
                run.write(self._storage.sink, Feed(items))
                run.write(_Neighbour(after), ())

        return raised_by(run_both)

    def hidden_until_commit(self, items: Items) -> None:
        if self._blocks_readers:
            return
        started = time.monotonic()
        before = self._storage.settled(items)
        patience = _BLOCKED_SECONDS + time.monotonic() - started
        seen: dict[str, Future[Items]] = {}

        def look(moment: str) -> None:
            if not self._blocks_readers:
                read = reader.submit(self._storage.read)
                self._blocks_readers = bool(wait([read], patience).not_done)
                # A reader that is refused, or kept waiting, has seen nothing.
                if not self._blocks_readers and read.exception() is None:
                    seen[moment] = read

        with ThreadPoolExecutor(1) as reader:
            self._run(items, look)
        for moment, read in seen.items():
            what = f"what is stored changed after {moment}(), before commit()"
            cause = f"{moment}() does the work of commit()."
            self._storage.require_unchanged(before, what, cause, read.result())

    def aborts_cleanly(self, items: Items) -> None:
        cause = "abort() does not undo all that write() and prepare() did."
        for moment in _MOMENTS:
            before, run = self._storage.settled(items), f"a run that was aborted after {moment}()"
            with _errors_in_clean_up() as errors:
                if not isinstance(self._run(items, partial(_fail_at, moment)), UpstreamError):
                    raise Inconclusive
            if errors:
                raise Broken(f"in {run}, it raised {errors[0]!r}", cause) from errors[0]
            self._storage.require_unchanged(before, f"{run} changed what is stored", cause)
            self._storage.require_no_carry_over(before, items, run)

    def recovers(self, items: Items) -> None:
        storage = self._storage
        self._successor = self._successor or self._find_successor(items)
        with tempfile.TemporaryDirectory(prefix="etlrelay-") as folder:
            segment = _Segment(self._node, folder)
            before = storage.settled(items)
            self._commit(segment, items, dies=True)
            self._recover(segment.handle)
            storage.require_added_once(before, after := storage.read(), items, "after recover(), ")
            self._recover_again(segment.handle, after, "a second recover()")

            segment._settle()
            self._commit(segment, items[:1], dies=True)  # as if before the decision was saved
            self._commit(segment, items, dies=False)
            when = "when a prepared segment was begun again, "
            storage.require_added_once(after, last := storage.read(), items, when)
            self._recover_again(segment.handle, last, "recover() after commit()")

    def _commit(self, segment: _Segment, items: Items, *, dies: bool) -> None:
        segment.dies = dies
        try:
            with Run() as whole:
                whole.start_segments(segment)
                with whole.next_segment() as run:
                    run.write(self._storage.sink, Feed(items))
        except _Crash:
            return
        except Exception as error:
            if (
                isinstance(error, ValueError) and segment.segment.number == 1
            ):  # it refuses a checkpoint
                raise Inconclusive from error
            cause = "begin() must discard what an earlier attempt at the same run.segment left."
            raise Broken(f"under a checkpoint, it raised {error!r}", cause) from error

    def _find_successor(self, items: Items) -> Callable[[], Any] | None:
        """What makes a sink that has this one's storage, and none of its memory."""
        for copy, unused in self._unused:
            before = rows_of(self._storage.settled(items))
            raised_by(partial(copy(unused).write, Feed(items)))
            if rows_of(self._storage.read()) != before:
                return partial(copy, unused)
        return None  # the sink itself is the storage, or these items changed nothing

    def _recover(self, handle: object) -> None:
        sink = self._node.part if self._successor is None else self._successor()
        try:
            sink.recover(as_json(handle, "what prepare() returns"))
        except Exception as error:
            raise Broken(
                f"recovering from the handle {handle!r} raised {error!r}",
                "the handle is no JSON value, or relies on the memory of the sink that prepared "
                "it, or recover() does not expect the commit to be done.",
            ) from error

    def _recover_again(self, handle: object, stored: Items, which: str) -> None:
        self._recover(handle)
        cause = "it does not remember which segments it has committed."
        self._storage.require_unchanged(stored, f"{which} changed what is stored", cause)


def _with_own_containers(part: Any) -> Any:
    other = object.__new__(type(part))
    for name, value in getattr(part, "__dict__", {}).items():
        vars(other)[name] = value.copy() if isinstance(value, dict | list | set) else value
    return other


def _fail_at(chosen: str, moment: str) -> None:
    if moment == chosen:
        raise UpstreamError("planted")


@contextmanager
def _errors_in_clean_up() -> Iterator[list[BaseException]]:
    """What `abort` raises, which a run only logs, so as not to hide the first error."""
    logger, handler = logging.getLogger("etlrelay"), BufferingHandler(1000)
    errors: list[Any] = []
    handler.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield errors
    finally:
        logger.removeHandler(handler)
        errors += [record.exc_info[1] for record in handler.buffer if record.exc_info]
