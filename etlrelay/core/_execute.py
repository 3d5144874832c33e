"""Turning a chain into running iterators."""

from collections.abc import AsyncIterator, Generator, Iterator
from functools import partial, reduce
from typing import Any, Generic

from more_itertools import split_before

from etlrelay.core._base import BaseProcessor, BaseSink, BaseSource, Columns
from etlrelay.core._chains import Steps, plan, split_source
from etlrelay.core._errors import blame
from etlrelay.core._protocols import Out
from etlrelay.core._run import Run
from etlrelay.core._stream import Stream


def open_stream(source: BaseSource[Any], steps: Steps, run: Run) -> Stream:
    """Link the source and the steps, lazily. The run closes them."""
    stream = _link(source, steps, run)
    run.closers.append(stream.shut)
    return stream


def within(source: BaseSource[Any], run: Run) -> Generator[Any, None, None]:
    """The items of a source that turns up during `run`, so that its side sinks share that run."""
    stream = _link(source, (), run)
    try:
        yield from stream
    finally:
        stream.shut()


def _link(source: BaseSource[Any], steps: Steps, run: Run) -> Stream:
    source, first_steps = split_source(source)
    steps = plan((*first_steps, *steps), run)
    everything: Columns = None
    columns = reduce(lambda later, step: step._needs(later), reversed(steps), everything)
    parts: list[Any] = [source, *steps]
    first, *groups = split_before(parts, lambda part: not isinstance(part, BaseProcessor))
    stream = Stream(run, source._label, partial(source._read, run, columns), first[1:])
    for stage, *processors in groups:
        stream = Stream(run, stage._label, partial(stage._stream, stream, run), processors, stream)
    return stream


def drain(source: BaseSource[Any], steps: Steps, sink: BaseSink[Any], run: Run) -> None:
    stream = open_stream(source, steps, run)
    try:
        sink._write(stream, run)
    except Exception as error:
        if (blamed := blame(error, sink._label(), stream.position)) is error:
            raise
        raise blamed from error
    if stream.error is not None:  # the sink caught it, and has only a part of the items
        raise stream.error


class Opened(Generic[Out]):
    """A source's items for the length of a `with` or `async with` block."""

    def __init__(self, source: BaseSource[Out]) -> None:
        self._source = source

    def __enter__(self) -> Iterator[Out]:
        self._run = Run()
        try:
            self._stream = open_stream(self._source, (), self._run)
            return iter(self._stream)
        except BaseException as error:
            self._run.__exit__(None, error, None)
            raise

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        # An error that the block has caught is not raised again, but still nothing commits.
        self._run.__exit__(None, self._stream.error if error is None else error, None)

    async def __aenter__(self) -> AsyncIterator[Out]:
        from etlrelay.core._aio import AsyncItems

        self._items = AsyncItems(partial(open_stream, self._source, ()))
        return self._items

    async def __aexit__(
        self, _type: object, error: BaseException | None, _traceback: object
    ) -> None:
        await self._items.end(error)
