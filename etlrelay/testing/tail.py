"""The law `keeps_tail`, for a step that gives one result for each row or item, perhaps in chunks.

A filter, a sampler and a window also give fewer results than they take. To tell them apart, the
step gets a few values many times over, in no order. It *passes everything on* if each result
depends only on the value in the same place.
"""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement
from typing import Any

from more_itertools import all_equal

from etlrelay.testing.compare import Items, rows_in, unbatched, unchunked
from etlrelay.testing.examples import Long, pattern
from etlrelay.testing.subject import Subject
from etlrelay.testing.verdict import Broken, Inconclusive

View = Callable[[Items], Items]

# The longer ones are for a step with a large buffer, which gives nothing for the shorter.
_TRIAL_LENGTHS = (97, 673, 6733, 25013)
# Where a buffer of a usual size is just full, or has just one item.
_ROUND_LENGTHS = (100, 101, 2000, 2001, 2048)
_ENOUGH_RESULTS = 32
_SECONDS_FOR_A_TRIAL = 4


def _chunks_opened(output: Items) -> Items:
    return unbatched(unchunked(output))


def _lists_inside(output: Items) -> Items:
    """For chunks that come with a label, as `(key, chunk)` or `{"items": chunk}`."""
    records = (item.values() if isinstance(item, Mapping) else unchunked([item]) for item in output)
    return _chunks_opened([each for parts in records for each in parts if isinstance(each, list)])


VIEWS = (unbatched, _chunks_opened, _lists_inside)


def _results(subject: Subject, view: View, places: list[int]) -> Items:
    return view(subject.output(_input(subject, places)))


def _input(subject: Subject, places: list[int]) -> Items:
    return subject.once(("input", *places), partial(subject.examples.values.at, places))


@dataclass(frozen=True)
class Passage:
    """How a step passes everything on, as a trial on `pattern(length)` showed."""

    subject: Subject
    view: View  # the single results in an output
    length: int
    result_for: dict[int, Any]  # by the place of a value; empty if only their count is known

    def trial(self, length: int) -> tuple[Items, Items, Items]:
        """An input, its results, and the results that it should have."""
        places = pattern(length)
        if not self.result_for.keys() >= set(places):
            raise Inconclusive
        expected = [self.result_for[place] for place in places]
        return _input(self.subject, places), _results(self.subject, self.view, places), expected

    def once_more_follows(self, items: Items) -> Items | None:
        """The results for `items` when more input follows them, if there is one for each."""
        more, count = _input(self.subject, pattern(self.length)), len(rows_in(items))
        results = self.view(self.subject.output(items + more))
        if self.result_for:
            later = results[count : count + _ENOUGH_RESULTS]
            if len(later) < _ENOUGH_RESULTS or not _starts(self.trial(self.length)[2], later):
                return None
        return results[:count]

    def repeats_its_end(self) -> bool:
        """True if its extra results are always copies of the last ones, as no footer is."""
        trials = (self.trial(length) for length in range(1, _ENOUGH_RESULTS))
        extras = [(results[len(expected) :], expected) for _, results, expected in trials]
        repeats = [_starts(expected[::-1], extra[::-1]) for extra, expected in extras if extra]
        return len(repeats) > 2 and all(repeats)


def _starts(whole: Items, start: Items) -> bool:
    return rows_in(whole[: len(start)]) == rows_in(start)


def passage_of(subject: Subject) -> Passage | None:
    return subject.once("passage", partial(_find_passage, subject))


def _find_passage(subject: Subject) -> Passage | None:
    examples = subject.examples
    if not subject.is_deterministic or len(examples.values) < 2:
        return None
    pace = examples.seconds / examples.rows
    with suppress(Inconclusive):
        for length in examples.lengths(_TRIAL_LENGTHS) or _TRIAL_LENGTHS[:1]:
            if pace * length > max(_SECONDS_FOR_A_TRIAL, examples.seconds):
                break
            started = time.monotonic()
            count = max(len(_results(subject, view, pattern(length))) for view in VIEWS)
            pace = (time.monotonic() - started) / length
            if count >= _ENOUGH_RESULTS:
                return next(filter(None, (_passage(subject, v, length) for v in VIEWS)), None)
    return None


def _passage(subject: Subject, view: View, length: int) -> Passage | None:
    places = pattern(length)
    results = _results(subject, view, places)
    if len(results) < _ENOUGH_RESULTS:
        return None
    result_for = dict(reversed(list(zip(places, results, strict=False))))
    expected = [result_for[place] for place in places[: len(results)]]
    if _starts(results, expected) and not all_equal(rows_in(expected)):
        return Passage(subject, view, length, result_for)

    def count(length: int, variant: int = 0) -> int:
        return len(_results(subject, view, pattern(length, variant)))

    # Results that depend on more than their value, such as numbered ones, may still show a buffer:
    # they are all there when it has just been emptied, and at no length next to that.
    full = len(results)
    is_buffered = full < length and all(
        count(length, variant) == count(full, variant) == full > count(full - 1, variant) + 1
        for variant in range(3)
    )
    return Passage(subject, view, length, {}) if is_buffered else None


def keeps_tail(subject: Subject, items: Items) -> None:
    output = subject.output(items)
    if (passage := passage_of(subject)) is None:
        return
    results, count = passage.view(output), len(rows_in(items))
    if len(results) < count and (later := passage.once_more_follows(items)) is not None:
        raise Broken(
            f"it passes everything on, but lost the last {count - len(results):,} of {count:,}",
            "a buffer is not flushed after the loop, or an item that was read ahead is dropped.",
            differing={"Output": results, "Output if more input follows": later},
        )
    if len(results) > count and subject.once("repeats", passage.repeats_its_end):
        raise Broken(
            f"it passes everything on, but gave the last {len(results) - count:,} twice",
            "a buffer is flushed after the loop, although it has been yielded already.",
            differing={"Output": results, "Expected": results[:count]},
        )
    for length in (count, *_ROUND_LENGTHS) if isinstance(items, Long) else ():
        if passage.length < length <= count:
            _keeps_passing_on(passage, length)


def _keeps_passing_on(passage: Passage, length: int) -> None:
    """Values that all got through a shorter trial must all get through a longer one, once."""
    subject = passage.subject
    _, short_results, short_expected = passage.trial(passage.length)
    if len(short_results) != len(short_expected):
        return
    given, results, expected = passage.trial(length)
    rows = rows_in(results)
    if len(rows) == length or len(rows) in _limits(subject):
        return
    is_by_position = len(_results(subject, passage.view, pattern(length, 1))) == len(rows)
    known = rows_in(passage.result_for.values())
    if is_by_position and all(row in known for row in rows):
        raise Broken(
            f"it passes a shorter input on, but gave {len(rows):,} results for {length:,}",
            "a limit is written into it, or items are lost or kept when a buffer is just full.",
            {"Input": given},
            differing={"Output": results, "Expected": expected},
        )


def _limits(subject: Subject) -> set[int]:
    """The counts at which a step may mean to stop: a number it was given, or so many chunks."""
    numbers = {1, *(value for value in subject.arguments() if type(value) is int)}
    return {size * count for size, count in combinations_with_replacement(numbers, 2)}
