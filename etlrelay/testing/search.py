"""Looking for the first broken law, and for the smallest input that breaks it."""

import time
from bisect import bisect_left
from collections.abc import Callable, Mapping
from contextlib import suppress

from etlrelay.testing.compare import Items, rows_in
from etlrelay.testing.deadline import progress
from etlrelay.testing.examples import Examples, explore
from etlrelay.testing.verdict import Broken, Inconclusive, failure

Law = Callable[[Items], None]

# These take many runs, and depend little on the values, so they get only some short examples.
_COSTLY = (
    "starts_afresh",
    "cleans_up",
    "hidden_until_commit",
    "aborts_cleanly",
    "recovers",
    "stateless",
)
_ONE_IN = 4
# A law gets a longer input only if that should take no more than this, or than its short ones did.
_SECONDS_FOR_A_CRASH = 6
_SECONDS_FOR_A_LAW = 2


class Search:
    """One bug often breaks several laws, and the earliest of `laws` is the most telling."""

    def __init__(self, laws: Mapping[str, Law], examples: Examples) -> None:
        self._laws, self._examples = laws, examples
        self._seconds = dict.fromkeys(laws, 0.0)
        self._found: tuple[str, Broken, Items] | None = None

    def failure(self, subject: str) -> AssertionError | None:
        self._among_short_inputs()
        if self._found is not None:
            return failure(subject, *self._found)
        if self._examples.accepted:
            self._among_long_inputs()
        if self._found is None:
            return None
        name, broken, example = self._found
        rows = len(rows_in(broken.shown.get("Input", example)))
        return failure(subject, name, broken, example, f" on an input of length {rows:,}")

    def _breaks(self, name: str, example: Items) -> bool:
        progress()
        started = time.monotonic()
        try:
            with suppress(Inconclusive):
                self._laws[name](example)
        except Broken as broken:
            self._found = name, broken, example
            return True
        finally:
            self._seconds[name] += time.monotonic() - started
        return False

    def _among_short_inputs(self) -> None:
        candidates = list(self._laws)
        for number, example in enumerate(self._examples.short):
            for index, name in enumerate(candidates):
                if (name not in _COSTLY or number % _ONE_IN == 0) and self._breaks(name, example):
                    del candidates[index:]
        if self._found is not None:
            self._shrink(self._found[0])

    def _shrink(self, name: str) -> None:
        def test(example: Items) -> None:
            if self._breaks(name, example):
                raise AssertionError(name)

        with suppress(Exception):  # the failure itself, or Hypothesis finding that it is flaky
            explore(test, self._examples.strategy, self._examples.most, shrinks=True)

    def _among_long_inputs(self) -> None:
        allowed = {
            name: max(spent, _SECONDS_FOR_A_CRASH if name == "no_crash" else _SECONDS_FOR_A_LAW)
            for name, spent in self._seconds.items()
        }
        names, passed, rows_timed = list(self._laws), 0, self._examples.rows
        for length in self._examples.lengths():
            growth = length / rows_timed
            slow = [name for name in names if self._seconds[name] * growth > allowed[name]]
            names = [name for name in names if name not in slow]
            if "no_crash" in slow or not names:  # the others reuse its outputs, and only seem fast
                return
            self._seconds = dict.fromkeys(names, 0.0)
            example = self._examples.long(length)
            for name in names:
                if self._breaks(name, example):
                    self._shorten(name, range(passed + 1, length))
                    return
            passed = rows_timed = length

    def _shorten(self, name: str, lengths: range) -> None:
        bisect_left(lengths, True, key=lambda n: self._breaks(name, self._examples.long(n)))
