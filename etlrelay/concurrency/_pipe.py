"""`Pipe`: a step that works on several items at once."""

from __future__ import annotations

import inspect
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterable, Iterator
from concurrent.futures import Executor
from functools import partial
from queue import Empty
from typing import Any, Literal, Protocol, TypedDict, Unpack, overload

from etlrelay.concurrency._policy import RateLimit, Retry
from etlrelay.concurrency._reader import End, Reader
from etlrelay.concurrency._rejects import Rejects, require_rejects
from etlrelay.concurrency._remote import Delegate, capacity
from etlrelay.concurrency._workers import (
    FAILED,
    REJECTED,
    YIELDED,
    Report,
    ThreadWorkers,
    Work,
    Workers,
)
from etlrelay.core._contracts import Traits
from etlrelay.core._describe import Described, describe
from etlrelay.core._errors import blame, require_amount, require_count, require_exceptions
from etlrelay.core._extension import RunStage
from etlrelay.core._kinds import Kind, cannot_take, has_method, kind_of, refuse_coroutine
from etlrelay.core._lift import is_function
from etlrelay.core._operator import BaseProcessor, T, U
from etlrelay.core._protocols import In, Out, Processor
from etlrelay.core._run import Run

# Items in flight for each worker: enough that threads rarely wait for one another.
_WINDOW_PER_WORKER = 4
# How long a failure waits for the results of the items before it.
_STRAGGLER_SECONDS = 0.1


class _Container(Protocol[In, Out]):
    def __getitem__(self, key: In, /) -> Out: ...


class _Options(TypedDict, total=False):
    concurrency: int
    executor: Executor | None
    name: str | None
    output_order: Literal["completion", "input"]
    retries: int
    retry_on: type[Exception] | tuple[type[Exception], ...]
    rate: float | None
    rejects: Rejects | None


class Pipe(Described, RunStage[T, U]):
    """Apply `op` to up to `concurrency` items at once. A `None` result is dropped.

    `op` is a function, a generator function, the async form of either, a processor, or a
    container to index. `rate` is in calls a second, retries included.

    >>> from etlrelay import source
    >>> list(source([1, 2, 3]) | Pipe(hex, concurrency=2, output_order="input"))
    ['0x1', '0x2', '0x3']
    """

    @overload
    def __init__(self, op: Callable[[T], AsyncIterator[U]], /, **options: Unpack[_Options]): ...
    @overload
    def __init__(
        self, op: Callable[[T], Coroutine[Any, Any, U | None]], /, **options: Unpack[_Options]
    ): ...
    @overload
    def __init__(self, op: Callable[[T], Iterator[U]], /, **options: Unpack[_Options]): ...
    @overload
    def __init__(self, op: Callable[[T], U | None], /, **options: Unpack[_Options]): ...
    @overload
    def __init__(self, op: Processor[T, U] | _Container[T, U], /, **options: Unpack[_Options]): ...
    def __init__(
        self,
        op: Any,
        /,
        *,
        concurrency: int = 1,
        executor: Executor | None = None,
        name: str | None = None,
        output_order: Literal["completion", "input"] = "completion",
        retries: int = 0,
        retry_on: type[Exception] | tuple[type[Exception], ...] = Exception,
        rate: float | None = None,
        rejects: Rejects | None = None,
    ) -> None:
        self._op = op
        self._kind = kind_of(_function_of(op))
        self._is_async = self._kind in (Kind.ASYNC, Kind.ASYNC_GENERATOR)
        if executor is not None and not isinstance(executor, Executor):
            raise ValueError(f"executor must be a concurrent.futures.Executor, not {executor!r}")
        if executor is not None and self._is_async:
            raise ValueError(f"{describe(op)} is async and runs on a loop: remove executor=")
        if output_order not in ("completion", "input"):
            raise ValueError(f"output_order must be 'completion' or 'input', not {output_order!r}")
        if not isinstance(name, str | None):
            raise ValueError(f"name must be text, not {name!r}")
        self._concurrency = require_count("concurrency", concurrency)
        self._executor = executor
        self._name = name or describe(op)
        self._ordered = output_order == "input"
        self._retry = Retry(
            require_count("retries", retries, 0), require_exceptions("retry_on", retry_on)
        )
        self._rate = None if rate is None else require_amount("rate", rate)
        self._rejects = require_rejects(rejects)

    def traits(self) -> Traits:
        is_step = isinstance(self._op, BaseProcessor) and not self._is_async
        inner = (self._op if is_step else None, self._rejects)
        return Traits(inner=inner, stateless=True, threaded=True)

    def _work(self, run: Run) -> Work:
        op = _function_of(self._op)
        yields = self._kind in (Kind.GENERATOR, Kind.ASYNC_GENERATOR)
        if self._executor is not None:
            delegate = Delegate(self._executor, run._scope)
            op = partial(delegate.iterate if yields else delegate.call, op)
        elif isinstance(self._op, BaseProcessor) and self._kind is Kind.FUNCTION:
            op = run.bind(self._op)
        rate, concurrency = None, self._concurrency
        if self._rate is not None:  # calls that waited in the executor would start in a bunch
            rate = RateLimit(self._rate)
            concurrency = min(concurrency, capacity(self._executor, concurrency))
        return Work(run._scope, op, yields, concurrency, self._retry, rate, self._rejects)

    def _workers(self, work: Work) -> Workers:
        if not self._is_async:
            return ThreadWorkers(work, self._name)
        from etlrelay.concurrency._async_workers import AsyncWorkers

        return AsyncWorkers(work)

    def stream_in(self, run: Run, items: Iterable[Any], /) -> Iterator[U]:
        work = self._work(run)
        workers = self._workers(work)
        run.cleanup(workers.close)
        run.on_stop(lambda: work.reports.put(None))
        window = _WINDOW_PER_WORKER * self._concurrency
        reader = Reader(items, run, window, workers.submit, work.reports.put)
        for position, what, value, detail in self._reports(work):
            if what == REJECTED:
                assert self._rejects is not None
                try:
                    self._rejects.send(run, value, detail, step=self._name, position=position)
                except Exception as error:
                    blame(error, repr(self), position)
                    raise
            elif value is not None:
                yield refuse_coroutine(value, self._name)
            if what == YIELDED:
                detail()
            else:
                reader.make_room()
        workers.close()  # the run may go on for long, as it does after a nested source

    def _reports(self, work: Work) -> Generator[Report, None, None]:
        """The workers' reports in output order, until all items are done or one has failed."""
        scope, ordered, get = work.scope, self._ordered, work.reports.get
        early: defaultdict[int, deque[Report]] = defaultdict(deque)
        done, total = 0, None
        failure: BaseException | None = None
        patience = _STRAGGLER_SECONDS
        while total is None or done < total:
            if early and early.get(done):
                report = early[done].popleft()
            elif failure is None:
                report = get()
            else:
                started = time.monotonic()
                try:
                    report = get(timeout=max(patience, 0))
                except Empty:
                    break
                patience -= time.monotonic() - started
            if scope.halted:
                raise scope.interruption()
            if isinstance(report, End):
                if failure is None:
                    total, failure = report
            elif report[1] == FAILED:
                position, _, _, error = report
                if failure is None or total is None or position < total:
                    total, failure = position, blame(error, repr(self), position)
                if not ordered:
                    break
            elif ordered and report[0] != done:
                early[report[0]].append(report)
            else:
                if report[1] != YIELDED:
                    early.pop(done, None)
                    done += 1
                elif failure is not None and (patience := patience - 0.001) < 0:
                    break  # an endless generator must not hold back the error
                yield report
        if failure is not None:
            raise failure


def _function_of(op: Any) -> Callable[[Any], Any]:
    if isinstance(op, type) and hasattr(op, "process"):
        raise ValueError(f"Pipe needs an instance: write {op.__name__}(...), not {op.__name__}")
    if has_method(op, "process"):
        op = op.process
    elif not callable(op) and has_method(op, "__getitem__"):
        op = op.__getitem__
    elif not is_function(op) and has_method(op, "stream"):
        raise ValueError(
            f"{describe(op)} works on a whole stream, and Pipe calls its op with one item. "
            "For rows with rejects, write ToRows() | Pipe(fn, rejects=...)."
        )
    elif not callable(op):
        raise ValueError(
            f"Pipe takes a function, a processor or a container to index, not {describe(op)}"
        )
    if problem := cannot_take(op, 1):
        raise ValueError(f"Pipe calls {describe(op)} with one item, but: {problem}")
    if kind_of(op) is Kind.FUNCTION and inspect.isgeneratorfunction(inspect.unwrap(op)):
        return partial(_through_decorator, op)
    return op  # type: ignore[no-any-return]


def _through_decorator(function: Callable[[Any], Any], item: Any) -> Iterator[Any]:
    result = function(item)
    yield from result if inspect.isgenerator(result) else [result]
