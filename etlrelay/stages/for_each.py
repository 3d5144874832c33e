"""`ForEach`: a sink that calls a function on each item."""

from collections.abc import AsyncIterator, Callable, Iterable
from functools import partial
from inspect import isawaitable
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from etlrelay.core.contracts import Traits, Transaction
from etlrelay.core.describe import Described, describe
from etlrelay.core.extension import TransactionalSink
from etlrelay.core.kinds import Kind, kind_of
from etlrelay.core.lift import require_function
from etlrelay.core.pipeline import Pipeline
from etlrelay.core.protocols import In
from etlrelay.core.run import Run


class ForEach(Described, TransactionalSink[In]):
    """Call `fn`, a plain or an async function, on each item in turn. No call can be undone.

    >>> from etlrelay import source
    >>> (source([1, 2]) | ForEach(print)).run()
    1
    2
    """

    def __init__(self, fn: Callable[[In], object]) -> None:
        self._is_async = callable(fn) and kind_of(fn) is Kind.ASYNC
        self._fn = fn if self._is_async else require_function(fn, "fn", "the item")

    def traits(self) -> Traits:
        return Traits(any_thread=True)

    def begin(self, run: Run, /) -> Transaction[In]:
        return _Awaiting(self._fn) if self._is_async else _Calling(self._fn, run)


class _Calling(Transaction[Any]):
    def __init__(self, fn: Callable[[Any], Any], run: Run) -> None:
        self._fn, self._run = fn, run

    def write(self, items: Iterable[Any], /) -> None:
        for item in items:
            result = self._run.complete(partial(self._fn, item))
            if result is not None and _is_pending(result):
                result = self._run.complete(partial(_awaited, result))
            _require_done(self._fn, result)


class _Awaiting(Transaction[Any]):
    def __init__(self, fn: Callable[[Any], Any]) -> None:
        self._fn = fn

    def write(self, items: Any, /) -> None:
        from etlrelay.core.aio import write_on_loop

        write_on_loop(self._await_each, items)

    async def _await_each(self, items: AsyncIterator[Any]) -> None:
        async for item in items:
            _require_done(self._fn, await _awaited(self._fn(item)))


def _is_pending(result: object) -> bool:
    """True for work that starts only when it is awaited. A task or future is under way already."""
    return isawaitable(result) and not hasattr(result, "add_done_callback")


async def _awaited(result: Any) -> Any:
    result = await result
    while type(result) is CoroutineType:  # as from `async def f(x): return save(x)`
        result = await result
    return result


def _require_done(fn: object, result: object) -> None:
    if isinstance(result, GeneratorType | AsyncGeneratorType):
        raise TypeError(
            f"{describe(fn)} returned a generator, so none of its work was done. "
            "Remove `yield`, or make it a step with FlatMap(fn)."
        )
    if isinstance(result, Pipeline):
        raise TypeError(f"{describe(fn)} returned a pipeline, which has not run. Call its run().")
