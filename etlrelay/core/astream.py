"""Steps that take one item at a time, applied to an async iterable on its own loop."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

from more_itertools import split_before

from etlrelay.core.contracts import still_holds
from etlrelay.core.errors import blame, blaming
from etlrelay.core.inspect import is_threaded, sides_of
from etlrelay.core.kinds import refuse_coroutine
from etlrelay.core.lift import lift_input
from etlrelay.core.plan import Node, Plan, Role
from etlrelay.core.run import Run
from etlrelay.core.stream import close_iterator, explain_depth, watched

Items = AsyncGenerator[Any, None]

_AT_THE_START = "before the first item"


@dataclass(slots=True)
class Feeder:
    """One pass of a stage over a stream.

    Each function gives outputs: `feed` for an item, `flush` at the end of the input, and `pause` at
    the end of a segment after which the stage goes on. `tick` is called, even while no item comes,
    once `time.monotonic()` reaches what `due` gives. After `is_done` is set, no item is pulled.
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


def astream(plan: Plan, items: AsyncIterable[Any]) -> Items:
    if not isinstance(items, AsyncIterable):
        raise TypeError(
            f"astream takes an async iterable, not a {type(items).__name__}. "
            "For a plain iterable, use stream."
        )
    for node in plan:
        if not _takes_items(node) or is_threaded((node,)) or sides_of((node,)):
            raise TypeError(
                f"astream runs only steps that take one item at a time and need no thread, and "
                f"{node.label} is not one. Write `async for item in source(async_iterable) | step`."
            )
    return _run(lift_input(None) + plan, items)


def _takes_items(node: Node) -> bool:
    return node.role is Role.PROCESSOR or (
        isinstance(node.part, Fed) and still_holds(node.part, "feeder", ("stream", "stream_in"))
    )


async def _run(plan: Plan, given: AsyncIterable[Any]) -> Items:
    groups = list(split_before(plan, lambda node: node.role is not Role.PROCESSOR))
    try:
        async with AsyncExitStack() as stack:  # which closes downstream first, as a run does
            run = stack.enter_context(Run())
            items: Any = aiter(given)
            if hasattr(items, "aclose"):
                stack.push_async_callback(items.aclose)
            for first, *processors in groups:
                if first.role is Role.STAGE:
                    items = await stack.enter_async_context(aclosing(_fed(run, first, items)))
                if first.role is Role.SOURCE or processors:
                    processed = _processed(run, first, processors, items)
                    items = await stack.enter_async_context(aclosing(processed))
            async for item in items:
                yield item
    except RecursionError as error:
        raise explain_depth(error, len(groups) - 1) from None


async def _fed(run: Run, node: Node, items: Items) -> Items:
    with blaming(node.label, _AT_THE_START):
        feeder: Feeder = node.part.feeder(run._at(next(run._links), node))
    feed, position = feeder.feed, -1
    outputs: Iterable[Any] = ()
    try:
        if not feeder.is_done:
            async for item in items:
                position += 1
                outputs = feed(item)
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


async def _processed(run: Run, first: Node, nodes: Sequence[Node], items: Items) -> Items:
    plain = []
    for node in nodes:
        with blaming(node.label, _AT_THE_START):
            plain.append((node, run.function_of(next(run._links), node)))
    steps: Any = [(node, partial(watched, node, function)) for node, function in plain]
    node, position = first, 0
    try:
        async for item in items:
            for node, function in steps:  # noqa: B007 - the handler needs it
                item = function(item)
            if nodes:
                refuse_coroutine(item, node.part)
            yield item
            node, steps = first, plain
            position += 1
    except Exception as error:
        raise blame(error, node.label, position)  # noqa: B904
