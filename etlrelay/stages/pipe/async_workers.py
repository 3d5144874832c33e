"""The workers of a `Pipe` whose op is async."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack, aclosing
from functools import partial
from types import CoroutineType
from typing import Any

from etlrelay.core import clock
from etlrelay.core.aio import Background, post
from etlrelay.core.run import Run
from etlrelay.runtime.copies import snapshot
from etlrelay.runtime.remote import Raised
from etlrelay.runtime.retry import Fatal, Policy
from etlrelay.stages.pipe.reports import Returned, Yielded
from etlrelay.stages.pipe.setup import outcome_of
from etlrelay.stages.pipe.work import YIELD_BACKLOG, AfterYield, Entry, Work, Workers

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


class SetUps:
    """What `setup` gives, once for each call that is under way at one time.

    Each is held by a task of its own, since a context manager may have to be left by the task
    that entered it.
    """

    def __init__(self, setup: Callable[[], Any], run: Run) -> None:
        self._setup, self._run = setup, run
        self.free: list[Any] = []
        self._holders: dict[asyncio.Task[None], asyncio.Future[Any]] = {}
        self._is_over = asyncio.Event()

    async def take(self) -> Any:
        if self.free:
            return self.free.pop()
        made = asyncio.get_running_loop().create_future()
        self._holders[asyncio.create_task(self._hold(made))] = made
        if isinstance(value := await asyncio.shield(made), Raised):
            raise Fatal(value.error)
        return value

    async def _hold(self, made: asyncio.Future[Any]) -> None:
        stack = AsyncExitStack()
        try:
            value = self._setup()
            if isinstance(value, Awaitable) and not isinstance(value, AbstractAsyncContextManager):
                value = await value
            if isinstance(value, AbstractAsyncContextManager):
                value = await stack.enter_async_context(value)
            elif isinstance(value, AbstractContextManager):
                value = stack.enter_context(value)
        except Exception as error:
            value = Raised(error)
        made.set_result(value)
        try:
            await self._is_over.wait()
        finally:
            await stack.__aexit__(*outcome_of(self._run))

    async def close(self) -> None:
        self._is_over.set()
        for task, made in self._holders.items():
            if not made.done():
                task.cancel()
        for outcome in await asyncio.gather(*self._holders, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome


class Tasks:
    """Calls an async op on `loop`, in as many tasks as there is work for."""

    loop: asyncio.AbstractEventLoop

    def __init__(
        self, work: Work, op: Callable[..., Any], set_ups: SetUps | None, *, yields: bool
    ) -> None:
        self._work, self._op, self._set_ups, self._yields = work, op, set_ups, yields
        self._queue: deque[Entry] = deque()
        self._tasks: dict[asyncio.Task[None], int] = {}  # each with its item's position
        self._interrupted: set[asyncio.Task[None]] = set()
        self._hiring = False
        self._active = 0

    async def wind_up(self) -> None:
        self._work.cutoff = -1
        self._interrupt()
        if self._tasks:
            await asyncio.wait(self._tasks)

    def submit(self, entry: Entry) -> None:
        self._queue.append(entry)
        if not self._hiring:  # waking the loop is the costly part, so one wake-up serves many
            self._hiring = True
            self._soon(self._hire)

    def _soon(self, action: Callable[[], object]) -> None:
        self.loop.call_soon(action)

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
        task, loop, work = asyncio.current_task(), self.loop, self._work
        assert task is not None
        while self._queue and self._queue[0][0] < work.cutoff:
            position, item = self._queue.popleft()
            self._tasks[task] = position
            if not self._hiring:  # takes effect only once this task really waits
                self._hiring = True
                loop.call_soon(self._hire)
            original = work.original(item)
            try:
                work.reports.put(Returned(position, await self.result(position, item, original)))
            except BaseException as error:
                work.give_up(position, original, error)
                self._interrupt()
        self._active -= 1

    async def result(self, position: int, item: Any, original: Any) -> Any:
        """What the op gives for `item`, under all the rules."""
        work, policy, attempt = self._work, self._work.policy, 1
        more = () if self._set_ups is None else (await self._set_ups.take(),)
        try:
            while True:
                while policy.rate and (delay := policy.rate.delay()):
                    await asyncio.sleep(clock.really(delay))
                try:
                    call = self._op(item, *more)
                    return await (
                        self._relay(position, call) if self._yields else _timed(policy, call)
                    )
                except Exception as error:
                    if (pause := work.pause_after(position, attempt, error)) is None:
                        raise
                await asyncio.sleep(clock.really(pause))
                item, attempt = snapshot(original), attempt + 1
        except (Exception, AfterYield) as error:
            if work.fallback is None:
                raise
            substitute = work.substitute(position, original, error)
            return await substitute if type(substitute) is CoroutineType else substitute
        finally:
            if self._set_ups is not None:
                self._set_ups.free.extend(more)

    async def _relay(self, position: int, values: Any) -> None:
        room, has_yielded = asyncio.Semaphore(YIELD_BACKLOG), False
        resume = partial(self._soon, room.release)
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


class AsyncWorkers(Tasks, Workers):
    """Tasks on the run's loop, which other threads feed."""

    def __init__(
        self, work: Work, op: Callable[..., Any], set_ups: SetUps | None, *, yields: bool
    ) -> None:
        super().__init__(work, op, set_ups, yields=yields)
        self._background = Background.of(work.run, self._supervise)
        self.loop = self._background.loop

    async def _supervise(self) -> None:
        try:
            await asyncio.Event().wait()
        finally:
            await self.wind_up()

    def _soon(self, action: Callable[[], object]) -> None:
        post(self.loop, action)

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
