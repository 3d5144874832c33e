"""`Run`: what a source, step or sink can ask of the run that it is part of."""

from collections.abc import (
    AsyncIterator,
    Callable,
    Generator,
    Hashable,
    Iterable,
    Iterator,
    Sequence,
)
from functools import partial
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from more_itertools import split_before
from toolz import compose_left

from etlrelay.core.commit import Enlisted, SegmentId, reach
from etlrelay.core.contracts import EVERYTHING, Hosted, InRun, Wanted, call_hosted
from etlrelay.core.describe import describe
from etlrelay.core.errors import blame
from etlrelay.core.inspect import is_threaded, sides_of
from etlrelay.core.kinds import as_items, refuse_coroutine
from etlrelay.core.lift import Given, lift_input, lift_sink, lift_source, lift_step
from etlrelay.core.plan import Node, Operand, Plan, Role, optimise
from etlrelay.core.protocols import Out
from etlrelay.core.scope import Scope
from etlrelay.core.stream import Function, Stream

T = TypeVar("T")
U = TypeVar("U")

_PASS_ON = Node(Role.STAGE, Given(None))


class Run:
    """One run of a chain. Its methods may be called from any thread."""

    def __init__(self, scope: Scope | None = None) -> None:
        self._scope = scope or Scope()
        self._reject_watchers: tuple[Callable[[], object], ...] = ()

    def resource(self, key: Hashable, create: Callable[[], T], *, per_commit: bool = False) -> T:
        """The run's one value for `key`, which `create` makes on first use.

        With `per_commit=True`, each segment of a checkpoint gets a new one.
        """
        return (self._scope.owner if per_commit else self._scope.root).resource(key, create)

    def cleanup(self, action: Callable[[], object], *, last: bool = False) -> None:
        """Call `action` after the commit or the abort, however the run went. The newest goes first.

        If a resource's `create` asks for it, it waits as long as that resource lives.
        """
        self._scope.cleanup(action, last=last)

    def after_commit(self, action: Callable[[], object]) -> None:
        """Call `action` once every sink has committed, and never if one has not."""
        self._in_commit(lambda run: run._scope.commit.afterwards.append(action))

    def on_stop(self, action: Callable[[], object]) -> None:
        """Call `action` as soon as no more items are wanted, to wake a thread that is waiting."""
        self._scope.on_stop(action)

    def sleep(self, seconds: float) -> None:
        """Wait. If the run stops meanwhile, raise `GeneratorExit` to unwind the caller."""
        self._scope.stopped.wait(seconds)
        self._scope.check()

    def check(self) -> None:
        """If the run has stopped, raise `GeneratorExit` to unwind the caller."""
        self._scope.check()

    def temporary_folder(self) -> Path:
        """A new, empty folder, which a clean-up removes."""
        import shutil
        import tempfile

        folder = tempfile.mkdtemp(prefix="etlrelay-")
        self.cleanup(partial(shutil.rmtree, folder, ignore_errors=True))
        return Path(folder)

    def claim(self, target: Hashable, name: str, *, alone: bool = True) -> None:
        """Refuse two sinks on `target` if either needs it `alone`, as one would undo the other."""
        claims = self.resource((Run.claim, target), list[bool], per_commit=True)
        claims.append(alone)
        if len(claims) > 1 and (alone or claims[0]):
            raise ValueError(
                f"two sinks of this run write {name}. Give each a target of its own; "
                "several steps can share one Rejects object."
            )

    def is_claimed(self, target: Hashable) -> bool:
        """True if a sink of this run has claimed `target`."""
        return bool(self.resource((Run.claim, target), list[bool], per_commit=True))

    @property
    def segment(self) -> SegmentId | None:
        """The checkpoint's id and the number of this segment, or None without a checkpoint."""
        segment = self._scope.commit.segment
        return None if segment is None else segment.name

    def segment_folder(self) -> Path | None:
        """A folder that outlives a crash, until this segment has committed.

        None if nothing will ever be recovered, because no checkpoint is saved.
        """
        segment = self._scope.commit.segment
        return None if segment is None else segment.folder()

    def _in_commit(self, action: Callable[["Run"], Any]) -> None:
        """Call `action` with the run whose commit holds the item that is being worked on."""
        action(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._scope.__exit__(kind, error, traceback)

    def _drain(self, plan: Plan, *, is_main: bool = True) -> None:
        """Move every item from the plan's source to its sink."""
        *nodes, sink = plan
        if (summary := self._scope.root.summary) is not None and not sink.inherited:
            nodes[1:1] = [summary._source_counter()] if is_main else []
            nodes.append(summary._sink_counter(sink, is_main=is_main))
        stream = self._link(nodes, optimise(plan))
        self._scope.closers.append(stream.shut)
        if is_main:  # so that a side sink's failure comes before a plain main sink commits
            stream.at_end = self._scope.commit.catch_up
        if not is_threaded(plan):  # a sink must not start, and truncate a file, for nothing
            stream.start_source()
        self._open_sides(plan)
        try:
            self._fill(sink, stream)
        except Exception as error:
            if (blamed := blame(stream.explain(error), sink.label, stream.position)) is error:
                raise
            raise blamed from (None if isinstance(error, RecursionError) else error)
        if stream.error is not None:  # the sink caught it, and has only a part of the items
            raise stream.error

    def _open(self, plan: Plan, later: Wanted = EVERYTHING) -> Stream:
        """The items of a plan that has no sink. The run closes them."""
        stream = self._link(plan, optimise(plan, later))
        self._scope.closers.append(stream.shut)
        stream.at_end = self._scope.commit.catch_up
        self._open_sides(plan)
        return stream

    def _link(self, nodes: Sequence[Node], given: Wanted | Stream) -> Stream:
        groups = split_before(nodes, lambda node: node.role is not Role.PROCESSOR)
        stream: Stream = compose_left(*(partial(self._stream_of, group) for group in groups))(given)
        return stream

    def _stream_of(self, group: Sequence[Node], given: Wanted | Stream) -> Stream:
        """A source, given what is wanted, or a stage, given its input; and its processors."""
        upstream = given if isinstance(given, Stream) else None
        begin = partial(self._begin, group[0], given)
        return Stream(self._scope, group, begin, self._function_of, upstream)

    def _begin(self, node: Node, given: Wanted | Stream) -> Iterator[Any]:
        part, is_stage = node.part, node.role is Role.STAGE
        if node.uses_hook:
            items = getattr(part, node.role.hook)(self, given)
        else:
            items = self._method_of(node)(*([given] if is_stage else []))
        if isinstance(items, Operand):
            return self.read(items)
        iterator = as_items(items, node.label) if is_stage else iter(items)
        is_override = isinstance(part, InRun) and not node.uses_hook
        return Hosted(part, self, iterator) if is_override else iterator

    def _function_of(self, node: Node) -> Function:
        function: Function = node.part.bind(self) if node.uses_hook else self._method_of(node)
        return function

    def _fill(self, node: Node, stream: Stream) -> None:
        if not node.uses_hook:
            if not isinstance(node.part, InRun) and (target := node.traits.replaces) is not None:
                self.claim(target, f"one {node.label}")
            refuse_coroutine(self._method_of(node)(stream), node.label)
            return
        reach("begin", self.segment, node.label)
        enlisted = Enlisted(node, node.part.begin(self))
        if not node.traits.any_thread:
            enlisted.call = self._scope.pin()
        self._scope.enlist(enlisted)
        write: Function = enlisted.transaction.write
        refuse_coroutine(write(stream), node.label)

    def _method_of(self, node: Node) -> Callable[..., Any]:
        method: Callable[..., Any] = getattr(node.part, node.role.method)
        is_override = isinstance(node.part, InRun)
        return partial(call_hosted, node.part, self, method) if is_override else method

    def _open_sides(self, plan: Plan) -> None:
        for side in sides_of(plan):
            self._in_commit(side._open)

    def read(self, source: Any, wanted: Wanted = EVERYTHING) -> Generator[Any, None, None]:
        return self._within(lift_source(source), wanted)

    def stream(self, step: Any, items: Iterable[Any]) -> Iterator[Any]:
        plan = lift_step(step, as_written=True)
        if not isinstance(items, Stream) or items.extension is not None:
            return self._within(lift_input(items, plan[0]) + plan, EVERYTHING)
        # Linked to the chain itself, so that a thread which takes it over is the one to close it.
        items.extension = self._link((_PASS_ON, *plan), items)
        self._open_sides(plan)
        return items.extension

    def _within(self, plan: Plan, later: Wanted) -> Generator[Any, None, None]:
        stream = self._link(plan, optimise(plan, later))
        try:
            self._open_sides(plan)
            yield from stream
        finally:
            stream.shut()

    def bind(self, processor: Any) -> Function:
        plan = lift_step(processor, as_written=True)
        if any(node.role is Role.STAGE for node in plan):
            raise TypeError(f"{describe(processor)} works on a whole stream: use run.stream().")
        self._open_sides(plan)
        function: Function = compose_left(*map(self._function_of, plan))
        return function

    def write(self, sink: Any, items: Iterable[Any]) -> None:
        try:
            plan = lift_sink(sink)
            self._drain(lift_input(items, plan[0]) + plan, is_main=False)
        except BaseException as error:
            self._scope.fail(error)  # even if the caller catches it, half a write must not commit
            raise


class Opened(Generic[Out]):
    """A source's items for the length of a `with` or `async with` block."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def __enter__(self) -> Iterator[Out]:
        self._run = Run()
        try:
            self._stream = self._run._open(self._plan)
            return iter(self._stream)
        except BaseException as error:
            self._run.__exit__(None, error, None)
            raise

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        # An error that the block has caught is not raised again, but still nothing commits.
        self._run.__exit__(None, self._stream.error if error is None else error, None)
        if error is not None and (explained := self._stream.explain(error)) is not error:
            raise explained from None

    async def __aenter__(self) -> AsyncIterator[Out]:
        from etlrelay.core.aio import AsyncItems

        run = Run()
        self._items = AsyncItems(run._scope, partial(run._open, self._plan))
        return self._items.items

    async def __aexit__(
        self, _type: object, error: BaseException | None, _traceback: object
    ) -> None:
        await self._items.end(error)
