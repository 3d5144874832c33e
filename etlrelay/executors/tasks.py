"""Calls that a run hands to a user's executor, and takes back when it stops."""

import io
import os
import pickle
import sys
import threading
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import (
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    ProcessPoolExecutor,
    wait,
)
from contextlib import suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any, TypeVar

from etlrelay.core.describe import describe
from etlrelay.core.errors import add_note
from etlrelay.core.run import Run
from etlrelay.core.scope import GRACE_SECONDS
from etlrelay.runtime.remote import Raised, capacity, guarded, is_remote

T = TypeVar("T")

SEND_FUNCTIONS = "Define its functions at the top of a module"
# By an object's id, how to pickle what stands for it in another process.
StandIns = Mapping[int, tuple[Any, ...]]

_SECONDS_BETWEEN_LOOKS = 0.05

# Tells a task that it is no longer wanted. No such word reaches another machine.
is_given_up: ContextVar[Callable[[], bool]] = ContextVar("is given up", default=bool)


@dataclass(eq=False)
class Task:
    future: Future[Any]
    is_given_up: threading.Event = field(default_factory=threading.Event)

    def result(self) -> Any:
        """What it gave, or a `Raised`, also if the executor itself failed."""
        try:
            return self.future.result()
        except CancelledError:
            return Raised(RuntimeError("the executor cancelled a task, as when it is shut down"))
        except Exception as error:
            return Raised(error)


class Tasks:
    """One run's use of `executor`, which it never shuts down."""

    def __init__(self, executor: Executor, stand_ins: StandIns | None = None) -> None:
        if not callable(getattr(executor, "submit", None)) or hasattr(executor, "get_executor"):
            raise TypeError(
                "executor must be a concurrent.futures.Executor, such as ProcessPoolExecutor() or "
                f"Dask's client.get_executor(pure=False), not {describe(executor)}"
            )
        self._executor, self._stand_ins = executor, stand_ins or {}
        self.is_remote = is_remote(executor)
        self.workers = capacity(executor, os.cpu_count() or 1)
        self._signals: SimpleQueue[object] = SimpleQueue()
        self._running: set[Task] = set()
        self._sign_of_life: Path | None = None
        # Dask sends with cloudpickle, which can also send what was defined in a notebook.
        module = None if isinstance(executor, ProcessPoolExecutor) else "cloudpickle"
        self._pickler = _standing_in(sys.modules.get(module or "", pickle).Pickler)

    def warm_up(self, run: Run) -> None:
        """A pool that forks does so now, before the run has threads, locks or open files."""
        if isinstance(self._executor, ProcessPoolExecutor):
            for _ in range(self.workers):
                self.submit(int)
            # It cannot cancel the tasks that it has begun or queued, so they watch this folder.
            self._sign_of_life = run.temporary_folder()

    def pickled(self, value: object, what: object = "a task") -> bytes:
        pickler = self._pickler(buffer := io.BytesIO(), pickle.HIGHEST_PROTOCOL)
        pickler.stand_ins = self._stand_ins
        try:
            pickler.dump(value)
        except (pickle.PicklingError, AttributeError, TypeError, ValueError) as error:
            raise TypeError(
                f"{what} cannot be sent to other processes: {error}. {SEND_FUNCTIONS}, and open "
                "connections inside them; or pass executor=ThreadPoolExecutor()."
            ) from error
        return buffer.getvalue()

    def submit(self, function: Callable[..., Any], *args: Any) -> Task:
        job: tuple[Any, ...]
        task = Task(Future())
        if self.is_remote:
            # The token keeps Dask from answering with an earlier, identical call's result.
            job = _call_pickled, self.pickled((function, args)), self._sign_of_life, os.urandom(16)
        else:
            (context := copy_context()).run(is_given_up.set, task.is_given_up.is_set)
            job = context.run, guarded, function, *args
        try:
            task.future = self._executor.submit(*job)
        except BrokenExecutor as error:  # told in its turn, with the splits that were under way
            task.future.set_exception(error)
        self._running.add(task)

        def on_done(_: object) -> None:
            self._running.discard(task)
            self.wake()

        task.future.add_done_callback(on_done)
        return task

    def wake(self) -> None:
        """Safe in a signal handler."""
        self._signals.put(None)

    def wait(self, seconds: float | None) -> None:
        """Until a task ends or `wake` is called, if neither has happened since the last wait."""
        with suppress(Empty):
            self._signals.get(timeout=seconds)
            while True:
                self._signals.get_nowait()

    def give_up(self, task: Task) -> None:
        task.is_given_up.set()
        task.future.cancel()

    def close(self) -> None:
        for task in (running := self._running.copy()):
            self.give_up(task)
        if not self.is_remote:  # they stop at their next item
            wait([task.future for task in running if task.future.running()], GRACE_SECONDS)

    def map(
        self,
        run: Run,
        function: Callable[..., T],
        calls: Iterable[tuple[Any, ...]],
        name: Callable[[int], str] | None = None,
    ) -> list[T]:
        """The results in order. After a failure no call starts, and the earliest is raised."""
        run.on_stop(self.wake)
        waiting, results = enumerate(calls), dict[int, Any]()
        running: dict[int, Task] = {}
        failed: int | None = None
        while True:
            while failed is None and len(running) < self.workers and (call := next(waiting, None)):
                running[call[0]] = self.submit(function, *call[1])
            if failed is not None and all(number > failed for number in running):
                error = results[failed].error
                suspects = [*running, *(n for n, r in results.items() if isinstance(r, Raised))]
                if name is not None:
                    name_suspects(error, map(name, sorted(suspects)))
                raise error
            if not running:
                return [results[number] for number in range(len(results))]
            if not (done := [number for number, task in running.items() if task.future.done()]):
                if run.has_failed:  # and not just stopped, as it is while its sinks prepare
                    raise run.interruption()
                self.wait(None)
            for number in done:
                results[number] = running.pop(number).result()
                if isinstance(results[number], Raised) and (failed is None or number < failed):
                    failed = number


def name_suspects(error: BaseException, names: Iterable[str | None]) -> None:
    """The first name; or all, if the error does not tell which task killed its worker."""
    listed = list(dict.fromkeys(names))
    if shown := list(filter(None, listed if isinstance(error, BrokenExecutor) else listed[:1])):
        add_note(error, f"while processing {' or '.join(shown)}")


@cache
def _standing_in(base: Any) -> Any:
    class Pickler(base):  # type: ignore[misc]
        def reducer_override(self, value: object) -> Any:
            if (stand_in := self.stand_ins.get(id(value))) is not None:
                return stand_in
            inherited = getattr(super(), "reducer_override", None)
            return NotImplemented if inherited is None else inherited(value)

    return Pickler


def unpickled(data: bytes) -> Any:
    try:
        return pickle.loads(data)
    except (AttributeError, ImportError) as error:
        raise TypeError(
            f"a worker cannot load the pipeline: {error}. {SEND_FUNCTIONS} that the workers can "
            "import, and give them the same packages."
        ) from error


def _call_pickled(call: bytes, sign_of_life: Path | None, _token: bytes) -> Any:
    next_look = 0.0

    def has_run_ended() -> bool:
        nonlocal next_look
        if sign_of_life is None or (now := monotonic()) < next_look:
            return False
        next_look = now + _SECONDS_BETWEEN_LOOKS
        return not sign_of_life.exists()

    def load_and_call() -> Any:
        is_given_up.set(has_run_ended)
        function, args = unpickled(call)
        return function(*args)

    return copy_context().run(guarded, load_and_call)
