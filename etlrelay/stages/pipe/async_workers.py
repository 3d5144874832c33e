"""The workers of a `Pipe` whose op is async."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import aclosing
from functools import partial
from typing import Any

from etlrelay.core.aio import Background, post
from etlrelay.runtime.copies import snapshot
from etlrelay.runtime.remote import Raised
from etlrelay.runtime.retry import Policy
from etlrelay.stages.pipe.reports import Returned, Yielded
from etlrelay.stages.pipe.work import YIELD_BACKLOG, AfterYield, Work, Workers

_END = object()


def _timed(policy: Policy, call: Awaitable[Any]) -> Awaitable[Any]:
    return call if policy.timeout is None else _within_timeout(policy, call)


async def _within_timeout(policy: Policy, call: Awaitable[Any]) -> Any:
    try:
        async with asyncio.timeout(policy.timeout) as timer:
            return await call
    except TimeoutError as error:
        if timer.expired():
            raise policy.too_slow() from error.__cause__  # which shows where it was waiting
        raise


class AsyncWorkers(Workers):
    def __init__(self, work: Work, op: Callable[[Any], Any], *, yields: bool) -> None:
        self._work, self._op, self._yields = work, op, yields
        self._queue: deque[tuple[int, Any]] = deque()
        self._tasks: dict[asyncio.Task[None], int] = {}  # each with its item's position
        self._interrupted: set[asyncio.Task[None]] = set()
        self._hiring = False
        self._active = 0
        self._background = Background.of(work.run, self._supervise)

    async def _supervise(self) -> None:
        try:
            await asyncio.Event().wait()
        finally:
            self._work.cutoff = -1
            self._interrupt()
            if self._tasks:
                await asyncio.wait(self._tasks)

    def submit(self, entry: tuple[int, Any]) -> None:
        self._queue.append(entry)
        if not self._hiring:  # waking the loop is the costly part, so one wake-up serves many
            self._hiring = True
            post(self._background.loop, self._hire)

    def _hire(self) -> None:
        self._hiring = False
        if self._queue and self._active < self._work.concurrency and self._work.cutoff >= 0:
            self._active += 1
            task = asyncio.create_task(self._serve())
            self._tasks[task] = -1
            task.add_done_callback(self._tasks.pop)

    def _interrupt(self) -> None:
        for task, position in self._tasks.items():
            if position > self._work.cutoff and task not in self._interrupted:
                self._interrupted.add(task)
                task.cancel()

    async def _serve(self) -> None:
        task, loop = asyncio.current_task(), asyncio.get_running_loop()
        assert task is not None
        while self._queue and self._queue[0][0] < self._work.cutoff:
            position, item = self._queue.popleft()
            self._tasks[task] = position
            if not self._hiring:  # takes effect only once this task really waits
                self._hiring = True
                loop.call_soon(self._hire)
            await self._handle(position, item)
        self._active -= 1

    async def _handle(self, position: int, item: Any) -> None:
        work, policy = self._work, self._work.policy
        original, attempt = work.original(item), 1
        try:
            while True:
                while policy.rate and (delay := policy.rate.delay()):
                    await asyncio.sleep(delay)
                try:
                    call = self._op(item)
                    call = self._relay(position, call) if self._yields else _timed(policy, call)
                    return work.reports.put(Returned(position, await call))
                except Exception as error:
                    if (pause := work.pause_after(position, attempt, error)) is None:
                        raise
                await asyncio.sleep(pause)
                item, attempt = snapshot(original), attempt + 1
        except BaseException as error:
            work.give_up(position, original, error)
            self._interrupt()

    async def _relay(self, position: int, values: Any) -> None:
        room, has_yielded = asyncio.Semaphore(YIELD_BACKLOG), False
        resume = partial(post, self._background.loop, room.release)
        try:
            async with aclosing(values):
                while (value := await _timed(self._work.policy, anext(values, _END))) is not _END:
                    has_yielded = True
                    self._work.reports.put(Yielded(position, value, resume))
                    await room.acquire()
        except Exception as error:
            if has_yielded:
                raise AfterYield(error) from None
            raise

    def close(self) -> None:
        self._background.close()


class Awaiter:
    """Awaits, on the run's loop, the coroutines that a plain function returns on a thread."""

    def __init__(self, work: Work) -> None:
        self._work = work
        self._tasks: set[asyncio.Task[Any]] = set()
        self._background = Background.of(work.run, self._supervise)
        self.close = self._background.close

    async def _supervise(self) -> None:
        try:
            await asyncio.Event().wait()
        finally:
            self._work.cutoff = -1
            for task in self._tasks:
                task.cancel()
            if self._tasks:
                await asyncio.wait(self._tasks)

    def result(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        future = asyncio.run_coroutine_threadsafe(self._await(coroutine), self._background.loop)
        if isinstance(result := future.result(), Raised):
            raise result.error
        return result

    async def _await(self, coroutine: Coroutine[Any, Any, Any]) -> Any:
        task = asyncio.current_task()
        assert task is not None
        if self._work.cutoff < 0:
            coroutine.close()
            return Raised(self._work.run.interruption())
        self._tasks.add(task)
        try:
            return await _timed(self._work.policy, coroutine)
        except BaseException as error:  # as a value, because futures replace some with their own
            return Raised(error)
        finally:
            self._tasks.remove(task)
