"""The running form of a chain: a linked list of lazy iterators that the run can close."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from types import GeneratorType
from typing import Any, cast

from etlrelay.core._errors import blame
from etlrelay.core._run import Action, Run, RunFailed

Function = Callable[[Any], Any]

_LOOP = """
def loop(stream, run):
    at = 0
    try:
        {bind}
        at = 0
        for stream.position, item in enumerate(stream.start()):
            if run.halted:
                raise run.interruption()
            {apply}
            yield item
            at = 0
    except Exception as error:
        blamed = stream.blame(error, at)
        if blamed is error:
            raise
        raise blamed
"""


@cache
def _loop_over(count: int) -> Callable[["Stream", Run], Generator[Any, None, None]]:
    """A generator function that applies `count` processors to each item.

    The calls are written out, as `namedtuple` does, because a loop over the functions costs
    half as much again per item. Only numbers enter the text.
    """
    numbers = range(1, count + 1)
    code = _LOOP.format(
        bind="; ".join(f"at = {n}; f{n} = stream.bind({n})" for n in numbers),
        apply="; ".join(f"at = {n}; item = f{n}(item)" for n in numbers),
    )
    namespace: dict[str, Any] = {}
    exec(compile(code, "<etlrelay loop>", "exec"), namespace)
    return cast(Any, namespace["loop"])  # type: ignore[no-any-return]


class Stream(Iterator[Any]):
    """One source or stage, with the processors that follow it. Starts on the first pull."""

    def __init__(
        self,
        run: Run,
        label: Callable[[], str],
        begin: Callable[[], Iterable[Any]],
        processors: Sequence[Any] = (),
        upstream: "Stream | None" = None,
    ) -> None:
        self.position: int | None = None  # of the latest item
        self.error: BaseException | None = None  # what it raised, which its consumer may catch
        # Set by a thread that takes this stream over: only that thread may close it.
        self.closed_by: Action | None = None
        self._run = run
        self._labels = [label, *(processor._label for processor in processors)]
        self._begin = begin
        self._processors = processors
        self._upstream = upstream
        self._opened: list[object] = []
        self._items = _loop_over(len(processors))(self, run)

    def __iter__(self) -> Iterator[Any]:
        return self._items

    def __next__(self) -> Any:
        return next(self._items)

    def start(self) -> Iterator[Any]:
        iterable = self._begin()
        self._opened.append(iter(iterable))
        return cast(Iterator[Any], self._opened[-1])

    def bind(self, number: int) -> Function:
        return cast(Function, self._processors[number - 1]._bind(self._run))

    def blame(self, error: Exception, number: int) -> BaseException:
        if number > 0:
            position = self.position
        elif self._upstream is not None:
            position = self._upstream.position
        else:
            position = 0 if self.position is None else self.position + 1
        self.error = blame(error, self._labels[number](), position)
        return self.error

    def shut(self) -> None:
        """Close this iterator and all above it, downstream first.

        Not named `close`, so that a stage's `yield from items` leaves the order to the run.
        """
        stream: Stream | None = self
        while stream is not None:
            self._run.attempt(stream._close_own)
            stream = stream._upstream
            if stream is not None and stream.closed_by is not None:
                return self._run.attempt(stream.closed_by)
        return None

    def _close_own(self) -> None:
        close_iterator(self._items, None)
        if self._opened:
            close_iterator(self._opened.pop(), self._run.error)


def close_iterator(iterator: object, error: BaseException | None) -> None:
    """Close `iterator`, telling a generator through `RunFailed` if the run failed."""
    if isinstance(iterator, GeneratorType):
        if iterator.gi_running:
            return  # on a thread that a user's stage started, which alone can close it
        if error is not None and iterator.gi_suspended:
            with suppress(GeneratorExit, StopIteration):
                iterator.throw(RunFailed(error))
    if (close := getattr(iterator, "close", None)) is not None:
        close()
