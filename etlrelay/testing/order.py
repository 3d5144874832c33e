"""The law `keeps_order`, which must tell a step that reorders from one that flushes at the end.

More input may *replace* the last results, as when a chunk or a run grows. It may not *move* them.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from enum import Enum, auto
from functools import partial
from typing import Any

from more_itertools import all_equal

from etlrelay.testing.compare import Items, rows_in, same, shared_start, surplus
from etlrelay.testing.examples import Long, pattern
from etlrelay.testing.subject import Output, Subject
from etlrelay.testing.tail import passage_of
from etlrelay.testing.verdict import Broken, Inconclusive

_CAUSE = "it sorts, reverses, or passes results on as they finish."
_GROWING_INPUTS = 16


class Change(Enum):
    """What more input did to the results that there were."""

    NOTHING = auto()
    REPLACED = auto()
    MOVED = auto()


def _change(early: Sequence[Any], later: Sequence[Any]) -> Change:
    start = shared_start(early, later)
    rest, new = list(early[start:]), list(later[start:])
    if not rest:
        return Change.NOTHING
    are_chunks = len(rest) == 1 and new and all(isinstance(x[0], tuple) for x in (rest, new))
    if are_chunks and len(rest[0]) < len(new[0]) and not surplus(rest[0], new[0]):
        return _change(rest[0], new[0])  # the last chunk has grown
    return Change.REPLACED if surplus(rest, new) else Change.MOVED


def _growths(subject: Subject, items: Items) -> list[tuple[Items, Items]]:
    """Pairs of inputs, of which the second starts with the rows of the first."""
    return [(items[:-1], items), (items[:1], subject.splittings(items)[0])]


def _short_growths(subject: Subject) -> Iterator[tuple[Items, Items]]:
    for example in subject.examples.accepted:
        yield from _growths(subject, example)
    for length in range(1, _GROWING_INPUTS):
        shorter, longer = (subject.examples.values.at(pattern(n)) for n in (length, length + 1))
        yield shorter, longer


def _changes(subject: Subject, output_of: Callable[[Items], Output]) -> set[Change]:
    changes: set[Change] = set()
    endings = []
    for start, whole in _short_growths(subject):
        with suppress(Inconclusive):
            early, later = output_of(start).rows, output_of(whole).rows
            changes.add(_change(early, later))
            endings += later[-1:]
    # A footer that is always the same seems to move, and is really written anew.
    return changes | {Change.REPLACED} if all_equal(endings) else changes


def only_moves_results(subject: Subject, output_of: Callable[[Items], Output]) -> bool:
    changes = _changes(subject, output_of)
    return Change.MOVED in changes and Change.REPLACED not in changes


def keeps_order(subject: Subject, items: Items) -> None:
    for start, whole in _growths(subject, items):
        early, output = subject.output(start), subject.output(whole)
        if _change(early.rows, output.rows) is not Change.MOVED:
            continue
        # The results of a step that replaces some may seem to move, by chance.
        changes = subject.once("changes", partial(_changes, subject, subject.output))
        if Change.REPLACED not in changes:
            raise Broken(
                "more input changed the start of the output",
                _CAUSE,
                {"Input": whole, "Its start": start},
                differing={"Output": output, "Output of its start": early},
            )
    if isinstance(items, Long) and (passage := passage_of(subject)) is not None:
        given, results, expected = passage.trial(len(rows_in(items)))
        rows = rows_in(results), rows_in(expected)
        if not same(*rows) and same(*rows, in_order=False):
            differing = {"Output": results, "Expected": expected}
            what = "it kept the order of a shorter input, and not of this one"
            raise Broken(what, _CAUSE, {"Input": given}, differing=differing)
