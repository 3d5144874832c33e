"""The workers of a `Pipe` whose op is async."""

import asyncio
from collections import deque
from contextlib import aclosing
from functools import partial
from itertools import count
from typing import Any

from etlrelay.concurrency._side import snapshot
from etlrelay.concurrency._workers import RETURNED, YIELD_BACKLOG, YIELDED, Work, Workers
from etlrelay.core._aio import Background, post


class AsyncWorkers(Workers):
    def __init__(self, work: Work) -> None:
        self._work = work
        self._queue: deque[tuple[int, Any]] = deque()
        self._tasks: dict[asyncio.Task[None], int] = {}  # each with its item's position
        self._interrupted: set[asyncio.Task[None]] = set()
        self._hiring = False
        self._active = 0
        self._background = Background(work.scope, self._supervise)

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
        work = self._work
        original = work.original(item)
        yielded: list[bool] = []
        delay = 0.0
        for attempt in count():
            try:
                while delay or (work.rate and (delay := work.rate.delay())):
                    await asyncio.sleep(delay)
                    delay = 0
                call = work.op(item)
                result = await (self._relay(position, call, yielded) if work.yields else call)
                return work.reports.put((position, RETURNED, result, None))
            except BaseException as error:
                if position >= work.cutoff:
                    return None
                if yielded or (backoff := work.retry.backoff(error, attempt)) is None:
                    work.give_up(position, original, error)
                    return self._interrupt()
                delay, item = backoff, snapshot(original)
        return None

    async def _relay(self, position: int, values: Any, yielded: list[bool]) -> None:
        room = asyncio.Semaphore(YIELD_BACKLOG)
        release = partial(post, self._background.loop, room.release)
        async with aclosing(values):
            async for value in values:
                yielded[:] = [True]
                self._work.reports.put((position, YIELDED, value, release))
                await room.acquire()

    def close(self) -> None:
        self._background.close()
