"""Processors that a worker in another process binds once, and keeps for the run."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from functools import cache, partial
from typing import Any

from etlrelay.core.operator import BaseProcessor
from etlrelay.core.run import Run
from etlrelay.runtime.remote import Delegate, capacity

# No job can be addressed to one worker, so one that misses the end of a run drops the oldest.
_KEPT_IN_A_WORKER = 8

_bound: dict[bytes, tuple[Run, Callable[[Any], Any]]] = {}
_binding = threading.RLock()


class _Unknown:
    """The reply of a worker that has not been sent the processor yet."""


class Resident:
    """The run's handle on `processor` in the workers."""

    def __init__(self, processor: BaseProcessor[Any, Any]) -> None:
        self._processor, self._key = processor, os.urandom(16)

    @staticmethod
    def of(run: Run, processor: BaseProcessor[Any, Any], executor: Executor) -> "Resident":
        def create() -> Resident:
            resident = Resident(processor)
            run.cleanup(partial(resident._leave, executor))
            return resident

        parts = tuple(id(node.part) for node in processor.__plan__())
        return run.resource((Resident, parts, id(executor)), create)

    def call(self, delegate: Delegate, item: Any) -> Any:
        result = delegate.call(_process, self._key, None, item)
        if result is _Unknown:
            result = delegate.call(_process, self._key, self._processor, item)
        return result

    def _leave(self, executor: Executor) -> None:
        with suppress(RuntimeError):  # an executor that is broken or shut down holds nothing
            for _ in range(capacity(executor, 1)):
                executor.submit(_drop, self._key)


def _process(key: bytes, processor: BaseProcessor[Any, Any] | None, item: Any) -> Any:
    with _binding:
        if key not in _bound:
            if processor is None:
                return _Unknown
            _bind(key, processor)
        _, function = _bound[key] = _bound.pop(key)  # the latest used stands last
    return function(item)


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
