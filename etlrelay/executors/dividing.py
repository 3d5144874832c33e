"""Which parts of a plan the workers run."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from more_itertools import chunked

from etlrelay.checkpoints.listed import Listed
from etlrelay.core.contracts import Declaring, Wanted, still_holds
from etlrelay.core.functions import SequenceSource
from etlrelay.core.inspect import inner_plans
from etlrelay.core.kinds import rows_in
from etlrelay.core.plan import Node, Plan, Role
from etlrelay.core.run import Run
from etlrelay.core.splits import Divisible, Loading, Split, Splitting, Trail
from etlrelay.executors.memory import may_remember
from etlrelay.runtime.copies import snapshot

_MOST_ITEMS = 10_000
_MOST_ROWS = 1 << 20


def divisible(source: Node, rows: float) -> Divisible:
    """`rows` is the size of a checkpoint's segments."""
    part = source.part
    if isinstance(part, SequenceSource):
        return _Sliced(part.target, rows)
    if not isinstance(part, Divisible):
        raise ValueError(
            f"{source.label} has no splits, so workers cannot share it. Read one FileSource, "
            "which takes a list of paths; a source(list) of items or batches; or an "
            "etlrelay.ext.SplitSource. Or leave out executor=, and give it to the slow step, as in "
            "Pipe(fn, executor=pool, concurrency=8)."
        )
    if not still_holds(part, "_splitting", ("read", "read_in", "read_from", "resume_in")):
        raise ValueError(
            f"{source.label} cannot be split, because that would skip its own way of reading. "
            "Move what that adds into a step after the source."
        )
    return part


def steps_for_workers(plan: Plan) -> Plan:
    """Those after the source, up to the first that may need the items of another split."""
    stays = (at for at, node in enumerate(plan[1:-1], 1) if not _may_go(node, is_outermost=True))
    return plan[1 : next(stays, -1)]


def _may_go(node: Node, *, is_outermost: bool = False) -> bool:
    part = node.part
    if node.per_segment:
        return False
    if not isinstance(part, Declaring):
        return node.role is Role.PROCESSOR and not may_remember(part)
    if not node.traits.parallel:
        return False
    if type(part).__module__.startswith("etlrelay.") and may_remember(part):
        return False
    if isinstance(part, Loading):
        return is_outermost
    return all(_may_go(inner) for plan in inner_plans(node) for inner in plan)


@dataclass
class _Slice(Split):
    items: list[Any]

    def read(self, run: Run, trail: Trail, /) -> Iterable[Any]:
        """Copies, since a step may change its item, and the split may be read again."""
        return map(snapshot, self.items)


class _Sliced(Divisible):
    """`source(a list or a range)`."""

    def __init__(self, items: Sequence[Any], rows: float) -> None:
        self._items, self._rows = items, min(rows, _MOST_ROWS)

    def _size(self, left: int, count: int) -> int:
        rows_each = rows_in(self._items[0]) if self._items else 1
        return int(max(1, min(left // count, _MOST_ITEMS, self._rows // max(rows_each, 1))))

    def _splitting(self, run: Run, wanted: Wanted, count: int, /) -> Splitting:
        return Splitting(map(_Slice, chunked(self._items, self._size(len(self._items), count))))

    def _splitting_from(self, run: Run, position: Any, wanted: Wanted, count: int, /) -> Splitting:
        size = self._size(len(self._items) - (position["items"] if position else 0), count)
        ends: dict[int, Any] = {}

        def slices() -> Iterator[Split]:
            for pairs in chunked(Listed(self._items).resume_in(run, position, wanted), size):
                (last, end), split = pairs[-1], _Slice([item for item, _ in pairs])
                ends[id(split)] = end(rows_in(last)) if callable(end) else end
                yield split

        return Splitting(slices(), position_after=lambda split, _: ends.pop(id(split)))
