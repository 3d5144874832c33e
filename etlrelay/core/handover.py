"""Handing a run's items to async code: `async for` over a source, and an async sink."""

import asyncio
import threading
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

from etlrelay.core.aio import Background, RunThread, event_loop, post
from etlrelay.core.scope import Scope
from etlrelay.core.stream import Stream

_END: Any = object()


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
            scope.stopped.wait()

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
