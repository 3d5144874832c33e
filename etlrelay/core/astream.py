"""Steps applied to an async iterable on its own loop, with no thread."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack
from dataclasses import KW_ONLY, dataclass
from functools import partial
from types import CoroutineType
from typing import Any

from more_itertools import split_before
from toolz import compose_left

from etlrelay.core.contracts import still_holds
from etlrelay.core.errors import blame, blaming
from etlrelay.core.inspect import inner_plans, sides_of
from etlrelay.core.kinds import refuse_coroutine
from etlrelay.core.lift import lift_input
from etlrelay.core.plan import Node, Plan, Role
from etlrelay.core.run import Run
from etlrelay.core.stream import close_iterator, explain_depth

Items = AsyncGenerator[Any, None]

_AT_THE_START = "before the first item"


@dataclass(slots=True)
class Feeder:
    """One pass of a stage over a stream.

    Each function gives outputs: `feed` for an item, `flush` at the end of the input, and `pause` at
    the end of a segment after which the stage goes on. `tick` is called, even while no item comes,
    once `ext.monotonic()` reaches what `due` gives. After `is_done` is set, no item is pulled.
    """

    feed: Callable[[Any], Iterable[Any]]
    flush: Callable[[], Iterable[Any]] = tuple
    is_done: bool = False
    _: KW_ONLY
    pause: Callable[[], Iterable[Any]] = tuple
    due: Callable[[], float | None] | None = None
    tick: Callable[[], Iterable[Any]] = tuple


class Fed(ABC):
    """A stage that can be handed its items, and need not pull them."""

    @abstractmethod
    def feeder(self, run: Run, /) -> Feeder:
        """Start a pass over a stream."""


class OnLoop(ABC):
    """A stage that waits, and has a form which does so on a loop."""

    _needs_a_thread = False

    @abstractmethod
    def _astream_in(self, run: Run, items: Items, /) -> Items:
        """What `stream_in` does."""


def astream(plan: Plan, items: AsyncIterable[Any]) -> Items:
    if not isinstance(items, AsyncIterable):
        raise TypeError(
            f"astream takes an async iterable, not a {type(items).__name__}. "
            "For a plain iterable, use stream."
        )
    for node in plan:
        if not _fits_a_loop(node) or sides_of((node,)):
            raise TypeError(
                f"astream runs only steps that take one item at a time and need no thread, and "
                f"{node.label} is not one. Write `async for item in source(async_iterable) | step`."
            )
    return applied(plan, items)


def _fits_a_loop(node: Node) -> bool:
    part = node.part
    if node.role is Role.PROCESSOR:
        return not any(each.traits.threaded for plan in inner_plans(node) for each in plan)
    if isinstance(part, OnLoop):
        inner = (each for plan in inner_plans(node) for each in plan)
        is_kept = still_holds(part, "_astream_in", ("stream", "stream_in"))
        return is_kept and not part._needs_a_thread and all(map(_fits_a_loop, inner))
    return isinstance(part, Fed) and still_holds(part, "feeder", ("stream", "stream_in"))


async def applied(steps: Plan, given: AsyncIterable[Any], within: Run | None = None) -> Items:
    groups = list(split_before(lift_input(None) + steps, lambda n: n.role is not Role.PROCESSOR))
    async with AsyncExitStack() as stack:  # which closes downstream first, as a run does
        run = within or stack.enter_context(Run())
        try:
            items: Any = aiter(given)
            if hasattr(items, "aclose"):
                stack.push_async_callback(items.aclose)
            for first, *processors in groups:
                if first.role is Role.STAGE:
                    items = _staged(run._at(next(run._links), first), first, items)
                    stack.push_async_callback(items.aclose)
                if first.role is Role.SOURCE or processors:
                    items = _processed(run, first, processors, items)
                    stack.push_async_callback(items.aclose)
            async for item in items:
                yield item
        except BaseException as error:
            if not isinstance(error, GeneratorExit):  # so that the steps close knowing of it
                run.fail(explain_depth(error, len(groups) - 1))
            raise


def _staged(run: Run, node: Node, items: Items) -> Items:
    if isinstance(node.part, OnLoop):
        return node.part._astream_in(run, items)
    with blaming(node.label, _AT_THE_START):
        feeder: Feeder = node.part.feeder(run)
    return _fed(node, feeder, items)


async def _fed(node: Node, feeder: Feeder, items: Items) -> Items:
    feed, position, tick = feeder.feed, -1, object()
    outputs: Iterable[Any] = ()
    if feeder.due is not None:
        from etlrelay.core.aio import with_ticks

        items = with_ticks(items, feeder.due, tick)
    try:
        if not feeder.is_done:
            async for item in items:
                position += item is not tick
                outputs = feeder.tick() if item is tick else feed(item)
                for output in outputs:
                    yield output
                if feeder.is_done:
                    break
        for output in (outputs := feeder.flush()):
            yield output
    except Exception as error:
        raise blame(error, node.label, None if position < 0 else position)  # noqa: B904
    finally:
        close_iterator(outputs, None)
        if feeder.due is not None:
            await items.aclose()


async def _processed(run: Run, first: Node, nodes: Sequence[Node], items: Items) -> Items:
    plain = []
    for node in nodes:
        with blaming(node.label, _AT_THE_START):
            plain.append((node, run.function_of(next(run._links), node)))
    steps: Any = [
        (node, compose_left(function, partial(refuse_coroutine, maker=node)))
        for node, function in plain
    ]
    node, position = first, 0
    try:
        async for item in items:
            for node, function in steps:  # noqa: B007 - the handler needs it
                item = function(item)
            if type(item) is CoroutineType and nodes:
                refuse_coroutine(item, node)
            yield item
            node, steps = first, plain
            position += 1
    except Exception as error:
        raise blame(error, node.label, position)  # noqa: B904
