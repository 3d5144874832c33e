"""Laws that hold a step to what it declares. In a chain, each step is held to its own word."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from etlrelay.checkpoints.checkpoint import Checkpoint, PerSegment
from etlrelay.checkpoints.refusals import require_segmentable
from etlrelay.core.contracts import EVERYTHING, Declaring
from etlrelay.core.extension import ResumableSource
from etlrelay.core.functions import as_step, sink
from etlrelay.core.inspect import inner_plans, sinks_of
from etlrelay.core.operator import chain_of
from etlrelay.core.plan import Node, Role
from etlrelay.runtime.copies import clone
from etlrelay.testing.compare import Items, rows_in, same
from etlrelay.testing.hints import hints_about, narrowed, wanted_rows
from etlrelay.testing.probes import Feed, fresh_copy, raised_by
from etlrelay.testing.strategies import is_filled
from etlrelay.testing.subject import Output, Subject
from etlrelay.testing.tail import VIEWS
from etlrelay.testing.verdict import Broken, Inconclusive


def _output(subject: Subject, nodes: tuple[Node, ...], items: Items) -> Output:
    outcome = subject.attempt(items, fresh_copy(chain_of(nodes))) if nodes else Output(items)
    if isinstance(outcome, Exception):
        raise Inconclusive from outcome
    return outcome


def _declaring(
    subject: Subject, items: Items, declares: Callable[[Node], bool]
) -> Iterator[tuple[Node, Items, Output]]:
    """Each step that `declares` something, with its input and its output."""
    plan = as_step(subject.step).__plan__()
    for at, node in enumerate(plan if subject.is_deterministic else ()):
        if declares(node) and (given := _output(subject, plan[:at], items)):
            is_alone = len(plan) == 1
            yield (
                node,
                given,
                subject.output(items) if is_alone else _output(subject, (node,), given),
            )


def _same_results(left: Items, right: Items) -> bool:
    """A step may end a chunk where a segment ends, and so reorder its results too."""
    views = ((rows_in(view(left)), rows_in(view(right))) for view in VIEWS)
    is_empty = not any(map(is_filled, [*left, *right]))
    return is_empty or any(a and same(a, b, in_order=False) for a, b in views)


def _runs_a_stage(node: Node) -> bool:
    """Then what it declares is only about its own share of the work."""
    plans = (plan for plan in inner_plans(node) if plan[0].role is not Role.SOURCE)
    return any(each.role is Role.STAGE or each.uses_hook for plan in plans for each in plan)


def stateless(subject: Subject, items: Items) -> None:
    def declares(node: Node) -> bool:
        return node.traits.stateless and not _runs_a_stage(node)

    for node, given, whole in _declaring(subject, items, declares):
        for cut in {1, len(given) // 2} - {0, len(given)}:
            parts = _output(subject, (node,), given[:cut]) + _output(subject, (node,), given[cut:])
            if not _same_results(whole, parts):
                raise Broken(
                    f"{node.label} says that it is stateless, but differs when it starts afresh",
                    "it remembers earlier items. Keep that in run.state(), and say stateful.",
                    {"Input": given},
                    differing={"Output": whole, f"Output if cut after {cut}": parts},
                    in_order=False,
                )


class _Arriving(ResumableSource[Any]):
    def __init__(self, items: Items) -> None:
        self._items = items

    def read_from(self, position: Any, /) -> Iterator[tuple[Any, int]]:
        start = position or 0
        return ((item, at) for at, item in enumerate(Feed(self._items[start:]), start + 1))


def _restarted(node: Node, items: Items) -> Items:
    """The output of three runs on one checkpoint, each by a new copy, as `items` arrive."""
    output: Items = []
    keep: Any = PerSegment(sink(lambda results: output.extend(map(clone, results))))
    rows = len(rows_in(items)) // 4 + 1
    with tempfile.TemporaryDirectory(prefix="etlrelay-") as folder:
        for end in sorted({1, len(items) // 2 + 1, len(items)}):
            pipeline = _Arriving(items[:end]) | fresh_copy(chain_of((node,))) | keep
            pipeline.run(checkpoint=Checkpoint(folder, rows=rows, final=end == len(items)))
    return output


def restarts(subject: Subject) -> None:
    def declares(node: Node) -> bool:
        is_refused = raised_by(lambda: require_segmentable((node,), is_saved=True))
        return node.traits.stateful and not is_refused and not any(sinks_of((node,)))

    cause = (
        "it keeps something outside run.state(), or there what is not plain data, or it flushes "
        "at the end of a segment although run.is_final is false."
    )
    for node, given, whole in _declaring(subject, subject.sample(), declares):
        try:
            output = _restarted(node, given)
        except Exception as error:
            if type(node.part).__module__.startswith("etlrelay."):
                continue  # ours refuse what they cannot save, and it may never have to be saved
            raise Broken(f"under a checkpoint, it raised {error!r}", cause) from error
        if not _same_results(whole, output):
            raise Broken(
                f"{node.label} says that it is stateful, but differs when it is restarted",
                cause,
                {"Input": given},
                differing={"Output": whole, "Output with restarts": output},
                in_order=False,
            )


def _passes_hints(node: Node) -> bool:
    return isinstance(node.part, Declaring) and type(node.part).needs is not Declaring.needs


def needs(subject: Subject) -> None:
    cause = "needs() leaves out a column that it reads, or passes on a hint about what it changes."
    for node, given, whole in _declaring(subject, subject.sample(), _passes_hints):
        for later in (EVERYTHING, *hints_about(whole, every_operator=False)):
            hint = node.needs(later)
            if replace(hint, counted=False) == EVERYTHING:
                continue
            if later.rows is not None and not subject.order_matters:
                continue
            less, what = narrowed(given, hint), f"{node.label} needs {hint} for {later}, but"
            if len(less) == len(given) and rows_in(less) == rows_in(given):
                continue
            output = subject.attempt(less, fresh_copy(chain_of((node,))))
            if isinstance(output, Exception):
                what = f"{what} given just that, it raised {output!r}"
                raise Broken(what, cause, {"Input": less}) from output
            found, expected = wanted_rows(output, later), wanted_rows(whole, later)
            if not same(rows_in(found), rows_in(expected), in_order=subject.order_matters):
                raise Broken(
                    f"{what} given just that, it differs",
                    cause,
                    {"Input": given, "With the hint": less},
                    differing={"Wanted output": expected, "Wanted output with the hint": found},
                    in_order=subject.order_matters,
                )
