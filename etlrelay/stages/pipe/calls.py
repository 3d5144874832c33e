"""Blocking calls of an op, as its policy and its executor have them."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import nullcontext
from functools import partial
from itertools import count
from threading import Lock, Semaphore, get_ident
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from etlrelay.core.operator import BaseProcessor
from etlrelay.core.run import Run
from etlrelay.core.stream import close_iterator
from etlrelay.runtime.copies import snapshot
from etlrelay.runtime.remote import Delegate, is_remote
from etlrelay.runtime.threads import DaemonPool, Slots
from etlrelay.stages.pipe.reports import Yielded
from etlrelay.stages.pipe.resident import Resident
from etlrelay.stages.pipe.setup import WithSetup
from etlrelay.stages.pipe.work import YIELD_BACKLOG, AfterYield, Work

if TYPE_CHECKING:
    from etlrelay.stages.pipe.async_workers import Awaiter

_OVERDUE_POLL_SECONDS = 0.01

Function = Callable[[Any], Any]
# Takes the position of the item that it works for, and its argument.
Call = Callable[[int, Any], Any]


class Calls:
    """Turns functions into `Call`s that keep to the rules of `work`."""

    def __init__(self, work: Work, executor: Executor | None) -> None:
        self.work, self._executor = work, executor
        self.is_remote = is_remote(executor)
        self._is_direct = executor is None and work.policy.timeout is None
        self._slots = Slots(work.concurrency)
        self._delegates: dict[int, Delegate] = {}
        self._pools: list[DaemonPool] = []
        self._pool_numbers = count()  # by which the next segment gets the same threads
        self._rooms: set[Semaphore] = set()
        self._awaiter: Awaiter | None = None
        self._lock = Lock()
        self._warm_up: Callable[[], object] | None = None

    def of_function(self, function: Function) -> Call:
        return self._ruled(self._placed(function))

    def of_generator(self, function: Function) -> Call:
        """Reports each value as it comes."""

        def call(position: int, item: Any) -> None:
            values = function(item) if self._is_direct else self._delegate().iterate(function, item)
            self._relay(position, values)

        return partial(self._persist, call) if self.work.policy.has_rules else call

    def of_processor(self, run: Run, processor: BaseProcessor[Any, Any]) -> Call:
        if not self.is_remote:
            return self.of_function(run.bind(processor))
        assert self._executor is not None
        resident = Resident.of(run, processor, self._executor)
        return self._ruled(lambda item: resident.call(self._delegate(), item))

    def of_set_up(self, run: Run, op: WithSetup, *, yields: bool) -> Call:
        if self.is_remote:
            return self.of_processor(run, op)
        if not self._is_direct:
            self._warm_up = partial(op.value_in, run)
        return (
            self.of_generator(partial(op.values, run)) if yields else self.of_function(op.bind(run))
        )

    def new_pool(self) -> DaemonPool:
        work = self.work
        run = work.run.seen_with(place=(*work.run.place, -3, next(self._pool_numbers)))
        self._pools.append(pool := DaemonPool(run, work.policy.name, work.concurrency))
        if work.cutoff < 0:
            pool.close()
        return pool

    def _placed(self, function: Function) -> Function:
        return function if self._is_direct else lambda item: self._delegate().call(function, item)

    def _delegate(self) -> Delegate:
        """This thread's own, so that a timeout does not move a generator between threads."""
        if (thread := get_ident()) not in self._delegates:
            executor, work = self._executor or self.new_pool(), self.work
            self._delegates[thread] = Delegate(executor, work.run, work.policy, self._slots)
        return self._delegates[thread]

    def _ruled(self, function: Function) -> Call:
        def call(position: int, item: Any) -> Any:
            result = function(item)
            return self._awaited(result) if type(result) is CoroutineType else result

        return partial(self._persist, call) if self.work.policy.has_rules else call

    def _persist(self, call: Call, position: int, item: Any) -> Any:
        policy = self.work.policy
        original = snapshot(item) if policy.retry.retries else None
        for attempt in count(1):
            try:
                with self._slots if policy.timeout else nullcontext():
                    self.require_wanted(position)
                    if self._warm_up is not None:
                        self._delegate().call(self._warm_up, is_timed=False)
                    while policy.rate and (delay := policy.rate.delay()):
                        self._sleep(position, delay)
                    return call(position, item)
            except (Exception, AfterYield) as error:
                if (overdue := self.work.overdue) is not None and policy.timeout:
                    overdue[position] = self._delegate().latest
                if isinstance(error, AfterYield):
                    raise
                if (pause := self.work.pause_after(position, attempt, error)) is None:
                    raise
            self._sleep(position, pause)
            while overdue and position in overdue and not overdue[position].done():
                self.work.run.really_sleep(_OVERDUE_POLL_SECONDS)
                self.require_wanted(position)
            item = snapshot(original)
        return None

    def _sleep(self, position: int, seconds: float) -> None:
        self.work.run.sleep(seconds)
        self.require_wanted(position)

    def require_wanted(self, position: int) -> None:
        if position >= self.work.cutoff or self.work.run.is_stopped:
            raise self.work.run.interruption()

    def _relay(self, position: int, values: Iterator[Any]) -> None:
        work, room, has_yielded = self.work, Semaphore(YIELD_BACKLOG), False
        self._rooms.add(room)
        try:
            for value in values:
                has_yielded = True
                work.reports.put(Yielded(position, value, room.release))
                if position < work.cutoff:
                    room.acquire()
                self.require_wanted(position)
        except Exception as error:
            if has_yielded:
                raise AfterYield(error) from None
            raise
        finally:
            self._rooms.remove(room)
            close_iterator(values, work.run.error)

    def _awaited(self, coroutine: "CoroutineType[Any, Any, Any]") -> Any:
        from etlrelay.stages.pipe.async_workers import Awaiter

        with self._lock:
            if self.work.cutoff < 0:
                coroutine.close()
                raise self.work.run.interruption()
            self._awaiter = self._awaiter or Awaiter(self.work)
        return self._awaiter.result(coroutine)

    def stop(self) -> None:
        self._slots.let_all_in()
        for room in self._rooms.copy():
            room.release()

    def close(self) -> None:
        with self._lock:
            awaiter = self._awaiter
        if awaiter is not None:
            awaiter.close()
        for pool in self._pools:
            pool.close()
