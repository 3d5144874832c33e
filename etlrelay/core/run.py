"""`Run`: what a source, step or sink can ask of its run, and how a plan is set running."""

from collections import deque
from collections.abc import (
    AsyncIterator,
    Callable,
    Generator,
    Hashable,
    Iterable,
    Iterator,
    MutableMapping,
    Sequence,
)
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count, pairwise
from pathlib import Path
from types import GeneratorType
from typing import Any, Generic, Protocol, Self, TypeVar

from toolz import compose_left

from etlrelay.core import clock
from etlrelay.core.commit import (
    Action,
    Commit,
    Enlisted,
    Ledger,
    Member,
    Once,
    SegmentId,
    Step,
    Tally,
    reach,
)
from etlrelay.core.contracts import EVERYTHING, Declaring, Hosted, InRun, Wanted, call_hosted
from etlrelay.core.describe import describe
from etlrelay.core.errors import blame
from etlrelay.core.inspect import inner_plans, is_threaded, sides_of
from etlrelay.core.kinds import as_items, refuse_coroutine, rows_in
from etlrelay.core.lift import Given, lift_input, lift_sink, lift_source, lift_step
from etlrelay.core.plan import Node, Operand, Plan, Role, optimise
from etlrelay.core.protocols import Out, Processor, Sink, Source, Stage
from etlrelay.core.scope import Scope
from etlrelay.core.stream import Function, Stream, until_stopped
from etlrelay.core.worker import Job

T = TypeVar("T")
U = TypeVar("U")

# Something to be done in the commit that holds the item which is being worked on.
Request = Callable[["Run"], object]

_PASS_ON = Node(Role.STAGE, Given(None))
_NOTHING: Any = object()


class Journal(Protocol):
    """In an executor's worker: takes down what only the driver can do."""

    def tally(self, name: str) -> Tally: ...

    def count_retry(self) -> None: ...

    def count(self, rejects: object, run: "Run", rows: int) -> None: ...

    def reject(
        self, rejects: object, run: "Run", item: Any, error: Exception, *rest: Any
    ) -> None: ...

    def refusal(self) -> Exception:
        """For what it cannot take down."""


@dataclass(frozen=True)
class Handover:
    """How a sink gets what workers made. They have counted the source's rows."""

    write: Callable[[Any, Iterable[Any]], object] | None = None  # takes the transaction too
    rows_in: Callable[[Any], int] = rows_in


class Run:
    """One run of a chain, as one of its parts sees it. Any thread may call its methods.

    `place` tells where that part stands, and sorts in the pipeline's order.
    """

    place: tuple[int, ...] = ()
    node: Node | None = None
    held: deque[Request] | None = None  # the requests that wait for a source's next item
    is_lasting = False  # its part outlives segments, so the commit is that of the one under way
    is_afresh = False  # its part is inside `PerSegment`, or in a source that is read whole
    feeds_rejects = False
    journal: Journal | None = None
    reject_watchers: tuple[Action, ...] = ()
    _last_call: Scope | None = None  # which stops when sources are to take no more

    def __init__(self, plan: Plan = ()) -> None:
        self.plan = plan  # the whole of it
        self._scope = self._stop = Scope()
        self._links = count()
        self._memory: dict[str, dict[Any, Any]] = {}

    # What docs/api.md lists.

    def resource(self, key: Hashable, create: Callable[[], T], *, per_commit: bool = False) -> T:
        """The run's one value for `key`, which `create` makes on first use.

        With `per_commit=True`, each segment of a checkpoint gets a new one.
        """
        scope = self._committing()._scope.owner if per_commit else self._scope.root
        return scope.resource(key, create)

    def cleanup(self, action: Callable[[], object], *, last: bool = False) -> None:
        """Call `action` on this thread after the commit or the abort. The newest goes first.

        If a resource's `create` asks for it, it waits as long as that resource lives. With
        `last=True` it comes after the others, on the thread that ends the run.
        """
        self._scope.cleanup(action, last=last)

    def after_commit(self, action: Callable[[], object]) -> None:
        """Call `action` once every sink has committed, and never if one has not."""
        self.ask(Acknowledgement(action))

    def on_stop(self, action: Callable[[], object]) -> None:
        """Call `action` as soon as no more items are wanted, to wake a thread that is waiting."""
        self._stop.on_stop(action)

    def sleep(self, seconds: float) -> None:
        """Wait. If the run stops meanwhile, raise `GeneratorExit` to unwind the caller."""
        self.really_sleep(clock.really(seconds))

    def check(self) -> None:
        """If the run has stopped, raise `GeneratorExit` to unwind the caller."""
        if self._stop.halted:
            raise self._stop.interruption()

    def temporary_folder(self) -> Path:
        """A new, private folder. A clean-up removes it, or after a kill, a later run does."""
        from etlrelay.core.scratch import Scratch

        scratch = Scratch()
        self.cleanup(scratch.remove, last=True)
        return scratch.path

    def claim(self, target: Hashable, name: object, *, alone: bool = True) -> None:
        """Refuse two sinks on `target` if either needs it `alone`, as one would undo the other."""
        claims = self._committing()._scope.owner.claims.setdefault(target, [])
        claims.append(alone)
        if len(claims) > 1 and (alone or claims[0]):
            raise ValueError(
                f"two sinks of this run write {name}. Give each a target of its own; "
                "several steps can share one Rejects object."
            )
        self._scope.root.claims.setdefault(target, [])

    def is_claimed(self, target: Hashable) -> bool:
        """True if a sink of this run has claimed `target`."""
        return target in self._scope.root.claims

    @property
    def segment(self) -> SegmentId | None:
        """The checkpoint's id and the number of this segment, or None without a checkpoint."""
        return None if (ledger := self.ledger) is None else ledger.segment

    def segment_folder(self) -> Path | None:
        """A private folder that outlives a crash, until this segment has committed.

        None if nothing will ever be recovered, because no checkpoint is saved.
        """
        return None if (ledger := self.ledger) is None else ledger.folder()

    @property
    def is_final(self) -> bool:
        """Once a stage's input has ended: False if only a segment has, and more may follow."""
        return not self.goes_on or self.ledger is None or self.ledger.is_final

    def state(self, part: str = "") -> MutableMapping[Any, Any]:
        """The step's own mapping of plain data, which a checkpoint saves with each decision.

        Each `part` is another mapping. The step's traits must say `stateful`.
        """
        if self.ledger is None or self.node is None or self.is_afresh:
            return self._memory.setdefault(part, {})
        return self.ledger.state(self.node, self.place, part)

    def tally(self) -> Tally:
        """Has a `count`, by which the step numbers its rejects across segments and runs."""
        keeper = self.journal or self.ledger
        if keeper is None or self.node is None or self.is_afresh:
            return Tally()
        return keeper.tally(self.tally_name())

    def read(self, source: Source[T], wanted: Wanted = EVERYTHING) -> Generator[T, None, None]:
        """The items of another source, read inside this run. Close it if you stop early."""
        return self._inner().seen_with(is_afresh=True)._within(lift_source(source), wanted)

    def stream(
        self, step: Stage[T, U] | Processor[T, U] | Callable[[T], U], items: Iterable[T]
    ) -> Iterator[U]:
        """Another step, applied to `items` inside this run."""
        plan, run = lift_step(step, as_written=True), self._inner()
        if not isinstance(items, Stream) or items.extension is not None:
            return run._within(lift_input(items, plan[0]) + plan, EVERYTHING)
        # Linked to the chain itself, so that a thread which takes it over is the one to close it.
        items.extension = run.link((_PASS_ON, *plan), items)
        run.open_sides((_PASS_ON, *plan))
        return items.extension

    def bind(self, processor: Processor[T, U] | Callable[[T], U]) -> Callable[[T], U]:
        """Another processor, or a chain of them, as a function that works inside this run."""
        plan, run = lift_step(processor, as_written=True), self._inner()
        if any(node.role is Role.STAGE for node in plan):
            raise TypeError(f"{describe(processor)} works on a whole stream: use run.stream().")
        run.open_sides(plan)
        function: Function = compose_left(*map(run.function_of, count(), plan))
        return function

    def write(self, sink: Sink[T], items: Iterable[T]) -> None:
        """Write `items` to another sink. If that is transactional, it commits with this run."""
        try:
            if self.journal is not None:
                raise self.journal.refusal()
            plan = lift_sink(sink)
            self._inner()._committing().drain(lift_input(items, plan[0]) + plan, is_main=False)
        except BaseException as error:
            self.fail(error)  # even if the caller catches it, half a write must not commit
            raise

    # For the layers that run threads and segments.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._scope.__exit__(kind, error, traceback)

    @property
    def error(self) -> BaseException | None:
        return self._scope.error

    @property
    def is_stopped(self) -> bool:
        return self._stop.halted

    @property
    def has_failed(self) -> bool:
        return self._scope.root.failed

    @property
    def was_dropped(self) -> bool:
        """True for the one failure that no exception tells of: a loop that left its source."""
        return self.has_failed and self.error is None and not self._scope.root.discarded

    @property
    def summary(self) -> Any:
        return self._scope.root.summary

    @property
    def ledger(self) -> Ledger | None:
        return self._scope.root.ledger

    @property
    def goes_on(self) -> bool:
        """True in a segment, for a step that does not start afresh in the next."""
        return self._scope.owner is not self._scope.root and not self.is_afresh

    def really_sleep(self, seconds: float) -> None:
        """`sleep`, for a wait on the outside world, which virtual time must not skip."""
        self._stop.await_stop(seconds)
        self.check()

    def interruption(self) -> GeneratorExit:
        return self._scope.interruption()

    def stop(self) -> None:
        self._stop.stop()

    def fail(self, error: BaseException) -> None:
        self._scope.fail(error)

    def discard(self) -> None:
        """Stop the whole run and commit nothing, although there is no error."""
        self._scope.root.discarded = True
        self._scope.fail(GeneratorExit())

    def on_close(self, action: Action, *, last: bool = False) -> None:
        """Call `action` before the commit, among the closing of iterators."""
        closers = self._scope.closers
        closers.insert(0 if last else len(closers), action)

    def attempt(self, action: Action) -> None:
        self._scope.attempt(action)

    def complete(self, function: Callable[[], T]) -> T:
        result: T = self._scope.complete(function)
        return result

    def spawn(self, name: str, function: Callable[[], T], number: int = 0) -> Job[T]:
        """Call `function` on another thread. If that is pinned, the next segment has it again."""
        self._scope.spawn(name, job := Job(function), (self.place, name, number))
        return job

    def wait(self, job: Job[Any], *, blocked: Callable[[], bool]) -> None:
        """Wait for `job`, but only briefly if it is `blocked` in a user's call."""
        self._scope.wait(job.wait, blocked=blocked)

    def tally_name(self) -> str:
        return f"{type(self.node and self.node.part).__name__} at {'.'.join(map(str, self.place))}"

    def ask(self, request: Request) -> None:
        if self.journal is not None:
            raise self.journal.refusal()
        if self.held is None:
            request(self._committing())
        else:
            self.held.append(request)

    def join(self, member: Member) -> None:
        self._scope.commit.join(member)

    def seen_with(self, **changes: Any) -> "Run":
        """Another view of the same run."""
        run = Run.__new__(Run)
        run.__dict__ = {**self.__dict__, **changes}
        return run

    def branch(self, **changes: Any) -> "Run":
        """A part of this run that stops on its own, and shares its commit."""
        return self._in(Scope(self._scope), **changes)

    def for_source(self) -> tuple["Run", Action]:
        """A branch for a checkpoint's source, and what makes it take no more items.

        Those that it has taken still come out.
        """
        last_call = Scope(self._scope)
        return self.branch(held=deque(), _last_call=last_call), last_call.stop

    @property
    def has_had_last_call(self) -> bool:
        return self._last_call is not None and self._last_call.halted

    def past_last_call(self) -> "Run":
        """A view whose sources go on giving items when others are to take no more."""
        return self.seen_with(_last_call=None)

    def start_segments(self, ledger: Ledger) -> None:
        self._scope.ledger = ledger

    @contextmanager
    def next_segment(self) -> Iterator["Run"]:
        root = self._scope
        assert root.ledger is not None
        root.segment = Scope(root, Commit(root.ledger.segment))
        with self._in(root.segment) as run:
            run.join(root.ledger)
            yield run
        root.check()

    def lasting(self, part: object, create: Callable[["Run"], T]) -> T:
        """What `create` makes of the run for `part`: once, for all the segments."""
        if not self.goes_on or self.ledger is None or not self.ledger.declares(part):
            return create(self)

        def make() -> T:
            self._scope.pin()  # what it opens may work only on this thread
            return create(self._in(self._scope.root, is_lasting=True))

        return self.resource((Run.lasting, self.place, id(part)), make)

    def end_input(self) -> None:
        """A stage that goes on from segment to segment wants no more items, ever."""
        if self.goes_on and self.ledger is not None and self._scope is self._scope.owner:
            self.ledger.is_final = self.ledger.is_satisfied = True

    def _in(self, scope: Scope, **changes: Any) -> "Run":
        return self.seen_with(_scope=scope, _stop=scope, **changes)

    def _committing(self) -> "Run":
        segment = self._scope.root.segment if self.is_lasting else None
        return self if segment is None else self._in(segment, is_lasting=False)

    def _inner(self) -> "Run":
        return self.seen_with(place=(*self.place, next(self._links)), _stop=self._scope)

    def _at(self, index: int, node: Node) -> "Run":
        is_afresh = self.is_afresh or node.per_segment
        return self.seen_with(
            place=(*self.place, index),
            node=self.node if node.inherited else node,
            is_afresh=is_afresh,
            _links=count(),
            _memory={},
        )

    # Setting a plan running.

    def drain(
        self,
        plan: Plan,
        *,
        is_main: bool = True,
        begun: Action = tuple,
        fed: Handover | None = None,
    ) -> None:
        """Move every item from the plan's source to its sink, which is `begun` before that."""
        *nodes, sink = plan
        stream = self.link(nodes, _wanted_of(plan, EVERYTHING))
        self.on_close(stream.shut)
        if (summary := self.summary) is not None and (is_main or not sink.inherited):
            if is_main and fed is None:
                stream.chain()[0].tap(summary._source_counter(), at_start=True)
            stream.tap(summary._sink_counter(sink, (fed or Handover()).rows_in, is_main=is_main))
        if is_main:  # so that a side sink's failure comes before a plain main sink commits
            stream.at_end = self._scope.commit.catch_up
        if not is_threaded(plan):  # a sink must not start, and truncate a file, for nothing
            stream.start_source()
        self.open_sides(plan)
        try:
            write = self._at(len(nodes), sink)._writer_of(sink, fed)
            begun()
            reach("write", self.segment, sink)
            refuse_coroutine(write(stream), sink)
            if stream.is_untouched() and next(stream, _NOTHING) is not _NOTHING:
                raise TypeError(
                    f"{sink.label} returned without taking an item. A sink is called once, with an "
                    "iterator over all the items. To call a function on each, write "
                    "ForEach(fn); to keep them, Collect()."
                )
        except Exception as error:
            if (blamed := blame(stream.explain(error), sink.label, stream.position)) is error:
                raise
            raise blamed from (None if isinstance(error, RecursionError) else error)
        if stream.error is not None:  # the sink caught it, and has only a part of the items
            raise stream.error

    def open(self, plan: Plan, later: Wanted = EVERYTHING) -> Stream:
        """The items of a plan that has no sink. The run closes them."""
        stream = self.link(plan, _wanted_of(plan, later))
        self.on_close(stream.shut)
        stream.at_end = self._scope.commit.catch_up
        self.open_sides(plan)
        return stream

    def open_sides(self, plan: Plan) -> None:
        for index, node in enumerate(plan if self.journal is None else ()):
            if not isinstance(node.part, Declaring) or not node.inner:
                continue
            for number, side in enumerate(sides_of((node,))):
                place = (*self.place, index, -1, number)
                self._at(index, node).seen_with(place=place).ask(side._open)

    def link(self, nodes: Sequence[Node], given: Wanted | Stream) -> Stream:
        """Each source or stage, with its processors, as a stream over the one before it."""
        starts = [at for at, node in enumerate(nodes) if node.role is not Role.PROCESSOR]
        for start, end in pairwise([*starts, len(nodes)]):
            begin = partial(self._items_of, start, nodes[start], given)
            binders: list[tuple[Node, Callable[[], Function]]] = [
                (nodes[at], partial(self.function_of, at, nodes[at]))
                for at in range(start + 1, end)
            ]
            upstream = None if isinstance(given, Wanted) else given
            given = Stream(self._scope, nodes[start], begin, binders, upstream)
        assert not isinstance(given, Wanted)
        return given

    def function_of(self, index: int, node: Node) -> Function:
        if not isinstance(node.part, InRun):
            return node.part.process  # type: ignore[no-any-return]

        def bind(run: Run) -> Function:
            if not node.uses_hook:
                return run._method_of(node)
            function: Function = run.complete(partial(node.part.bind, run))
            return function

        return self._at(index, node).lasting(node.part, bind)

    def _within(self, plan: Plan, later: Wanted) -> Generator[Any, None, None]:
        stream = self.link(plan, _wanted_of(plan, later))
        try:
            self.open_sides(plan)
            yield from stream
        finally:
            stream.shut()

    def _items_of(self, index: int, node: Node, given: Wanted | Stream) -> Iterator[Any]:
        if not isinstance(node.part, InRun) and self._last_call is None:
            return self._begin(index, node, given)
        run, is_stage = self._at(index, node), node.role is Role.STAGE
        if self._last_call is None or is_stage or not _is_outermost_source(node):
            return run._begin(index, node, given)
        begin = partial(run.seen_with(_stop=self._last_call)._begin, index, node, given)
        return until_stopped(begin, self._last_call)

    def _begin(self, index: int, node: Node, given: Wanted | Stream) -> Iterator[Any]:
        part, is_stage = node.part, node.role is Role.STAGE
        if node.uses_hook:
            items = getattr(part, node.role.hook)(self, given)
        else:
            items = self._method_of(node)(*([given] if is_stage else []))
        if type(items) is GeneratorType or type(items) is list:
            iterator = iter(items)
        elif isinstance(refuse_coroutine(items, node), Operand):
            return (self if self.node is node else self._at(index, node)).read(items)
        else:
            iterator = as_items(items, node) if is_stage else iter(items)
        is_override = isinstance(part, InRun) and not node.uses_hook
        return Hosted(part, self, iterator) if is_override else iterator

    def _writer_of(self, node: Node, fed: Handover | None) -> Function:
        traits = node.traits
        if not node.uses_hook:
            if not isinstance(node.part, InRun) and traits.replaces is not None:
                self.claim(traits.replaces, node)
            return self._method_of(node)
        reach("begin", self.segment, node)
        transaction = self.complete(partial(node.part.begin, self))
        call = self._scope.caller(any_thread=traits.any_thread)
        step = Step.PUBLISH if traits.commits_last else Step.COMMIT
        self._scope.enlist(Enlisted(node, transaction, call, step))
        if fed is not None and fed.write is not None:
            return partial(fed.write, transaction)
        write: Function = transaction.write
        return write

    def _method_of(self, node: Node) -> Callable[..., Any]:
        method: Callable[..., Any] = getattr(node.part, node.role.method)
        is_override = isinstance(node.part, InRun)
        return partial(call_hosted, node.part, self, method) if is_override else method


@dataclass
class Acknowledgement:
    """The request that `after_commit` makes."""

    action: Action

    def __call__(self, run: Run) -> None:
        run.join(Once(Step.ACKNOWLEDGE, partial(run.complete, self.action)))


def _wanted_of(plan: Plan, later: Wanted) -> Wanted:
    """Worked out only for a source that can be told."""
    return optimise(plan, later) if isinstance(plan[0].part, InRun) else EVERYTHING


def _is_outermost_source(node: Node) -> bool:
    """True if it takes its items from outside the run, and not from other sources."""
    is_merge = any(plan[0].role is Role.SOURCE for plan in inner_plans(node))
    return not is_merge and not isinstance(node.part, Given)


class Opened(Generic[Out]):
    """A source's items for the length of a `with` or `async with` block."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def __enter__(self) -> Iterator[Out]:
        self._run = Run(self._plan)
        try:
            self._stream = self._run.open(self._plan)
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

        run = Run(self._plan)
        self._items = AsyncItems(run._scope, partial(run.open, self._plan))
        return self._items.items

    async def __aexit__(
        self, _type: object, error: BaseException | None, _traceback: object
    ) -> None:
        await self._items.end(error)
