"""Laws about what a step gives. Each takes a list of items, none of them an empty batch."""

import pickle
import sys
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import pyarrow as pa

from etlrelay.core.functions import as_step, source
from etlrelay.core.kinds import is_frame
from etlrelay.runtime.copies import clone
from etlrelay.tables.values.batch import Batch, as_batch
from etlrelay.tables.values.types import widen_schema
from etlrelay.tables.values.widening import gather
from etlrelay.testing.compare import Items, rows_in, same, unbatched
from etlrelay.testing.examples import Long
from etlrelay.testing.order import only_moves_results
from etlrelay.testing.probes import Feed, raised_by, require_outputs_kept
from etlrelay.testing.subject import Output, Subject, with_empty_batch
from etlrelay.testing.verdict import Broken, Inconclusive

Reference = Callable[[list[Any]], Iterable[Any]]

_THREADS = 4


def _are_tables(items: Items) -> bool:
    return bool(items) and all(map(is_frame, items))


def _must_not_crash(subject: Subject, items: Items, cause: str) -> None:
    outcome = subject.outcome(items)
    if isinstance(outcome, subject.allowed):
        return
    if isinstance(outcome, Exception):
        raise Broken(f"it raised {outcome!r}", cause, {"Input": items}) from outcome
    if _are_tables(items) and any(item is None for item in outcome):
        raise Broken("it gave None for a batch", "a `return` is missing.", {"Input": items})


def no_crash(subject: Subject, items: Items) -> None:
    cause = "a null, a NaN, an extreme number or odd text was not expected."
    if isinstance(items, Long):
        cause = "a buffer, a cache or a counter is full, or the last value was not expected."
    cause += " If raising is the right answer, name the exception in allow=."
    for variant in subject.splittings(items):
        _must_not_crash(subject, variant, cause)


def _padded(subject: Subject, items: Items) -> Items:
    return subject.once("padded", partial(with_empty_batch, items), items)


def accepts_empty(subject: Subject, items: Items) -> None:
    subject.output(items)
    cause = "it takes a first row or item, or divides by a count, that is not there."
    padded = _padded(subject, items)
    for variant in ([], padded[:1], padded) if len(padded) > len(items) else ([],):
        _must_not_crash(subject, variant, cause)


def input_unchanged(subject: Subject, items: Items) -> None:
    if isinstance(items[0], Batch):  # which nothing can change
        return
    given = list(map(clone, items))
    raised_by(partial(subject.run, given))
    if rows_in(given) != rows_in(items):
        cause = "it changes an item in place, where it should return a new one."
        differing = {"Input": items, "Input afterwards": given}
        raise Broken("it changed its input", cause, differing=differing)


def output_unchanged(subject: Subject, items: Items) -> None:
    subject.output(items)
    require_outputs_kept(source(Feed(items)) | as_step(subject.fresh()))


def deterministic(subject: Subject, items: Items) -> None:
    first, second = subject.output(items), subject.attempt(items)
    cause = "it uses the clock, chance, or state that is global or in a closure."
    if isinstance(second, subject.allowed):
        raise Inconclusive from second
    if isinstance(second, Exception):
        raise Broken(f"a second run on one input raised {second!r}", cause) from second
    outputs = {"First output": first, "Second output": second}
    what = "two runs on one input differ"
    subject.require_same(items, what, cause, outputs)


def stable_schema(subject: Subject, items: Items) -> None:
    for variant in subject.splittings(items):
        output, known = subject.output(variant), pa.schema([])
        try:
            for batch in filter(len, map(as_batch, filter(is_frame, output))):
                if batch.schema != known:
                    known = widen_schema(known, batch.schema, "")
        except ValueError as error:
            raise Broken(
                str(error).strip(),
                "a column's type follows the values that happen to be in a batch.",
                {"Input": variant, "Output": output},
            ) from None


def split_invariant(subject: Subject, items: Items) -> None:
    whole, *others = subject.splittings(items)
    for parts in [*others, _padded(subject, items)] if others else []:
        subject.require_same(
            items,
            "the rows depend on where the batches end",
            "a mean, a rank, a dedupe or a limit is computed within each batch. "
            "Work row by row, or keep the state across batches in a stage.",
            {"Output": subject.output(whole), "Output when split": subject.output(parts)},
            in_any_order=True,
            shown={"Input": whole, "Split": parts},
        )


def keeps_row_count(subject: Subject, items: Items) -> None:
    output = subject.output(items)
    if (before := len(rows_in(items))) != (after := len(output.rows)):
        cause = "a filter or a join drops rows with nulls, or repeats rows."
        raise Broken(f"{before} rows went in and {after} came out", cause, {"Output": output})


def idempotent(subject: Subject, items: Items) -> None:
    once, cause = subject.output(items), "it appends, scales or escapes whatever it is given."
    if isinstance(twice := subject.attempt(once), Exception):
        raise Broken(f"on its own output it raised {twice!r}", cause, {"Once": once}) from twice
    what, outputs = "a second pass changed the output", {"Once": once, "Twice": twice}
    subject.require_same(items, what, cause, outputs)


def picklable(subject: Subject, items: Items) -> None:
    cause = "it holds a lambda, a local function, a lock or a connection."
    expected = subject.output(items)
    try:
        output = subject.run(Feed(items), pickle.loads(pickle.dumps(subject.fresh())))
    except Exception as error:
        raise Broken(f"it does not survive pickling: {error!r}", cause) from error
    what, outputs = "pickling changed its output", {"Output": expected, "After pickling": output}
    subject.require_same(items, what, cause, outputs)


def concurrent_safe(subject: Subject, items: Items) -> None:
    singles, shared = subject.splittings(items)[-1], subject.fresh()
    inputs = [singles[start:] + singles[:start] for start in range(_THREADS)]
    expected = list(map(subject.output, inputs))
    cause = "it keeps the state of a run on itself, and not in local variables."
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(_THREADS) as pool:
            outputs = list(pool.map(partial(subject.run, step=shared), map(Feed, inputs)))
    except Exception as error:
        raise Broken(f"shared by threads, it raised {error!r}", cause) from error
    finally:
        sys.setswitchinterval(interval)
    for given, alone, output in zip(inputs, expected, outputs, strict=True):
        subject.require_same(
            items,
            "threads that share it disturb one another",
            cause,
            {"Output alone": alone, "Output when shared": output},
            shown={"Input": given},
        )


def _expected(reference: Reference, subject: Subject, items: Items) -> Output:
    try:
        result: Any = reference(unbatched(map(clone, items)))
        return Output([result] if is_frame(result) else result)
    except subject.allowed as error:
        raise Inconclusive from error
    except Exception as error:
        cause = "like= takes a list of inputs, or of row dicts, and returns a list of outputs."
        raise Broken(f"the reference raised {error!r}", cause, {"Input": items}) from error


def like(reference: Reference, subject: Subject, items: Items) -> None:
    expect = partial(_expected, reference, subject)
    for given in (items, []):
        output, expected = subject.output(given), expect(given)
        as_table = any(map(is_frame, [*output, *expected]))
        rows = rows_in(output, as_table=as_table), rows_in(expected, as_table=as_table)
        if same(*rows):
            continue
        # A reference that sorts means its order, although a sort cannot keep the input's.
        in_order = subject.order_matters or subject.once(
            "sorts", partial(only_moves_results, subject, expect)
        )
        if not same(*rows, in_order=in_order):
            raise Broken(
                "its output is not that of the reference",
                "the step is wrong for the input shown, or else the reference is.",
                {"Input": given},
                differing={"Output": output, "Reference": expected},
                in_order=in_order,
            )


def users_law(law: Callable[[Any, Any], object], subject: Subject, items: Items) -> None:
    output = subject.output(items)
    arguments: Any = list(map(clone, items)), list(map(clone, output))
    if _are_tables(items):
        as_table = not output or _are_tables(output)
        arguments = Batch(gather(items)), Batch(gather(output)) if as_table else arguments[1]
    cause = "the step does not do what this law of yours says, for the input shown."
    try:
        verdict = law(*arguments)
    except Exception as error:
        raise Broken(f"the law raised {error!r}", cause, {"Output": output}) from error
    if verdict is not None and not (verdict.as_py() if isinstance(verdict, pa.Scalar) else verdict):
        raise Broken(f"the law returned {verdict!r}", cause, {"Output": output})
