"""The base classes by which a source, step or sink opts in to the run.

Each supplies its protocol's plain method. Called by hand, that is a run of its own. Called through
`super()` by an override that a run is calling, it stays inside that run.
"""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from enum import Enum
from functools import partial
from typing import Any

from toolz import dissoc

from etlrelay.core.contracts import (
    EVERYTHING,
    Hosted,
    InRun,
    Transaction,
    Wanted,
    call_hosted,
    host_of,
    overrides,
    still_holds,
    supplied,
)
from etlrelay.core.describe import describe
from etlrelay.core.kinds import rows_in
from etlrelay.core.operator import BaseProcessor, BaseSink, BaseSource, BaseStage, chain_of
from etlrelay.core.plan import Node, Role
from etlrelay.core.protocols import In, Out
from etlrelay.core.run import Run
from etlrelay.core.stream import close_iterator


def _inherited(role: Role, part: object) -> Any:
    return chain_of((Node(role, part, inherited=True),))


def _streamed(part: object, step: Any, items: Iterable[Any]) -> Iterator[Any]:
    run: Run | None = host_of(part)
    return step.stream(items) if run is None else run.stream(step, items)


class RunSource(InRun, BaseSource[Out]):
    """A source that gets the run, and learns what is wanted of it."""

    @abstractmethod
    def read_in(self, run: Run, wanted: Wanted, /) -> Iterable[Out]:
        """Produce the items."""

    @supplied
    def read(self) -> Iterator[Out]:
        run: Run | None = host_of(self)
        source = _inherited(Role.SOURCE, self)
        return iter(source) if run is None else run.read(source)


class Splits(dict[str, Any]):
    """A position that names only the splits which have moved, each with a JSON value.

    The others stay where they are, and a None forgets its split. The source gets all of them back
    as one dict. A value that is costly to make may be a function, which is called if it is saved.
    """

    def made(self) -> dict[str, Any]:
        return {name: at() if callable(at) else at for name, at in self.items()}


class _NoItem(Enum):
    NO_ITEM = "NO_ITEM"


# In place of an item, moves a source's position and nothing else.
NO_ITEM: Any = _NoItem.NO_ITEM


class ResumableSource(RunSource[Out]):
    """A source that can go on from where a checkpoint left it.

    Define `read_from`, or `resume_in` if it needs the run.

    To move the position with no item, yield `NO_ITEM` in the item's place. A checkpoint never calls
    `read`, so a subclass of a built-in that overrides only `read` is refused.
    """

    @supplied
    def read_from(self, position: Any, /) -> Iterable[tuple[Out, Any]]:
        """Each item after `position`, with the position that means "after this item".

        A position is a JSON value. None stands for the start.
        """
        host: Run | None = host_of(self)
        with Run() if host is None else nullcontext(host) as run:
            yield from whole_positions(self.resume_in(run, position, EVERYTHING), position)

    def resume_in(self, run: Run, position: Any, wanted: Wanted, /) -> Iterable[tuple[Out, Any]]:
        """`read_from`, with the run.

        For a batch, the position may be a function that gives the position after so many of its
        rows. A checkpoint can then cut the batch. The function may be called on another thread.
        """
        if not overrides(self, "read_from"):
            raise TypeError(f"{type(self).__name__} must define read_from(position)")
        return self.read_from(position)

    def origin(self) -> Any:
        """A JSON value that tells this source from others, and holds no secret.

        A checkpoint that was saved with another origin is refused.
        """
        return type(self).__name__

    def read_in(self, run: Run, wanted: Wanted, /) -> Iterable[Out]:
        return _items_of(iter(self.resume_in(run, None, wanted)))


def resumed(
    source: ResumableSource[Out], run: Run, position: Any, wanted: Wanted
) -> Iterator[tuple[Out, Any]]:
    """The pairs of `resume_in`, unless a subclass has since defined `read_from`."""
    if still_holds(source, "resume_in", ["read_from"]):
        return iter(source.resume_in(run, position, wanted))
    return Hosted(source, run, iter(call_hosted(source, run, source.read_from, position)))


def whole_positions(pairs: Iterable[tuple[Out, Any]], start: Any) -> Iterator[tuple[Out, Any]]:
    """The items of `pairs`, each with a position that stands on its own."""
    position = start
    try:
        for pair in pairs:
            item, moved = require_pair(pair)
            position = moved_to(position, moved(rows_in(item)) if callable(moved) else moved)
            if item is not NO_ITEM:
                yield item, position
    finally:
        close_iterator(pairs, None)


def moved_to(position: Any, move: Any) -> Any:
    if not isinstance(move, Splits):
        return move
    merged = {**(position if isinstance(position, dict) else {}), **move.made()}
    return dissoc(merged, *(name for name, at in move.items() if at is None))


def require_pair(pair: Any) -> tuple[Any, Any]:
    if not isinstance(pair, tuple) or len(pair) != 2 or pair[1] is None:
        raise TypeError(
            "read_from must yield (item, position) pairs, with a position that is not None, and it "
            f"yielded {describe(pair)}"
        )
    return pair


def _items_of(pairs: Iterator[tuple[Out, Any]]) -> Iterator[Out]:
    try:
        for item, _ in pairs:
            if item is not NO_ITEM:
                yield item
    finally:
        close_iterator(pairs, None)


class RunProcessor(InRun, BaseProcessor[In, Out]):
    """A processor that gets the run."""

    @abstractmethod
    def bind(self, run: Run, /) -> Callable[[In], Out]:
        """The function to call on each item of `run`."""

    @supplied
    def process(self, item: In, /) -> Out:
        run: Run | None = host_of(self)
        if run is not None:
            bind = partial(self.bind, run)
            return run.resource((RunProcessor, run), bind, per_commit=run.is_afresh)(item)
        return _inherited(Role.PROCESSOR, self).process(item)  # type: ignore[no-any-return]

    @supplied
    def stream(self, items: Iterable[In], /) -> Iterator[Out]:
        return _streamed(self, chain_of((Node(Role.PROCESSOR, self),)), items)


class RunStage(InRun, BaseStage[In, Out]):
    """A stage that gets the run.

    Under a checkpoint, `stream_in` is called for each segment; `run.is_final` tells the last.
    """

    @abstractmethod
    def stream_in(self, run: Run, items: Iterable[In], /) -> Iterable[Out]:
        """Turn `items` into any number of items, lazily."""

    @supplied
    def stream(self, items: Iterable[In], /) -> Iterator[Out]:
        return _streamed(self, _inherited(Role.STAGE, self), items)


class TransactionalSink(InRun, BaseSink[In]):
    """A sink that commits together with the other sinks of the run, or not at all."""

    @abstractmethod
    def begin(self, run: Run, /) -> Transaction[In]:
        """Start a transaction. Under a checkpoint, a run has one for each segment."""

    @supplied
    def write(self, items: Iterable[In], /) -> None:
        run: Run | None = host_of(self)
        sink = _inherited(Role.SINK, self)
        if run is None:
            sink.write(items)
        else:
            run.write(sink, items)


class RecoverableSink(TransactionalSink[In]):
    """A sink that gets each item exactly once under a checkpoint, whenever the process dies.

    Its transaction's `prepare` makes the items durable, and returns a JSON value: the handle.

    After the decision, `abort` is never called. A run's first segment is begun even if it is empty.
    `run.segment_folder()` can hold the items: its files are synced before the decision, and if the
    checkpoint is moved, `recover` gets the handle with the new paths in it.
    """

    @abstractmethod
    def recover(self, handle: Any, /) -> None:
        """Commit what `handle` stands for, unless that is done already."""

    @supplied
    def can_recover(self, handle: Any, /) -> bool | None:
        """True if `handle` was prepared for the very target that this sink writes.

        Without it, or given None, a checkpoint tells sinks of one class apart by their plain
        attributes.
        """
        return True


class StagingSink(TransactionalSink[In]):
    """A table sink whose files an executor's workers write.

    Its transaction then gets `write_staged(staged)`, with a `Staged`, in place of `write`.
    """

    def may_stage(self) -> bool:
        """False if, with its options, the rows must come to the driver."""
        return True

    @abstractmethod
    def staging(self, run: Run, /) -> tuple[str, Any, Any]:
        """The folder that workers write in, its filesystem or None, and a fixed schema or None."""
