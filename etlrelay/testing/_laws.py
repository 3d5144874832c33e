"""The laws of a step. Each takes one example: a list of items, none of them an empty batch."""

import pickle
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import cycle, islice, takewhile
from typing import Any

import pyarrow as pa

from etlrelay.concurrency._side import snapshot
from etlrelay.core._functions import as_step, source
from etlrelay.core._kinds import has_method, is_frame
from etlrelay.tables._values.batch import Batch, as_batch
from etlrelay.tables._values.types import widen_schema
from etlrelay.tables._values.widening import gather
from etlrelay.testing._compare import rows_in
from etlrelay.testing._probes import Feed, UpstreamError, fresh_copy, raised_by, require_tidy
from etlrelay.testing._search import Broken, Inconclusive

Items = list[Any]

# A step that yields nothing until it has had this many items is taken to drain its input.
_LONG_STREAM = 20_000
_LONGEST_STREAM_SECONDS = 5
_SHORT_STREAM = 32
_LARGE_BATCH = 1200
_THREADS = 4


def _are_tables(items: Items) -> bool:
    return bool(items) and all(map(is_frame, items))


def _joined(items: Items) -> Items:
    """The same rows as one batch, if they are batches that can be joined."""
    if _are_tables(items) and len(items) > 1 and isinstance(items[0], Batch):
        with suppress(ValueError):
            return [Batch(gather(items))]
    return items


def _splittings(items: Items) -> list[Items]:
    if not all(isinstance(item, Batch) for item in items):
        return [items]
    singles = [Batch(item.table.slice(row, 1)) for item in items for row in range(len(item))]
    return [_joined(items), items, singles]


def _with_empty_batch(items: Items) -> Items:
    first = items[0]
    return [Batch(first.table.slice(0, 0)), *items] if isinstance(first, Batch) else items


def _same_in_any_order(left: Items, right: Items) -> bool:
    with suppress(TypeError):  # unhashable items
        return Counter(left) == Counter(right)
    return len(left) == len(right) and all(left.count(row) == right.count(row) for row in left)


class Laws:
    def __init__(self, step: object, allowed: tuple[type[Exception], ...]) -> None:
        self._step, self._allowed = step, allowed
        self.order_matters = True
        self._buffers: bool | None = None  # once known: it reads far ahead, but not to the end
        self._takes_large_batches = self.got_through = False
        self._first_run: tuple[Items, Items] = [], []

    def _differ(self, left: Items, right: Items) -> bool:
        rows = rows_in(left), rows_in(right)
        return rows[0] != rows[1] if self.order_matters else not _same_in_any_order(*rows)

    def _fresh(self) -> Any:
        return fresh_copy(self._step)

    def _run(self, items: Iterable[Any], step: object = None) -> Items:
        step = self._fresh() if step is None else step
        return [snapshot(item) for item in as_step(step).stream(items)]

    def _output(self, items: Items, step: object = None) -> Items:
        try:
            return self._run(Feed(items), step)
        except Exception as error:
            raise Inconclusive from error

    def _must_not_crash(self, items: Items, cause: str) -> None:
        try:
            output = self._run(Feed(items))
        except self._allowed:
            return
        except Exception as error:
            raise Broken(f"it raised {error!r}", cause, {"Input": items}) from error
        if _are_tables(items) and any(item is None for item in output):
            raise Broken("it gave None for a batch", "a `return` is missing.", {"Input": items})

    def run_first(self, items: Items) -> None:
        """Comes before every law, so it sees the step before the example has left any trace."""
        self._first_run = items, self._output(items)
        self.got_through = True

    def no_crash(self, items: Items) -> None:
        for variant in _splittings(items):
            self._must_not_crash(
                variant,
                "a null, a NaN, an extreme number or odd text was not expected. "
                "If raising is the right answer, name the exception in allow=.",
            )

    def accepts_empty(self, items: Items) -> None:
        padded = _with_empty_batch(items)
        self._output(items)
        for variant in ([], padded[:1], padded) if padded is not items else ([],):
            self._must_not_crash(
                variant, "it takes a first row or item, or divides by a count, that is not there."
            )

    def input_unchanged(self, items: Items) -> None:
        given = list(map(snapshot, items))
        raised_by(partial(self._run, given))
        if rows_in(given) != rows_in(items):
            cause = "it changes an item in place, where it should return a new one."
            raise Broken("it changed its input", cause, {"Input afterwards": given})

    def deterministic(self, items: Items) -> None:
        example, first = self._first_run
        first, second = first if example is items else self._output(items), self._output(items)
        if self._differ(first, second):
            raise Broken(
                "two runs on one input differ",
                "it uses the clock, chance, or state that is global or in a closure.",
                {"First output": first, "Second output": second},
            )

    def stable_schema(self, items: Items) -> None:
        for variant in _splittings(items):
            output, known = self._output(variant), pa.schema([])
            try:
                for batch in filter(len, map(as_batch, filter(is_frame, output))):
                    known = widen_schema(known, batch.schema, "")
            except ValueError as error:
                raise Broken(
                    str(error).strip(),
                    "a column's type follows the values that happen to be in a batch.",
                    {"Input": variant, "Output": output},
                ) from None

    def split_invariant(self, items: Items) -> None:
        whole, *others = _splittings(items)
        if others:
            self._require_same_rows(whole, *others, _with_empty_batch(items))

    def split_invariant_when_large(self, items: Items) -> None:
        """For a limit on each batch, which small ones never reach. One pass is enough."""
        if isinstance(items[0], Batch) and not self._takes_large_batches:
            copies = _LARGE_BATCH // 10 // len(items[0]) + 1
            parts = [Batch(pa.concat_tables([items[0].table] * copies).combine_chunks())] * 10
            self._require_same_rows(_joined(parts), parts)
            self._takes_large_batches = True

    def _require_same_rows(self, whole: Items, *splittings: Items) -> None:
        expected = self._output(whole)
        for parts in splittings:
            output = self._output(parts)
            if not _same_in_any_order(rows_in(expected), rows_in(output)):
                raise Broken(
                    "the rows depend on where the batches end",
                    "a mean, a rank, a dedupe or a limit is computed within each batch. "
                    "Work row by row, or keep the state across batches in a stage.",
                    {"Input": whole, "Output": expected, "Split": parts, "Its output": output},
                )

    def keeps_order(self, items: Items) -> None:
        for start, whole in ((items[:-1], items), (items[:1], _joined(items))):
            early, output = self._output(start), self._output(whole)
            if rows_in(output)[: len(rows_in(early))] != rows_in(early):
                raise Broken(
                    "more input changed the start of the output",
                    "it sorts, groups, reverses, or passes results on as they finish.",
                    {"Input": whole, "Output": output, "Its start": start, "Output of that": early},
                )

    def lazy(self, items: Items) -> None:
        step, feed = self._fresh(), Feed(items)
        raised_by(lambda: (step if has_method(step, "stream") else as_step(step)).stream(feed))
        cause = "it calls list(items), sorted(items) or the like, and does not yield as it goes."
        if feed.pulled:
            raise Broken("it pulled items before its output was asked for", cause)
        if not self._buffers and self._drains(items, _SHORT_STREAM):
            if self._buffers is None:  # a long stream is slow, so it is tried once
                self._buffers = not self._drains(items, _LONG_STREAM)
            if not self._buffers:
                raise Broken("it read all of a long stream before it yielded anything", cause)

    def _drains(self, items: Items, count: int) -> bool:
        deadline = time.monotonic() + _LONGEST_STREAM_SECONDS
        feed = Feed(takewhile(lambda _: time.monotonic() < deadline, islice(cycle(items), count)))
        try:
            return bool(self._take_one(feed)) and feed.drained
        except Exception as error:
            raise Inconclusive from error

    def _take_one(self, items: Iterator[Any]) -> Items:
        with (source(items) | as_step(self._fresh())).open() as output:
            return list(islice(output, 1))

    def propagates_errors(self, items: Items) -> None:
        self._output(items)
        error = UpstreamError("planted")
        feed = Feed(items, error)
        caught = raised_by(partial(self._run, feed))
        if caught is error or not feed.drained:
            return
        if caught is None:  # unless it had all that it wanted, and had only read ahead
            longer = Feed(islice(cycle(items), 8 * _SHORT_STREAM))
            if raised_by(partial(self._run, longer)) or not longer.drained:
                return
        raise Broken(
            f"upstream raised {error!r}, and the caller got {caught or 'no error'!r}",
            "a `try` surrounds the loop over the items, and not just the work on one item.",
        )

    def cleans_up(self, items: Items) -> None:
        longer = list(islice(cycle(items), 2 * len(items) + 2))
        self._output(longer)
        require_tidy(partial(self._take_one, Feed(longer)), "when stopped early")

    def keeps_row_count(self, items: Items) -> None:
        output = self._output(items)
        if (before := len(rows_in(items))) != (after := len(rows_in(output))):
            cause = "a filter or a join drops rows with nulls, or repeats rows."
            raise Broken(f"{before} rows went in and {after} came out", cause, {"Output": output})

    def idempotent(self, items: Items) -> None:
        once, cause = self._output(items), "it appends, scales or escapes whatever it is given."
        try:
            twice = self._run(Feed(once))
        except Exception as error:
            raise Broken(f"on its own output it raised {error!r}", cause, {"Once": once}) from error
        if self._differ(once, twice):
            raise Broken("a second pass changed the output", cause, {"Once": once, "Twice": twice})

    def picklable(self, items: Items) -> None:
        cause = "it holds a lambda, a local function, a lock or a connection."
        expected = self._output(items)
        try:
            output = self._run(Feed(items), pickle.loads(pickle.dumps(self._fresh())))
        except Exception as error:
            raise Broken(f"it does not survive pickling: {error!r}", cause) from error
        if self._differ(output, expected):
            shown = {"Output": expected, "After pickling": output}
            raise Broken("pickling changed its output", cause, shown)

    def concurrent_safe(self, items: Items) -> None:
        singles, shared = _splittings(items)[-1], self._fresh()
        inputs = [singles[start:] + singles[:start] for start in range(_THREADS)]
        expected = list(map(self._output, inputs))
        cause = "it keeps the state of a run on itself, and not in local variables."
        interval = sys.getswitchinterval()
        sys.setswitchinterval(1e-6)
        try:
            with ThreadPoolExecutor(_THREADS) as pool:
                outputs = list(pool.map(partial(self._run, step=shared), map(Feed, inputs)))
        except Exception as error:
            raise Broken(f"shared by threads, it raised {error!r}", cause) from error
        finally:
            sys.setswitchinterval(interval)
        for given, alone, output in zip(inputs, expected, outputs, strict=True):
            if self._differ(alone, output):
                shown = {"Input": given, "Output alone": alone, "Output when shared": output}
                raise Broken("threads that share it disturb one another", cause, shown)

    def users_law(self, law: Callable[[Any, Any], object], items: Items) -> None:
        output = self._output(items)
        arguments: Any = (list(map(snapshot, items)), output)
        if _are_tables(items):
            as_table = not output or _are_tables(output)
            arguments = Batch(gather(items)), Batch(gather(output)) if as_table else output
        cause = "the step does not do what this law of yours says, for the input shown."
        try:
            verdict = law(*arguments)
        except Exception as error:
            raise Broken(f"the law raised {error!r}", cause, {"Output": output}) from error
        if verdict is not None and not (
            verdict.as_py() if isinstance(verdict, pa.Scalar) else verdict
        ):
            raise Broken(f"the law returned {verdict!r}", cause, {"Output": output})
