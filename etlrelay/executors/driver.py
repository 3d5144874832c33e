"""A run with an executor. The driver's plan has a stand-in for each part that workers run."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from toolz import identity, unique

from etlrelay.checkpoints.pump import END, Piece, Pump
from etlrelay.core.contracts import Declaring, InRun, Traits, Wanted, still_holds
from etlrelay.core.describe import Shown, describe
from etlrelay.core.errors import blame, blaming, info_log
from etlrelay.core.extension import NO_ITEM, StagingSink
from etlrelay.core.inspect import sides_of, sinks_of
from etlrelay.core.lift import expression
from etlrelay.core.plan import Node, Plan, Role, optimise
from etlrelay.core.run import Handover, Run
from etlrelay.core.splits import Bundle, Halved, Loading, Split, Splitting
from etlrelay.executors.dividing import divisible, steps_for_workers
from etlrelay.executors.order import InOrder
from etlrelay.executors.replay import Replay
from etlrelay.executors.tasks import Tasks, name_suspects
from etlrelay.executors.work import FarRejects, Job, Outcome
from etlrelay.runtime.rejects import Rejects
from etlrelay.runtime.remote import Raised

if TYPE_CHECKING:
    from etlrelay.executors.staging import Stager

_SPLITS_PER_WORKER = 4


class _StandIn(Declaring, Shown):
    """Keeps a node's label, and opens its rejects at its place in the plan."""

    process = staticmethod(identity)

    def __init__(self, node: Node) -> None:
        self._node = node

    def __repr__(self) -> str:
        return self._node.label

    def traits(self) -> Traits:
        return Traits(inner=sides_of((self._node,)), stateless=True)


class _Hook(_StandIn, InRun):
    def __init__(self, node: Node, function: Callable[[Run, Any], Iterable[Any]]) -> None:
        self._node, self.read_in, self.stream_in = node, function, function


class _Half(Shown):
    """What workers do of a stage or a sink."""

    def __init__(self, label: str, function: Callable[[Any], Iterable[Any]]) -> None:
        self._label, self.stream = label, function

    def __repr__(self) -> str:
        return self._label


class Driver(Pump):
    """Gives a `Bundle` for each split, to a plain run or to a checkpoint's segments."""

    def __init__(self, executor: Executor, run: Run, plan: Plan, rows: float = math.inf) -> None:
        """Refuses what cannot be shared, before anything is opened."""
        self._run, self._plan = run, plan
        self._source, self._steps = divisible(plan[0], rows), steps_for_workers(plan)
        sides = unique(sides_of(plan[: 1 + len(self._steps)]), id)
        self._rejects = [side for side in sides if isinstance(side, Rejects)]
        stand_ins = {
            id(each): (FarRejects, (number, describe(each), each._on, each._share))
            for number, each in enumerate(self._rejects)
        }
        self._tasks = Tasks(executor, stand_ins)
        self._next = node = plan[1 + len(self._steps)]
        is_own = node.uses_hook and not node.per_segment
        self._is_halved = (
            is_own
            and isinstance(node.part, Halved)
            and still_holds(node.part, "_in_worker", ["stream_in"])
        )
        self._may_stage = (
            is_own
            and isinstance(node.part, StagingSink)
            and still_holds(node.part, "staging", ["begin"])
        )
        for each in (*self._steps, *[node] * self._is_halved) if self._tasks.is_remote else ():
            self._tasks.pickled(each, each.label)
        self._tasks.warm_up(run)
        self._is_over = False
        self._stager: Stager | None = None
        self._order: InOrder | None = None
        run.on_stop(self.wake)
        run.cleanup(self._close, last=True)
        if log := info_log():
            log(f"workers run {expression(plan[: 1 + len(self._steps)])}")

    def _close(self) -> None:
        self._tasks.close()
        if self._stager is not None:
            self._stager.close(has_failed=self._run.has_failed)

    def list_splits(self, wanted: Wanted, *position: Any) -> None:
        """Those after a checkpoint's position, if one is given."""
        split: Any = self._source._splitting_from if position else self._source._splitting
        count = _SPLITS_PER_WORKER * self._tasks.workers
        try:
            self._splitting: Splitting = split(self._run, *position, wanted, count)
        except Exception as error:
            blame(error, self._plan[0].label, 0)
            raise

    def drain_all(self) -> None:
        """A run with no checkpoint."""

        def items(run: Run) -> Iterator[Any]:
            try:
                while (piece := self.pull(None, math.inf)) is None or piece[0] is not END:
                    run.check()
                    if piece is not None:
                        yield from piece[0].items()
            finally:
                self._tasks.close()

        def read(run: Run) -> Iterator[Any]:
            run.on_stop(self.wake)
            self.list_splits(optimise(self._plan))
            return items(run)

        self._drain(self._run, read)

    def drain(self, run: Run, plan: Plan, items: Iterator[Any]) -> None:
        self._drain(run, lambda _: items)

    def _drain(self, run: Run, read: Callable[[Run], Iterator[Any]]) -> None:
        plan, node, cut = self._plan, self._next, 1 + len(self._steps)
        self._segment, self._replay = run, Replay(run, plan, lambda: self._job)
        source = Node(Role.SOURCE, _Hook(plan[0], lambda inner, _: read(inner)))
        stand_ins = (Node(Role.PROCESSOR, _StandIn(step)) for step in self._steps)
        rest, fed = plan[cut:], Handover()
        if self._is_halved:
            rest = (Node(Role.STAGE, _Hook(node, self._second_half)), *rest[1:])
        elif self._may_stage and node.part.may_stage():
            from etlrelay.executors.staging import Stager

            self._stager = self._stager or Stager(node, self._tasks)
            fed = self._stager.fed(run, self._items_taken)
        run.drain((source, *stand_ins, *rest), fed=fed)

    def _items_taken(self) -> int:
        """By the half that workers run, in the splits that have ended."""
        return self._replay.before[sum(node.role is Role.STAGE for node in self._steps)]

    def _second_half(self, run: Run, partials: Iterable[Any]) -> Iterator[Any]:
        try:
            yield from self._next.part._from_partials(run, partials)
        except Exception as error:
            taken = self._items_taken()
            blame(error, self._next.label, taken - 1 if taken else None)
            raise

    @cached_property
    def _job(self) -> Job:
        """Made at the first pull, which is when one process would bind its steps."""
        steps, node = list(self._steps), self._next
        for at, step in enumerate(steps):
            if isinstance(step.part, Loading):
                with blaming(step.label, "before the first item"):
                    steps[at] = replace(
                        step, part=step.part._loaded(self._segment._at(at + 1, step))
                    )
        if self._is_halved:
            steps.append(Node(Role.STAGE, _Half(node.label, node.part._in_worker)))
        elif self._stager is not None:
            with blaming(node.label, "before the first item"):
                steps.append(Node(Role.STAGE, _Half(node.label, self._stager.open(self._segment))))
        updates = any(sink.traits.updates for sink in sinks_of(self._plan))
        return Job(self._plan[0].label, tuple(steps), updates, self._rejects)

    def pull(self, timeout: float | None, room: float) -> Piece | None:
        splitting = self._splitting
        if (moved := splitting.moved) is not None:
            splitting.moved = None
            return NO_ITEM, moved, ()
        if self._is_over:
            return END, None, ()
        order = self._order = self._order or InOrder(self._tasks, self._job, splitting)
        if (found := order.poll()) is not None:
            # After the executor's own failure, no worker may be left to finish a commit.
            fails = isinstance(found[1], Outcome) and found[1].raised is not None
            return _Worked(partial(self._items_of, order, *found), fails=fails), None, ()
        if order.is_over():
            self._is_over = True
            splitting.end(order.known)
            return END, None, ()
        self._tasks.wait(timeout)
        return None

    def _items_of(
        self, order: InOrder, split: Split, outcome: Outcome | Raised, bundle: Bundle
    ) -> Iterator[Any]:
        if isinstance(outcome, Raised):
            blame(outcome.error, self._plan[0].label, self._replay.before[0])
            name_suspects(outcome.error, order.names())
            raise outcome.error
        yield from self._replay.items(split, outcome)
        order.accept(outcome.trail)
        bundle.rows = outcome.read
        bundle.position = self._splitting.position_after(split, outcome.trail)

    def wake(self) -> None:
        self._tasks.wake()

    def take_no_more(self) -> None:
        self._is_over = True


class _Worked(Bundle):
    def __init__(self, items: Callable[[Bundle], Iterator[Any]], *, fails: bool) -> None:
        self._items, self.fails = items, fails

    def items(self) -> Iterator[Any]:
        return self._items(self)
