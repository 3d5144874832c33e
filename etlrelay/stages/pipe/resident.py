"""Processors that a worker in another process binds once, and keeps for the run."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import suppress
from functools import cache, partial
from typing import Any

from etlrelay.core.operator import BaseProcessor
from etlrelay.core.run import Run
from etlrelay.runtime.remote import Delegate, capacity
from etlrelay.stages.pipe.setup import WithSetup

# No job can be addressed to one worker, so one that misses the end of a run drops the oldest.
_KEPT_IN_A_WORKER = 8
# How long a run waits for workers to leave their `setup`. One may be stuck, or may have ended.
_LEAVING_SECONDS = 5
_TURN_SECONDS = 0.01

_bound: dict[bytes, tuple[Run, Callable[[Any], Any]]] = {}
_binding = threading.RLock()


class _Unknown:
    """The reply of a worker that has not been sent the processor yet."""


class Resident:
    """The run's handle on `processor` in the workers."""

    def __init__(self, processor: BaseProcessor[Any, Any]) -> None:
        self._processor, self._key = processor, os.urandom(16)
        self._workers: set[int] = set()

    @staticmethod
    def of(run: Run, processor: BaseProcessor[Any, Any], executor: Executor) -> "Resident":
        def create() -> Resident:
            resident = Resident(processor)
            run.cleanup(partial(resident._leave, run, executor))
            return resident

        parts = tuple(id(node.part) for node in processor.__plan__())
        return run.resource((Resident, parts, id(executor)), create)

    def call(self, delegate: Delegate, item: Any) -> Any:
        worker, result = delegate.call(_process, self._key, None, item)
        if result is _Unknown:
            worker, result = delegate.call(_process, self._key, self._processor, item)
        self._workers.add(worker)
        return result

    def _leave(self, run: Run, executor: Executor) -> None:
        def ask() -> set[Future[int]]:
            with suppress(RuntimeError):  # an executor that is broken or shut down holds nothing
                return {executor.submit(_release, self._key) for _ in range(capacity(executor, 1))}
            return set()

        asked = ask()
        if run.error is not None or not isinstance(self._processor, WithSetup):
            return
        # Leaving a context manager may flush what the op wrote, so its error is the run's.
        deadline = time.monotonic() + _LEAVING_SECONDS
        while asked and self._workers and (seconds := deadline - time.monotonic()) > 0:
            done, asked = wait(asked, seconds, FIRST_COMPLETED)
            self._workers -= {each.result() for each in done}
            if self._workers and not asked:
                asked = ask()


def _release(key: bytes) -> int:
    if key not in _bound:
        time.sleep(_TURN_SECONDS)  # so that another worker gets the next of these jobs
    _drop(key)
    return os.getpid()


def _process(key: bytes, processor: BaseProcessor[Any, Any] | None, item: Any) -> tuple[int, Any]:
    with _binding:
        if key not in _bound:
            if processor is None:
                return os.getpid(), _Unknown
            _bind(key, processor)
        _, function = _bound[key] = _bound.pop(key)  # the latest used stands last
    return os.getpid(), function(item)


def _bind(key: bytes, processor: BaseProcessor[Any, Any]) -> None:
    _drop_all_at_exit(os.getpid())
    if len(_bound) >= _KEPT_IN_A_WORKER:
        _drop(next(iter(_bound)))
    run = Run()
    try:
        _bound[key] = run, run.bind(processor)
    except BaseException as error:
        run.__exit__(None, error, None)
        raise


def _drop(*keys: bytes) -> None:
    with _binding:
        for run, _ in [_bound.pop(key) for key in keys if key in _bound]:
            with run:
                run.discard()  # a worker never learns whether the run committed


@cache
def _drop_all_at_exit(_pid: int) -> None:
    from multiprocessing.util import Finalize  # a forked worker runs no `atexit` function

    Finalize(None, lambda: _drop(*_bound), exitpriority=0)
