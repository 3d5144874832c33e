"""The sink that is being checked, and what it has stored."""

from functools import partial
from typing import Any

from etlrelay.core.functions import as_source
from etlrelay.core.kinds import is_frame
from etlrelay.core.operator import BaseSink
from etlrelay.runtime.copies import clone
from etlrelay.testing.compare import Items, Rows, rows_in, same, shared_start, surplus, unbatched
from etlrelay.testing.probes import Feed, raised_by, unwrapped
from etlrelay.testing.verdict import Broken, Inconclusive


def rows_of(items: Items) -> Rows:
    """Storage keeps rows, and does not know whether they came as dicts or in batches."""
    return rows_in(items, as_table=True)


class Storage:
    def __init__(self, sink: BaseSink[Any], read_back: Any, *, in_order: bool) -> None:
        self.sink, self._read_back, self._in_order = sink, read_back, in_order

    def suited(self, inputs: Any) -> Any:
        """`inputs`, without what this kind of sink need not take."""
        return inputs

    def write(self, items: Items, error: Exception | None = None) -> Exception | None:
        """One run, whose input ends with `error` if that is given. Returns what it raised."""
        return raised_by(partial(unwrapped(self.sink).write, Feed(items, error)))

    def read(self) -> Items:
        stored = self._read_back() if callable(self._read_back) else as_source(self._read_back)
        return [stored] if is_frame(stored) else list(map(clone, stored))

    def after(self, items: Items) -> Items:
        """What is stored after a successful run."""
        if (error := self.write(items)) is not None:
            raise Inconclusive from error
        return self.read()

    def settled(self, items: Items) -> Items:
        """What is stored after small runs, of which the first takes up any earlier failure."""
        self.write(items[:1])
        return self.after(items[:1])

    def require_unchanged(
        self, before: Items, what: str, cause: str, after: Items | None = None
    ) -> None:
        after = self.read() if after is None else after
        if not same(rows_of(after), rows_of(before), in_order=self._in_order):
            differing = {"Stored before": before, "Stored after": after}
            raise Broken(what, cause, differing=differing, in_order=self._in_order)

    def require_added_once(self, before: Items, after: Items, items: Items, when: str = "") -> None:
        """Break unless `after` is `items`, behind some or all of `before`."""
        if extra := self._strays(before, after, items, among=items):
            raise Broken(
                f"{when}it stored rows twice: {len(extra):,} too many",
                "a buffer is not emptied once it is written, or a write or a commit is repeated.",
                {"Stored before": before, "Stored after": after},
            )
        old, written, stored = map(rows_of, (before, items, after))
        if stored[-len(written) :] == written:
            return
        if not self._in_order and any(
            same(stored, rows, in_order=False) for rows in (written, old + written)
        ):
            return
        # An appending sink's earlier rows are no part of the difference.
        start = max((0, len(old)), key=lambda start: shared_start(stored[start:], written))
        raise Broken(
            f"{when}what it stored does not end with its input",
            "a last buffer is not flushed, or a value changes on its way to storage. "
            "If the storage keeps no order, pass skip=['keeps_order'].",
            differing={"Input": items, "Stored": unbatched(after)[start:] if start else after},
            in_order=self._in_order,
        )

    def require_no_carry_over(self, before: Items, items: Items, failed: str) -> None:
        """Break if the run after one that failed on `items` commits some of them."""
        cause = "it keeps pending rows on itself, or in an open transaction, from run to run."
        if (error := self.write(items[:1])) is not None:
            raise Broken(f"after {failed}, the next raised {error!r}", cause) from error
        if extra := self._strays(before, after := self.read(), items[:1], among=items):
            raise Broken(
                f"the rows of {failed} were committed with the next: {len(extra):,} too many",
                cause,
                {"Stored before": before, "Next input": items[:1], "Stored after": after},
            )

    def _strays(self, before: Items, after: Items, written: Items, among: Items) -> Rows:
        """The rows of `among` that are stored more often than writing `written` explains."""
        extra = surplus(rows_of(after), rows_of(before + written))
        candidates = rows_of(among) if extra else []
        return [row for row in extra if row in candidates]
