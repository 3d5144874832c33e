"""Calls through a user's executor, whose far side may be another process."""

import pickle
import sys
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context, copy_context
from queue import Empty, SimpleQueue
from typing import Any

from toolz import valfilter

from etlrelay.core.run import Run
from etlrelay.core.stream import close_iterator
from etlrelay.runtime.retry import Fatal, Policy
from etlrelay.runtime.threads import DaemonPool, Slots

_END = object()


class RemoteTraceback(Exception):
    """Where an exception was raised in another process."""


def _dumps(value: Any) -> bytes:
    # Dask sends with cloudpickle, which can also send classes defined in a notebook.
    return bytes(sys.modules.get("cloudpickle", pickle).dumps(value))


def _travels(value: Any) -> bool:
    try:
        pickle.loads(_dumps(value))
    except Exception:
        return False
    return True


def _rebuild(kind: type[BaseException], args: tuple[Any, ...], state: dict[str, Any]) -> Any:
    error = kind.__new__(kind)
    BaseException.__setattr__(error, "args", args)
    vars(error).update(state)
    return error


class _WithoutInit:
    """Pickles an exception whose `__init__` does not take its own `args`."""

    def __init__(self, error: BaseException) -> None:
        self.error = error

    def __reduce__(self) -> tuple[Any, ...]:
        args = tuple(arg if _travels(arg) else repr(arg) for arg in self.error.args)
        return _rebuild, (type(self.error), args, valfilter(_travels, vars(self.error)))


class Raised:
    """An exception as a return value: the same object in this process, its like in another."""

    def __init__(self, error: BaseException) -> None:
        self.error = error

    def __reduce__(self) -> tuple[Any, ...]:
        error, payload = self.error, b""
        for candidate in (_WithoutInit(error), error):  # the later, if faithful, is the better
            with suppress(Exception):
                copy = pickle.loads(pickled := _dumps(candidate))
                if type(copy) is type(error) and str(copy) == str(error):
                    payload = pickled
        message = f"a worker raised {type(error).__qualname__}, which cannot be pickled: {error}"
        return _arrive, (payload, message, "".join(traceback.format_exception(error)))


def _arrive(payload: bytes, fallback: str, where: str) -> Raised:
    try:
        error = pickle.loads(payload)
    except Exception:  # raising here would break the executor
        error = RuntimeError(fallback)
    BaseException.__setattr__(error, "__cause__", RemoteTraceback("\n" + where))
    return Raised(error)


def guarded(function: Callable[..., Any], *args: Any) -> Any:
    try:
        return function(*args)
    except (Exception, Fatal) as error:
        return Raised(error)


def capacity(executor: Executor | None, otherwise: int) -> int:
    """How many jobs `executor` runs at once, where it tells. More would wait in its queue."""
    if callable(threads := getattr(getattr(executor, "_client", None), "nthreads", None)):
        return int(sum(threads().values())) or otherwise  # Dask's
    return int(getattr(executor, "_max_workers", otherwise))


def _exhaust(function: Callable[[Any], Iterator[Any]], item: Any) -> list[Any]:
    return list(function(item))


def is_remote(executor: Executor | None) -> bool:
    return not isinstance(executor, ThreadPoolExecutor | DaemonPool | None)


def _announced(started: Callable[[None], object], function: Callable[..., Any], *args: Any) -> Any:
    started(None)
    return function(*args)


class Delegate:
    """Makes one thread's blocking calls through an executor, which it never shuts down."""

    latest: Future[Any]

    def __init__(self, executor: Executor, run: Run, policy: Policy, slots: Slots) -> None:
        self._executor, self._run, self._policy, self._slots = executor, run, policy, slots
        self._in_process = not is_remote(executor)
        self._needs_warming = not self._in_process and policy.timeout is not None
        self._signals: SimpleQueue[object] = SimpleQueue()
        run.on_stop(lambda: self._signals.put(None))

    def call(
        self,
        function: Callable[..., Any],
        *args: Any,
        context: Context | None = None,
        is_timed: bool = True,
    ) -> Any:
        job = (guarded, function, *args)
        if self._in_process:
            job = ((context or copy_context()).run, *job)
        try:
            if self._needs_warming:  # starting a process is no part of the call's time
                self._await((callable, function), None)
                self._needs_warming = False
            result = self._await(job, self._policy.timeout if is_timed else None)
        except Exception as error:
            raise Fatal(error) from None
        if isinstance(result, Raised):
            raise result.error
        return result

    def iterate(self, function: Callable[[Any], Iterator[Any]], item: Any) -> Iterator[Any]:
        if not self._in_process:
            yield from self.call(_exhaust, function, item)
            return
        # One job per value, so that a slow consumer never ties up a shared pool's thread.
        generator, context = function(item), copy_context()
        try:
            while (value := self.call(next, generator, _END, context=context)) is not _END:
                yield value
        finally:
            if not getattr(generator, "gi_running", False):
                context.run(close_iterator, generator, self._run.error)

    def _await(self, job: tuple[Any, ...], timeout: float | None) -> Any:
        signals = self._signals = SimpleQueue()  # a new one, which no earlier job can disturb
        self._run.check()
        awaits_start = self._in_process and timeout is not None
        if awaits_start:
            job = (_announced, signals.put, *job)
        future = self.latest = self._executor.submit(*job)
        future.add_done_callback(signals.put)
        if awaits_start:  # the wait for a busy pool is no part of the call's time
            signals.get()
        if not future.done() and not self._run.is_stopped:
            try:
                signals.get(timeout=timeout)
            except Empty:
                self._slots.keep_for(future)
                return Raised(self._policy.too_slow())
        if self._run.is_stopped:
            future.cancel()
            raise self._run.interruption()
        return future.result()
