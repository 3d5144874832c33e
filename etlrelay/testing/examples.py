"""The inputs of a check: short ones from Hypothesis, and long ones made of the same values."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import count, islice
from random import Random
from typing import Any

import pyarrow as pa
from hypothesis import HealthCheck, Phase, Verbosity, given, seed, settings
from hypothesis import strategies as st
from more_itertools import chunked, flatten, map_reduce

from etlrelay.core.errors import require_count
from etlrelay.tables.values.batch import Batch
from etlrelay.testing.compare import Items, rows_in
from etlrelay.testing.deadline import progress
from etlrelay.testing.strategies import (
    bulk_streams,
    is_filled,
    listed,
    nonempty_streams,
    plain_items,
)

# Primes, so that a buffer of any size is left with a remainder.
_LENGTHS = (37, 151, 601, 2503)
# Fewer examples than this ask for a quick check, whose long inputs hold so many values for each.
_THOROUGH = 25
_VALUES_PER_EXAMPLE = 130
_FEW_VALUES = 8
_DRAWING_SECONDS = 0.75
_BATCH_SIZES = (1, 1, 2, 3, 5, 8)
# So many short examples of several items, with no repeat in any, show that values are unique.
_PROOF_OF_UNIQUENESS = 4


class Long(list[Any]):
    """An input that is not one of the short examples."""


def explore(
    test: Callable[[Items], None],
    examples: st.SearchStrategy[Items],
    most: int,
    *,
    shrinks: bool = False,
) -> None:
    # Seeded, and without a database, so that a check gives the same verdict everywhere.
    @seed(0)
    @settings(
        settings.get_profile("default"),
        max_examples=most,
        database=None,
        deadline=None,
        phases=[Phase.generate, Phase.shrink] if shrinks else [Phase.generate],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    @given(examples)
    def run(example: Items) -> None:
        progress()
        test(example)

    run()


class Examples:
    """`accepts` is called once on each short example, before anything else is."""

    def __init__(self, inputs: Any, most: int, accepts: Callable[[Items], bool]) -> None:
        self._inputs = inputs
        self.strategy, self.most = nonempty_streams(inputs), require_count("max_examples", most)
        self.is_thorough = most >= _THOROUGH
        # Chance alone might leave out one of the user's own.
        own = filter(is_filled, islice(listed(inputs), _FEW_VALUES * most))
        self.short: list[Items] = []
        explore(self.short.append, self.strategy, most)
        self.short += chunked(own, _FEW_VALUES)
        self.accepted: list[Items] = []
        self.refused: list[Items] = []
        started = time.monotonic()
        for example in self.short:
            (self.accepted if accepts(example) else self.refused).append(example)
        self.seconds = time.monotonic() - started
        self.rows = sum(len(rows_in(example)) for example in self.short)

    @cached_property
    def values(self) -> "Values":
        """Those of the short examples that got through."""
        return Values(list(flatten(self.accepted)))

    @cached_property
    def _many_values(self) -> "Values":
        known = self.values.items
        if self.refused:  # a new value might be refused too, and spoil the whole input
            return self.values
        if own := listed(self._inputs):
            return Values(known + list(filter(is_filled, own[: _LENGTHS[-1]])))
        return Values(known + (plain_items(self._inputs, known) or self._drawn_in_bulk()))

    def _drawn_in_bulk(self) -> Items:
        more: Items = []
        deadline = time.thread_time() + _DRAWING_SECONDS

        def keep(example: Items) -> None:
            if time.thread_time() > deadline:
                raise TimeoutError
            more.extend(example)

        with suppress(Exception):  # out of time, or the values are too large to draw in bulk
            explore(keep, bulk_streams(self._inputs), self.most // 4 + 1)
        return more

    @cached_property
    def are_unique(self) -> bool:
        """True for a strategy such as that of UUIDs, whose user may count on no repeats."""
        several = [rows for rows in map(rows_in, self.short) if len(rows) > 1]
        repeats = (row in rows[:index] for rows in several for index, row in enumerate(rows))
        return len(several) >= _PROOF_OF_UNIQUENESS and not any(repeats)

    def lengths(self, among: Sequence[int] = _LENGTHS) -> list[int]:
        """Those that a long input may have."""
        first = self.short[0][0]
        values = _VALUES_PER_EXAMPLE * self.most
        rows = values // len(first.schema) if isinstance(first, Batch) and first.schema else values
        return [length for length in among if self.is_thorough or length <= rows]

    def long(self, length: int) -> Long:
        """`length` rows of many values, with repeats near and far. A longer one starts the same."""
        values = self._many_values
        places = range(len(values)) if self.are_unique else _wandering(len(values))
        return Long(values.at(list(islice(places, length))))


def _wandering(size: int) -> Iterator[int]:
    random = Random(0)
    for place in count():
        yield place % size
        while random.random() < 0.1:
            yield random.choice([place, random.randint(0, place)]) % size


def pattern(length: int, variant: int = 0) -> list[int]:
    """Places among a few values, in no order. A longer one starts the same."""
    return Random(variant).choices(range(_FEW_VALUES), k=length)


class Values:
    """The distinct items among `items`, or if they are batches, the distinct rows."""

    def __init__(self, items: Items) -> None:
        self._table = None
        if items and all(isinstance(item, Batch) for item in items):
            # Where a strategy decides a column's type, batches differ, and may not mix.
            alike = map_reduce(items, lambda batch: tuple(batch.schema))
            items = max(alike.values(), key=len)
            with suppress(pa.ArrowException):  # a type that Arrow cannot pick rows of
                table = pa.concat_tables(batch.table for batch in items).combine_chunks()
                table.take([0])
                self._table = table
        self.items = items
        rows = rows_in(items) if self._table is not None else [(*rows_in([x]),) for x in items]
        self._places = list({_key(row): place for place, row in enumerate(rows)}.values())
        Random(0).shuffle(self._places)

    def __len__(self) -> int:
        return len(self._places)

    def at(self, places: Sequence[int]) -> Items:
        """A stream of the values at `places`. Its batches, if it has any, grow as it goes."""
        chosen = [self._places[place % len(self)] for place in places]
        if self._table is None:
            return [self.items[place] for place in chosen]
        table, random = self._table.take(pa.array(chosen, pa.int64())), Random(0)
        batches, start = [], 0
        while start < len(table):
            size = random.choice(_BATCH_SIZES) * (1 + start // 100)
            batches.append(Batch(table.slice(start, size)))
            start += size
        return batches


def _key(row: object) -> object:
    try:
        hash(row)
    except TypeError:
        return repr(row)
    return row
