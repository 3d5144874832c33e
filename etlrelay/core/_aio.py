"""The bridge to asyncio. Steps stay synchronous; only the edges of a run touch a loop."""

import asyncio
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, TypeVar

from etlrelay.core._scope import GRACE_SECONDS, Scope, spawn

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

        def serve() -> None:
            with runner:
                runner.run(done.wait())

        def finish() -> None:
            post(loop, done.set)
            thread.join(GRACE_SECONDS)

        thread = spawn("loop", serve)
        scope.cleanup(finish, last=True)
        return loop

    return scope.root.resource(event_loop, start)


class Background:
    """A coroutine on the run's loop, cancelled when the run stops."""

    def __init__(self, scope: Scope, work: Callable[[], Awaitable[object]]) -> None:
        self.loop = event_loop(scope)
        self._ended = threading.Event()
        self._cancelled = False
        self._error: BaseException | None = None
        self.loop.call_soon_threadsafe(self._start, work)
        scope.on_stop(self.cancel)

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

    def close(self) -> None:
        self.cancel()
        if not self.loop.is_closed():
            self._ended.wait(_UNWIND_SECONDS)
        if self._error is not None:
            raise self._error


def iterate(iterator: AsyncIterator[T], scope: Scope) -> Iterator[T]:
    """Pull an async iterator on demand, in one task, as its timeouts and contexts expect."""
    replies: SimpleQueue[tuple[T, Exception | None]] = SimpleQueue()
    wanted = asyncio.Semaphore(0)

    async def pump() -> None:
        try:
            async for item in iterator:
                replies.put((item, None))
                await wanted.acquire()
            replies.put((_END, None))
        except Exception as error:
            if scope.halted:
                raise
            replies.put((_END, error))
        finally:
            replies.put((_END, RuntimeError("the async source was cancelled")))
            if (close := getattr(iterator, "aclose", None)) is not None:
                await close()

    background = Background(scope, pump)
    scope.on_stop(lambda: replies.put((_END, None)))
    try:
        while True:
            item, error = replies.get()
            scope.check()
            if error is not None:
                raise error
            if item is _END:
                return
            yield item
            post(background.loop, wanted.release)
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


class AsyncItems(AsyncIterator[Any]):
    """The items of a run on another thread, pulled one at a time."""

    def __init__(self, scope: Scope, open_stream: Callable[[], Iterator[Any]]) -> None:
        loop = asyncio.get_running_loop()
        self._requests: SimpleQueue[bool] = SimpleQueue()
        self._replies: asyncio.Queue[Any] = asyncio.Queue()
        self._asked = False  # stays set if a wait is cancelled, so that no item is lost
        self._exhausted = self._raised = False
        self._turn = asyncio.Lock()  # several tasks may share the items

        def serve() -> None:
            scope.on_stop(lambda: self._requests.put(False))
            items = open_stream()
            with suppress(GeneratorExit):  # stopped in mid-pull; the run knows why
                while self._requests.get():
                    post(loop, self._replies.put_nowait, next(items, _END))

        self._thread = RunThread(scope, serve)
        self._thread.done.add_done_callback(lambda _: self._replies.put_nowait(_END))

    async def __anext__(self) -> Any:
        async with self._turn:
            if not self._exhausted:
                if not self._asked:
                    self._asked = True
                    self._requests.put(True)
                item = await self._replies.get()
                self._asked = False
                if item is not _END:
                    return item
                self._exhausted = True
        if self._thread.scope.error is not None:
            self._raised = True
            raise self._thread.scope.error
        raise StopAsyncIteration

    async def end(self, error: BaseException | None) -> None:
        scope = self._thread.scope
        if error is None:
            scope.stop()
        else:
            scope.fail(error)
        await self._thread.settle()
        if not scope.closing:  # blocked in a user's call, and must not commit when that returns
            scope.fail(GeneratorExit())
        elif error is None and (scope.error is None or not self._raised):
            await self._thread.result()
