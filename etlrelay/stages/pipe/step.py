"""`Pipe`: a step that works on several items at once."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from types import CoroutineType
from typing import Any, Literal, Protocol, TypedDict, Unpack, overload

from etlrelay.core.astream import Items, OnLoop
from etlrelay.core.commit import Tally
from etlrelay.core.contracts import Declaring, Traits, Wanted
from etlrelay.core.describe import Described, code_only, describe
from etlrelay.core.errors import blame, require_amount, require_count
from etlrelay.core.extension import RunStage
from etlrelay.core.inspect import all_nodes, sides_of
from etlrelay.core.kinds import Kind, cannot_take, has_method, kind_of, refuse_coroutine
from etlrelay.core.lift import is_function, require_function
from etlrelay.core.operator import BaseProcessor, Chain, T, U
from etlrelay.core.plan import Node, Plan, Role
from etlrelay.core.protocols import In, Out, Processor
from etlrelay.core.run import Run
from etlrelay.core.stream import Stream
from etlrelay.runtime.reader import Reader
from etlrelay.runtime.rejects import Rejects, refuse_whole_batches, require_rejects
from etlrelay.runtime.remote import capacity, is_remote
from etlrelay.runtime.retry import (
    Backoff,
    Policy,
    RateLimit,
    Retry,
    RetryOn,
)
from etlrelay.stages.keyed import key_function
from etlrelay.stages.pipe.calls import Call, Calls
from etlrelay.stages.pipe.keys import ByKey
from etlrelay.stages.pipe.reports import Deferred, Rejected, Reports, Returned, Yielded
from etlrelay.stages.pipe.rowwise import is_rowwise, row_by_row
from etlrelay.stages.pipe.setup import WithSetup
from etlrelay.stages.pipe.work import Work, Workers
from etlrelay.stages.pipe.workers import ThreadWorkers


class _Container(Protocol[In, Out]):
    def __getitem__(self, key: In, /) -> Out: ...


class _Options(TypedDict, total=False):
    concurrency: int
    executor: Executor | None
    name: str | None
    output_order: Literal["completion", "input"]
    retries: int
    retry_on: RetryOn
    backoff: Backoff | None
    timeout: float | None
    rate: float | RateLimit | None
    rejects: Rejects | None
    key: Callable[[Any], object] | None
    fallback: Callable[[Any, Any], object] | None


class Pipe(Described, RunStage[T, U], OnLoop):
    """Apply `op` to up to `concurrency` items at once. A `None` result is dropped.

    `op` is a function, a generator function, the async form of either, a processor, or a
    container to index. `rate` is in calls a second, retries included, and `timeout` in seconds a
    call. `backoff(attempt, error)` gives the seconds to wait before a retry, and
    `fallback(item, error)` a substitute after the last. Items with one `key(item)` go one at a
    time, in input order. Each worker calls `setup()` once, for the op's second argument.

    A context manager from `setup` is left after the sinks have committed, so have the op commit
    its own writes. For an async op, `setup` and `fallback` may be async. A rate's calls are evenly
    spaced, 3% under the limit. A call that has timed out holds its `key` until it returns, and the
    wait for a rate or a busy thread pool is not timed. Context variables reach threads and tasks.

    In a process pool, a processor is set up once for each worker, and may have no state, nor any
    `rejects=` but that of `rows`. There a generator's items come at its end, and a call is timed
    from when it is submitted. An `executor` is never shut down.

    >>> from etlrelay import source
    >>> list(source([1, 2, 3]) | Pipe(hex, concurrency=2, output_order="input"))
    ['0x1', '0x2', '0x3']
    """

    _takes_data = True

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
    @overload
    def __init__(
        self,
        op: Callable[[T, Any], AsyncIterator[U]],
        /,
        *,
        setup: Callable[[], object],
        **options: Unpack[_Options],
    ): ...
    @overload
    def __init__(
        self,
        op: Callable[[T, Any], Coroutine[Any, Any, U | None]],
        /,
        *,
        setup: Callable[[], object],
        **options: Unpack[_Options],
    ): ...
    @overload
    def __init__(
        self,
        op: Callable[[T, Any], Iterator[U]],
        /,
        *,
        setup: Callable[[], object],
        **options: Unpack[_Options],
    ): ...
    @overload
    def __init__(
        self,
        op: Callable[[T, Any], U | None],
        /,
        *,
        setup: Callable[[], object],
        **options: Unpack[_Options],
    ): ...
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
        retry_on: RetryOn = Exception,
        backoff: Backoff | None = None,
        timeout: float | None = None,
        rate: float | RateLimit | None = None,
        rejects: Rejects | None = None,
        key: Callable[[Any], object] | None = None,
        fallback: Callable[[Any, Any], object] | None = None,
        setup: Callable[[], Any] | None = None,
    ) -> None:
        self._op, self._takes = op, 1 if setup is None else 2
        self._row_plan = _row_plan_of(op)
        if self._row_plan and (key or fallback or setup):
            raise ValueError(
                f"{describe(op)} takes batches, and key=, fallback= and setup= are for a function "
                "of one item. For rows, write ToRows() | Pipe(fn, ...) | ToBatches()."
            )
        self._kind = Kind.FUNCTION if self._row_plan else kind_of(_function_of(op, self._takes))
        self._is_async = self._kind in (Kind.ASYNC, Kind.ASYNC_GENERATOR)
        self._needs_a_thread = not self._is_async
        self._key = key and require_function(key, "key", "the item", error=ValueError)
        self._fallback = self._require_helper(fallback, "fallback", "the item", "the error")
        self._setup = self._require_helper(setup, "setup")
        if executor is not None and not isinstance(executor, Executor):
            raise ValueError(f"executor must be a concurrent.futures.Executor, not {executor!r}")
        if executor is not None and self._is_async:
            raise ValueError(f"{describe(op)} is async and runs on a loop: remove executor=")
        if is_remote(executor) and _has_side_sinks(op):
            raise ValueError(
                f"{describe(op)} writes rejects or a side sink, which another process cannot "
                "commit with this run. Remove executor=, or put that step outside the Pipe."
            )
        if is_remote(executor) and _has_state(op):
            raise ValueError(
                f"{describe(op)} keeps a state, which other processes can neither share nor save. "
                "Remove executor=, or put that step outside the Pipe."
            )
        if setup is not None and executor is not None and not is_remote(executor):
            raise ValueError(
                "Pipe cannot end what setup= starts on the threads of your executor. Remove "
                "executor=, or give the executor an initializer= instead."
            )
        if setup is not None and is_remote(executor) and self._kind is Kind.GENERATOR:
            raise ValueError(
                f"in another process, setup= needs an op that returns. Have {describe(op)} return "
                "a list, and put FlatMap(iter) after the Pipe."
            )
        if output_order not in ("completion", "input"):
            raise ValueError(f"output_order must be 'completion' or 'input', not {output_order!r}")
        if not isinstance(name, str | None):
            raise ValueError(f"name must be text, not {name!r}")
        self._concurrency = require_count("concurrency", concurrency)
        self._executor = executor
        # A rejected row's position depends on the batches before its own.
        self._rejects_rows = any(node.role is Role.STAGE for node in self._row_plan)
        self._ordered = output_order == "input" or self._rejects_rows
        self._policy = Policy(
            name or describe(code_only(op)),
            Retry(retries, retry_on, backoff),
            None if timeout is None else require_amount("timeout", timeout),
        )
        self._rate = rate if isinstance(rate, RateLimit | None) else require_amount("rate", rate)
        self._rejects = require_rejects(rejects)
        if rejects is not None:
            refuse_whole_batches("Pipe", op)

    def _require_helper(self, function: Any, name: str, *takes: str) -> Any:
        """An async op's helpers may be async too."""
        if function is None or (self._is_async and kind_of(function) is Kind.ASYNC):
            return function
        return require_function(function, name, *takes, error=ValueError)

    def traits(self) -> Traits:
        is_step = isinstance(self._op, BaseProcessor | Chain) and self._kind is Kind.FUNCTION
        reorders = self._concurrency > 1 and not self._ordered
        return Traits(
            inner=(self._op if is_step else None, self._rejects),
            stateless=True,
            threaded=True,
            exempt_from=["keeps_order"] if reorders else [],
        )

    def needs(self, later: Wanted, /) -> Wanted:
        return Wanted(counted=self._rejects is not None)  # a reject tells its item's position

    def stream_in(self, run: Run, items: Iterable[Any], /) -> Iterator[U]:
        work = self._work_in(run)
        workers = self._workers_for(run, work)
        run.cleanup(workers.close)
        if isinstance(items, Stream):
            items.slack = work.window
        submit = workers.submit
        if self._key is not None:
            submit = ByKey(work, key_function(self._key, self), submit).submit
        reader = Reader(items, run, work.window, submit, work.reports.put)
        tally = run.tally() if self._rejects else Tally()
        first = tally.count
        for event in work.reports:
            tally.count += event.ends_item
            if self._rejects is not None:
                self._rejects.count(run, event.ends_item)
            if type(event) is not Returned and type(event) is not Yielded:
                self._set_aside(run, event, first)  # type: ignore[arg-type]
            elif type(event.value) is CoroutineType:
                refuse_coroutine(event.value, self._policy.name)
            elif event.value is not None:
                yield event.value
            if event.ends_item:
                reader.make_room()
            elif type(event) is Yielded:
                event.resume()
        if (failure := work.reports.failure) is not None:
            raise blame(failure.error, repr(self), failure.position)
        workers.close()  # the run may go on for long, as it does after a nested source

    async def _astream_in(self, run: Run, items: Items, /) -> Items:
        from etlrelay.stages.pipe.async_workers import SetUps, Tasks
        from etlrelay.stages.pipe.on_loop import one_by_one, several_at_once

        work, yields = self._work_in(run), self._kind is not Kind.ASYNC
        set_ups = self._setup and SetUps(self._setup, run)
        tasks = Tasks(work, _function_of(self._op, self._takes), set_ups, yields=yields)
        if work.concurrency == 1 and not yields:
            results = one_by_one(self, work, tasks, items)
        else:
            key_of = self._key and key_function(self._key, self)
            results = several_at_once(self, work, tasks, key_of, items)
        try:
            async for result in results:
                yield result
        except Exception as error:
            run.fail(error)  # so that what `setup` gave is left with it
            raise
        finally:
            await results.aclose()
            if set_ups:
                await set_ups.close()

    def _set_aside(self, run: Run, event: Rejected | Deferred, first: int) -> None:
        try:
            if isinstance(event, Deferred):
                event.action()
            elif self._rejects is not None:
                name = self._policy.name
                self._rejects.send(
                    run, event.item, event.error, step=name, position=first + event.position
                )
        except Exception as error:
            blame(error, repr(self), event.position)
            raise

    def _work_in(self, run: Run) -> Work:
        rate, concurrency = self._rate, self._concurrency
        if not isinstance(rate, RateLimit | None):  # one for all the segments of a checkpoint
            rate = run.resource((Pipe, id(self), rate), partial(RateLimit, rate))
        if rate or self._policy.timeout:  # neither would hold for calls that wait in the executor
            concurrency = min(concurrency, capacity(self._executor, concurrency))
        reports = Reports(run, ordered=self._ordered)
        policy = replace(self._policy, rate=rate)
        return Work(run, concurrency, policy, self._rejects, reports, self._fallback)

    def _workers_for(self, run: Run, work: Work) -> Workers:
        if not self._is_async:
            calls = Calls(work, self._executor)
            return ThreadWorkers(work, calls, self._call_in(run, calls))
        from etlrelay.stages.pipe.async_workers import AsyncWorkers, SetUps

        def start() -> SetUps:
            run.cleanup((set_ups := SetUps(self._setup, run)).close)
            return set_ups

        set_ups = self._setup and run.resource((SetUps, id(self), run.place), start)
        op = _function_of(self._op, self._takes)
        return AsyncWorkers(work, op, set_ups, yields=self._kind is not Kind.ASYNC)

    def _call_in(self, run: Run, calls: Calls) -> Call:
        if self._rejects_rows or (self._row_plan and calls.work.policy.has_rules):
            return row_by_row(run, calls, self._row_plan)
        if self._setup is not None:
            make = partial(WithSetup, _function_of(self._op, 2), self._setup)
            op = run.resource((WithSetup, id(self)), make)
            return calls.of_set_up(run, op, yields=self._kind is Kind.GENERATOR)
        if self._kind is Kind.GENERATOR:
            return calls.of_generator(_function_of(self._op))
        if isinstance(self._op, BaseProcessor):
            return calls.of_processor(run, self._op)
        return calls.of_function(_function_of(self._op))


def _row_plan_of(op: Any) -> Plan:
    """The plan of `op`, if that is `rows(...)` with nothing but processors around it."""
    plan = op.__plan__() if isinstance(op, Chain) else ()
    others = [node for node in plan if not is_rowwise(node)]
    fits = len(others) < len(plan) and all(node.role is Role.PROCESSOR for node in others)
    return plan if fits else ()


def _nodes_of(op: Any) -> tuple[Node, ...]:
    if isinstance(op, Declaring):
        return (Node(Role.PROCESSOR, op),)
    return op.__plan__() if isinstance(op, Chain) else ()


def _has_side_sinks(op: Any) -> bool:
    """Apart from the rejects of `rows`, which come back to be written here."""
    return bool(sides_of(tuple(node for node in _nodes_of(op) if not is_rowwise(node))))


def _has_state(op: Any) -> bool:
    """Stages are left out: one here belongs to a source that each worker reads whole."""
    nodes = all_nodes(_nodes_of(op))
    return any(node.role is Role.PROCESSOR and node.traits.stateful for node in nodes)


def _function_of(op: Any, takes: int = 1) -> Callable[..., Any]:
    if isinstance(op, type) and hasattr(op, "process"):
        raise ValueError(f"Pipe needs an instance: write {op.__name__}(...), not {op.__name__}")
    if has_method(op, "process"):
        op = op.process
    elif not callable(op) and has_method(op, "__getitem__"):
        op = op.__getitem__
    elif not is_function(op) and has_method(op, "stream"):
        raise ValueError(
            f"{describe(op)} works on a whole stream, and Pipe calls its op with one item. "
            "To set failed items aside, write Pipe(fn, rejects=...)."
        )
    elif not callable(op):
        raise ValueError(
            f"Pipe takes a function, a processor or a container to index, not {describe(op)}"
        )
    if problem := cannot_take(op, takes):
        given = "one item" if takes == 1 else "an item and what setup= gives"
        raise ValueError(f"Pipe calls {describe(op)} with {given}, but: {problem}")
    if kind_of(op) is Kind.FUNCTION and inspect.isgeneratorfunction(inspect.unwrap(op)):
        return partial(_through_decorator, op)
    return op  # type: ignore[no-any-return]


def _through_decorator(function: Callable[..., Any], *args: Any) -> Iterator[Any]:
    result = function(*args)
    yield from result if inspect.isgenerator(result) else [result]
