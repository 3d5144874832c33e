"""The running form of a chain: a linked list of lazy iterators that the run can close."""

import linecache
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from functools import cache
from inspect import GEN_CREATED, getgeneratorstate
from itertools import chain
from types import CoroutineType, GeneratorType
from typing import Any, cast

from etlrelay.core.commit import Action
from etlrelay.core.contracts import Hosted
from etlrelay.core.errors import blame, is_blamed
from etlrelay.core.kinds import refuse_coroutine
from etlrelay.core.plan import Node
from etlrelay.core.scope import RunFailed, Scope

Function = Callable[[Any], Any]

# Stages nest, and one takes up to this many of Python's frames.
_FRAMES_PER_STAGE = 3

# The first item is checked after each call, and the others only after the last.
# A line's comment names the step to blame for an error there, which costs nothing until then.
_LOOP = """
def loop(stream, scope, type=type, Coroutine=Coroutine):
    try:
        [{functions}], items = stream.start()
        for stream.position, item in items:
            if scope.halted:
                raise scope.interruption()
            {checked}
            yield item  # step {count}
            for stream.position, item in items:
                if scope.halted:
                    raise scope.interruption()
                {applied}
                yield item  # step {count}
            break
        if stream.at_end is not None:
            stream.at_end()
    except Exception as error:
        blamed = stream.blame(error, steps[error.__traceback__.tb_lineno - 1])
        if blamed is error:
            raise
        raise blamed
"""


@cache
def _loop_over(count: int) -> Callable[["Stream", Scope], Generator[Any, None, None]]:
    """A generator function that applies `count` processors to each item.

    The calls are written out, as `namedtuple` does, because a loop over the functions costs
    half as much again per item. Only numbers enter the text.
    """
    numbers = range(1, count + 1)
    calls = [f"item = f{n}(item)  # step {n}" for n in numbers]
    checks = [f"if type(item) is Coroutine: stream.refuse(item, {n})  # step {n}" for n in numbers]
    code = _LOOP.format(
        functions=", ".join(f"f{n}" for n in numbers),
        count=count,
        checked=f"\n{' ' * 12}".join(chain(*zip(calls, checks, strict=True))),
        applied=f"\n{' ' * 16}".join(calls + checks[-1:]),
    )
    steps = [int(line.partition("# step ")[2] or 0) for line in code.splitlines()]
    namespace: dict[str, Any] = {"Coroutine": CoroutineType, "steps": steps}
    name = f"<etlrelay loop of {count}>"
    linecache.cache[name] = len(code), None, code.splitlines(keepends=True), name  # for tracebacks
    exec(compile(code, name, "exec"), namespace)
    return cast(Any, namespace["loop"])  # type: ignore[no-any-return]


class Anticipating(Iterator[Any]):
    """A source's items, which cost less when it knows how many more are about to be pulled."""

    spare: Callable[[], int] = int

    def taken(self) -> Iterable[Any]:
        """Take no more, and give those that it has taken and not passed on."""
        return ()


class Stream(Iterator[Any]):
    """One source or stage, with the processors that follow it. Starts on the first pull.

    `begin` starts the `first`. Each of `binders` is a processor, and what gives its function.
    """

    def __init__(
        self,
        scope: Scope,
        first: Node,
        begin: Callable[[], Iterator[Any]],
        binders: list[tuple[Node, Callable[[], Function]]],
        upstream: "Stream | None",
    ) -> None:
        self.position: int | None = None  # of the latest item
        self.error: BaseException | None = None  # what it raised, which its consumer may catch
        self.counted_by: Stream | None = None  # the stream whose position is in that error's note
        # Set by a thread that takes this stream over: only that thread may close it.
        self.closed_by: Action | None = None
        # Set by a consumer that reads ahead: how many items after this one it is about to pull.
        self.spare: Callable[[], int] | None = None
        # Set by a stage that works ahead anyway: how far its own output may be pulled ahead.
        self.slack = 0
        # The end of the steps that its consumer has put after it, which close before it does.
        self.extension: Stream | None = None
        self.at_end: Action | None = None
        self._scope, self._first, self._begin, self._binders = scope, first, begin, binders
        self._upstream = upstream
        self._depth: int = 0 if upstream is None else upstream._depth + 1
        self._opened: Iterator[Any] | None = None
        self._items = _loop_over(len(binders))(self, scope)

    def __iter__(self) -> Iterator[Any]:
        return self._items

    def __next__(self) -> Any:
        return next(self._items)

    def lead(self) -> int:
        """How many items may be pulled before they are asked for, with no step the wiser."""
        return self._upstream.slack if self._upstream and not self._binders else 0

    def chain(self) -> list["Stream"]:
        """The streams from the source's down to this one."""
        streams = [self]
        while (upstream := streams[-1]._upstream) is not None:
            streams.append(upstream)
        return streams[::-1]

    def tap(self, function: Function, *, at_start: bool = False) -> None:
        """Before the first pull: pass each item through `function` too, first or last."""
        self._binders.insert(0 if at_start else len(self._binders), (self._first, lambda: function))
        self._items = _loop_over(len(self._binders))(self, self._scope)

    def is_untouched(self) -> bool:
        return getgeneratorstate(self._items) == GEN_CREATED

    def start_source(self) -> None:
        """Call the source's `read` now, and not at the first pull."""
        first = self.chain()[0]
        try:
            first._opened = first._begin()
        except Exception as error:
            if (blamed := first.blame(error, 0)) is error:
                raise
            raise blamed from error

    def start(self) -> tuple[list[Function], Iterator[tuple[int, Any]]]:
        """The loop's functions and numbered items."""
        functions, number = [], 0
        try:
            for number, (_, bind) in enumerate(self._binders, 1):  # noqa: B007 - for the handler
                functions.append(bind())
            number = 0
            if self._opened is None:
                self._opened = self._begin()
        except Exception as error:  # blamed here, or a StopIteration would lose its name
            if (blamed := self.blame(error, number)) is error:
                raise
            raise blamed from error
        if self.spare is not None and isinstance(self._opened, Anticipating):
            self._opened.spare = self.spare
        return functions, enumerate(self._opened)

    def refuse(self, coroutine: Any, number: int) -> None:
        refuse_coroutine(coroutine, self._binders[number - 1][0].label)

    def blame(self, error: Exception, number: int) -> BaseException:
        if number > 0:
            position = self.position
        elif self._upstream is not None:
            position = self._upstream.position
        else:
            position = 0 if self.position is None else self.position + 1
        node = self._binders[number - 1][0] if number else self._first
        if not is_blamed(error):
            self.counted_by = self if number or self._upstream is None else self._upstream
        self.error = blame(error, node.label, position)
        return self.error

    def explain(self, error: BaseException) -> BaseException:
        """`error`, unless it is the recursion error of a chain with too many stages."""
        return explain_depth(error, self._depth)

    def shut(self, *, taken_over: bool = False) -> None:
        """Close this iterator and all above it, downstream first.

        Not named `close`, so that a stage's `yield from items` leaves the order to the run.
        """
        stream: Stream | None = self
        while stream is not None:
            if (extension := stream.extension) is not None:
                stream.extension = None
                stream = extension
            elif stream.closed_by is not None and not (taken_over and stream is self):
                return self._scope.attempt(stream.closed_by)
            else:
                self._scope.attempt(stream._close_own)
                stream = stream._upstream
        return None

    def _close_own(self) -> None:
        if not self._items.gi_running:  # type: ignore[attr-defined]
            self._items.close()
        opened, self._opened = self._opened, None
        close_iterator(opened, self._scope.root._error)


def explain_depth(error: BaseException, stages: int) -> BaseException:
    limit = sys.getrecursionlimit() // _FRAMES_PER_STAGE
    if not isinstance(error, RecursionError) or stages <= limit:
        return error
    return ValueError(
        f"the chain has {stages:,} stages, and the limit is {limit:,} on one thread. "
        f"Join some into one function, or put Prefetch(1) after every {limit - 30:,}."
    )


def until_stopped(begin: Callable[[], Iterator[Any]], scope: Scope) -> Iterator[Any]:
    """A source's items until `scope` stops. One that it is fetching by then still comes."""
    if scope.halted:
        return
    items = begin()
    try:
        while not scope.halted:
            try:
                item = next(items)
            except (StopIteration, GeneratorExit):  # which the stop raises in `run.sleep`
                break
            yield item
        if isinstance(items, Anticipating):
            yield from items.taken()
    finally:
        close_iterator(items, scope.error)


def close_iterator(iterator: Iterable[Any] | None, error: BaseException | None) -> None:
    """Close `iterator`, telling a generator through `RunFailed` if the run failed."""
    if type(iterator) is Hosted:
        iterator = iterator.iterator
    if type(iterator) is GeneratorType:
        if iterator.gi_running:
            return  # on a thread that a user's stage started, which alone can close it
        if error is not None and iterator.gi_suspended:
            with suppress(GeneratorExit, StopIteration):
                iterator.throw(RunFailed(error))
    if (close := getattr(iterator, "close", None)) is not None:
        close()
