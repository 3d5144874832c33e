"""The bridge to asyncio. Steps stay synchronous; only the edges of a run touch a loop."""

import asyncio
import threading
from collections import deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Generator,
    Iterator,
)
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from etlrelay.core import clock
from etlrelay.core.scope import GRACE_SECONDS, Scope
from etlrelay.core.stream import Anticipating, Stream
from etlrelay.core.worker import spawn

T = TypeVar("T")

_END: Any = object()
# Cancelled coroutines get longer than blocked calls do, because they are known to be ending.
_UNWIND_SECONDS = 2.0


def post(loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *args: Any) -> None:
    """Call back on `loop` from any thread. A closed loop has nobody left to tell."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(callback, *args)


def event_loop(scope: Scope) -> asyncio.AbstractEventLoop:
    """The caller's loop in an async run; otherwise one that lives for this run."""

    def start() -> asyncio.AbstractEventLoop:
        runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        loop, done = runner.get_loop(), asyncio.Event()

        threads: SimpleQueue[threading.Thread] = SimpleQueue()

        def serve() -> None:
            threads.put(threading.current_thread())
            with runner:
                runner.run(done.wait())

        def finish() -> None:
            post(loop, done.set)
            with suppress(Empty):
                threads.get(timeout=GRACE_SECONDS).join(GRACE_SECONDS)

        scope.cleanup(finish, last=True)  # before the thread starts, which Ctrl-C may interrupt
        spawn("loop", serve)
        return loop

    return scope.root.resource(event_loop, start)


def awaited(coroutine: Coroutine[Any, Any, T], scope: Scope) -> T | None:
    """Wait for `coroutine` on the run's loop. On that loop's own thread, it can only be started."""
    loop = event_loop(scope)
    outcome: list[tuple[Any, BaseException | None]] = []

    async def keep() -> None:  # as a value, because futures replace some errors with their own
        try:
            outcome.append((await coroutine, None))
        except Exception as error:
            outcome.append((None, error))

    future = asyncio.run_coroutine_threadsafe(keep(), loop)
    if asyncio._get_running_loop() is loop:
        return None
    future.result()
    [(value, error)] = outcome
    if error is not None:
        raise error
    return value  # type: ignore[no-any-return]


class Background:
    """A coroutine on the run's loop, cancelled when the run stops."""

    def __init__(self, scope: Scope, work: Callable[[], Awaitable[object]]) -> None:
        self.loop = event_loop(scope)
        self._ended = threading.Event()
        self._cancelled = False
        self._error: BaseException | None = None
        self.loop.call_soon_threadsafe(self._start, work)
        scope.on_stop(self.cancel)

    @classmethod
    def of(cls, run: Any, work: Callable[[], Awaitable[object]]) -> "Background":
        return cls(run._stop, work)

    def _start(self, work: Callable[[], Awaitable[object]]) -> None:
        self._task = asyncio.ensure_future(work())
        self._task.add_done_callback(self._done)

    def _done(self, task: "asyncio.Future[object]") -> None:
        self._error = None if task.cancelled() else task.exception()
        self._ended.set()

    def cancel(self) -> None:
        if not self._cancelled:  # a second cancellation would interrupt the clean-up
            self._cancelled = True
            post(self.loop, lambda: self._task.cancel())

    def wait(self) -> None:
        self._ended.wait()

    def close(self) -> None:
        self.cancel()
        if not self.loop.is_closed():
            self._ended.wait(_UNWIND_SECONDS)
        if self._error is not None:
            raise self._error


def iterate(iterator: AsyncIterator[T], scope: Scope) -> Iterator[T]:
    """Pull an async iterator on demand, in one task, as its timeouts and contexts expect."""
    return _Pumped(iterator, scope)


class _Pumped(Anticipating):
    def __init__(self, iterator: AsyncIterator[Any], scope: Scope) -> None:
        self._iterator, self._scope = iterator, scope
        self._replies: SimpleQueue[tuple[Any, Exception | None]] = SimpleQueue()
        self._allowed = 0  # how many items may have been pulled
        self._allowed_more = asyncio.Event()
        self._items = self._receive()
        self.close = self._items.close

    def __next__(self) -> Any:
        return next(self._items)

    def taken(self) -> Iterator[Any]:
        self.close()
        while not self._replies.empty():
            if (item := self._replies.get()[0]) is not _END:
                yield item

    async def _pump(self) -> None:
        pulled = 0
        try:
            async for item in self._iterator:
                self._replies.put((item, None))
                pulled += 1
                while pulled >= self._allowed:
                    self._allowed_more.clear()
                    await self._allowed_more.wait()
            self._replies.put((_END, None))
        except Exception as error:
            if self._scope.halted:
                raise
            self._replies.put((_END, error))
        finally:
            self._replies.put((_END, RuntimeError("the async source was cancelled")))
            if (close := getattr(self._iterator, "aclose", None)) is not None:
                await close()

    def _receive(self) -> Generator[Any, None, None]:
        scope, taken = self._scope, 0
        background = Background(scope, self._pump)
        scope.on_stop(lambda: self._replies.put((_END, None)))
        try:
            while True:
                if taken == self._allowed:  # waking the loop is costly, so once serves many
                    self._allowed += 1 + self.spare()
                    post(background.loop, self._allowed_more.set)
                item, error = self._replies.get()
                if item is _END:
                    scope.check()
                    if error is not None:
                        raise error
                    return
                taken += 1
                yield item
        finally:
            background.close()


class RunThread:
    """A whole run on a thread of its own, with the caller's loop as the run's loop."""

    def __init__(self, scope: Scope, work: Callable[[], object]) -> None:
        loop = asyncio.get_running_loop()
        self.scope = scope
        self.scope.resource(event_loop, lambda: loop)
        self.done: asyncio.Future[None] = loop.create_future()

        def body() -> None:
            with suppress(BaseException), self.scope:  # the run keeps the error
                work()
            post(loop, self.done.set_result, None)

        self._thread = spawn("run", body)

    async def result(self) -> None:
        try:
            await asyncio.wait([self.done])
        except asyncio.CancelledError as error:
            self.scope.fail(error)
            await self.settle()
            raise
        self._thread.join()
        if self.scope.error is not None:
            raise self.scope.error

    async def settle(self) -> None:
        """Wait for a stopped run's clean-up, but not for a user's call that is blocked."""
        await asyncio.wait([self.done], timeout=GRACE_SECONDS)
        if self.scope.closing:
            await asyncio.wait([self.done])
            self._thread.join()


class Handover(AsyncIterator[Any]):
    """The items that a thread pulls for the tasks on `loop`, as they ask for them."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._ready: deque[Any] = deque()
        self._arrived = asyncio.Event()
        self._nudges: SimpleQueue[None] = SimpleQueue()
        # Counts, and not requests, so that a wait which is cancelled neither loses nor adds one.
        self._sent = self._taken = self._wanted = 0
        self._is_over = self._is_stopped = False
        self._error: BaseException | None = None
        self.has_raised = False

    async def __anext__(self) -> Any:
        while not self._ready:
            if self._is_over:
                if self._error is None:
                    raise StopAsyncIteration
                self.has_raised = True
                raise self._error
            self._arrived.clear()
            self._wanted = self._taken + 1
            if self._nudges.empty():
                self._nudges.put(None)
            if not self._ready:
                await self._arrived.wait()
        self._taken += 1
        return self._ready.popleft()

    def serve(self, stream: Stream, *, ahead: bool = False) -> None:
        """On the thread: pull `stream` until it ends or `stop` is called."""
        items, lead = iter(stream), 0
        while self.await_demand():
            # A crossing between threads costs more than most items do, so it takes all it may.
            while self._sent < self._wanted + lead and not self._is_stopped:
                try:
                    item = next(items, _END)
                except Exception:
                    if self.await_demand():
                        raise
                    return  # nobody got as far as the error
                if item is _END:
                    return
                self._ready.append(item)
                self._sent += 1
                if self._sent == self._wanted:
                    post(self._loop, self._arrived.set)
                lead = stream.lead() if ahead else 0

    def await_demand(self) -> bool:
        """On the thread: wait until a task wants an item that was not sent. False once stopped."""
        while self._sent >= self._wanted and not self._is_stopped:
            self._nudges.get()
        return not self._is_stopped

    def stop(self) -> None:
        self._is_stopped = True
        self._nudges.put(None)

    def finish(self, error: BaseException | None = None) -> None:
        """On the loop: no more items will come."""
        self._is_over, self._error = True, error
        self._arrived.set()


def write_on_loop(function: Callable[[Handover], Awaitable[object]], stream: Stream) -> None:
    """Give `stream` to an async sink on the run's loop, and wait for that to return."""
    handover = Handover(event_loop(stream._scope))
    returned = threading.Event()

    async def write() -> None:
        try:
            await function(handover)
            returned.set()
        finally:
            handover.stop()

    background = Background(stream._scope, write)
    try:
        stream._scope.on_stop(handover.stop)
        failure = None
        try:
            handover.serve(stream)
        except Exception as error:
            failure = error  # raised in the sink's loop, as it is in a blocking sink's
        stream._scope.check()
        post(background.loop, handover.finish, failure)
        background.wait()
        stream._scope.check()
    finally:
        background.close()
    if not returned.is_set():
        raise RuntimeError("the async sink was cancelled")


class AsyncItems:
    """The `items` of a run on another thread."""

    def __init__(self, scope: Scope, open_stream: Callable[[], Stream]) -> None:
        loop = asyncio.get_running_loop()
        self.items = items = Handover(loop)

        def serve() -> None:
            scope.on_stop(items.stop)
            stream = open_stream()
            with suppress(GeneratorExit):  # stopped in mid-pull; the run knows why
                try:
                    items.serve(stream, ahead=True)
                except RecursionError as error:
                    raise stream.explain(error) from None
                if items.await_demand():
                    post(loop, items.finish)
            scope.await_stop()

        self._thread = RunThread(scope, serve)
        self._thread.done.add_done_callback(lambda _: items.finish(scope.error))

    async def end(self, error: BaseException | None) -> None:
        scope = self._thread.scope
        if error is None:
            scope.stop()
        else:
            scope.fail(error)
        await self._thread.settle()
        if not scope.closing:  # blocked in a user's call, and must not commit when that returns
            scope.fail(GeneratorExit())
        elif error is None and (scope.error is None or not self.items.has_raised):
            await self._thread.result()


class TaskReader:
    """Pulls `items` in one task, at most `window` ahead, so that a wait for one can time out.

    `end` is told how many there were, and the error that ended them.
    """

    def __init__(
        self,
        items: AsyncIterator[Any],
        window: int,
        deliver: Callable[[tuple[int, Any]], object],
        end: Callable[[int, Exception | None], object],
    ) -> None:
        self._room = asyncio.Semaphore(window - 1)
        self.make_room = self._room.release
        self._task = asyncio.create_task(self._read(items, deliver, end))

    async def _read(self, items: Any, deliver: Any, end: Any) -> None:
        total = 0
        try:
            async for item in items:
                deliver((total, item))
                total += 1
                await self._room.acquire()
        except Exception as error:
            end(total, error)
        except asyncio.CancelledError:
            end(total, RuntimeError("the async source was cancelled"))
            raise
        else:
            end(total, None)

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])


async def with_ticks(
    items: AsyncIterator[Any], due: Callable[[], float | None], tick: object
) -> AsyncGenerator[Any, None]:
    """`items`, with `tick` among them whenever `clock.monotonic()` reaches what `due` gives."""
    arrivals: asyncio.Queue[tuple[Any, Any]] = asyncio.Queue()
    put = arrivals.put_nowait
    reader = TaskReader(items, 1, put, lambda _, error: put((_END, error)))
    is_virtual, owes_room = clock.virtual() is not None, False
    arrived: list[tuple[Any, Any]] = []
    try:
        while True:
            arrival: tuple[Any, Any] = None, tick
            for left in (None,) if (at := due()) is None else clock.waits_until(at):
                if owes_room:  # upstream moves virtual time, so it works only during this wait
                    owes_room = False
                    reader.make_room()
                with suppress(TimeoutError):
                    async with asyncio.timeout(left):
                        arrived = arrived or [await arrivals.get()]
                if arrived and not (is_virtual and at is not None and clock.monotonic() >= at):
                    arrival, owes_room = arrived.pop(), is_virtual
                    if not is_virtual:
                        reader.make_room()
                    break
            position, item = arrival
            if position is not _END:
                yield item
            elif item is None:
                return
            else:
                raise item
    finally:
        await reader.close()
