"""`Window`, and its `group_by` for tables."""

from collections.abc import Callable
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from etlrelay.core.astream import Feeder
from etlrelay.core.contracts import Traits, Wanted
from etlrelay.core.describe import Described, Shown, describe_call
from etlrelay.core.lift import require_function
from etlrelay.core.operator import T
from etlrelay.core.run import Run
from etlrelay.runtime.item_stage import ItemStage
from etlrelay.runtime.rejects import Rejects, name_in_rejects, require_rejects
from etlrelay.stages.keyed import seconds_in
from etlrelay.tables.windows.items import ClosedWindow, FixedItems, SessionItems
from etlrelay.tables.windows.timeline import DAY, Span, Spans

if TYPE_CHECKING:
    from etlrelay.tables.expr.tree import Expr
    from etlrelay.tables.values.batch import Batch, TableLike

_GROUP_BY = "Window('column', ...).group_by('key', n=row_count())"


class Window(Described, ItemStage[T, ClosedWindow[T]]):
    """Gather items by their time, `on(item)`, and their `key(item)`.

    Windows last `size`, and one starts `every` so often; or they are sessions, which a `gap` ends.
    A window closes when a time passes its end by `wait`, or when nothing has come for `idle`. An
    item that is late, has no time, or is more than `future` ahead of the clock goes to `rejects`.

    Times are datetimes or dates with timedeltas, or numbers with numbers. Windows come out in order
    of their ends, and hold copies of the items. `wait` may change between runs. A session ends
    `gap` after its last item. For sessions, an item is late if it falls before the end of a closed
    session of its key, or if it is in no open session and its own would have closed.

    >>> [(w.start, w.end, w.items) for w in Window(abs, size=10).stream([1, 5, 12])]
    [(0, 10, [1, 5]), (10, 20, [12])]
    """

    def __init__(
        self,
        on: Callable[[T], Any] | str,
        *,
        size: Span | None = None,
        every: Span | None = None,
        gap: Span | None = None,
        wait: Span = 0,
        key: Callable[[T], object] | None = None,
        idle: timedelta | float | None = None,
        future: timedelta | None = DAY,
        rejects: Rejects | None = None,
        name: str | None = None,
    ) -> None:
        if isinstance(on, str) and key is not None:
            raise TypeError(f"the keys of a table go in group_by, and not in key=: {_GROUP_BY}")
        self._on = on if isinstance(on, str) else require_function(on, "on", "the item")
        self._key = None if key is None else require_function(key, "key", "the item")
        self._spans, self._idle = Spans(size, every, gap, wait, future), seconds_in("idle", idle)
        self._rejects, self._name = require_rejects(rejects), name

    def group_by(self, /, *keys: str, **columns: "Expr") -> "ItemStage[TableLike, Batch]":
        """For tables: `window_start`, `window_end`, `keys` and `columns`, for each group.

        It keeps partial totals and no rows, except the values for `median` and `count_distinct`.
        """
        if not isinstance(self._on, str):
            raise TypeError(f"group_by needs the name of a column of times: {_GROUP_BY}")
        return WindowGroupBy(self, self._on, keys, columns)

    def _traits(self, *settings: object) -> Traits:
        return Traits(
            inner=[self._rejects],
            stateful=True,
            name=self._name,
            settings=(self._spans.settings(), self._on, *settings),
            threaded=self._idle is not None,
        )

    def traits(self) -> Traits:
        return self._traits(self._key)

    def feeder(self, run: Run, /) -> Feeder:
        if isinstance(self._on, str):
            raise TypeError(
                f"a window on a column needs its aggregates: {_GROUP_BY}. For items, pass a "
                f"function, such as operator.itemgetter({self._on!r})."
            )
        kind = SessionItems if self._spans.is_session else FixedItems
        return kind(
            run,
            self._spans,
            self._idle,
            on=self._on,
            key=self._key,
            rejects=self._rejects,
            label=name_in_rejects(self, self._rejects),
        ).feeder()


class WindowGroupBy(Shown, ItemStage["TableLike", "Batch"]):
    """Checkpoints find its state by this class's name, and show that name."""

    def __init__(
        self, window: Window[Any], on: str, keys: tuple[str, ...], columns: dict[str, "Expr"]
    ) -> None:
        from etlrelay.tables.engine.partials import EXAMPLE, Aggregation
        from etlrelay.tables.values.types import require_names
        from etlrelay.tables.windows.totals import BOUNDS

        require_names("group_by", [*BOUNDS, *keys, *columns])
        if not keys and not columns:
            raise ValueError(f"group_by needs a key, or an aggregate {EXAMPLE}")
        self._window, self._on, self._aggregation = window, on, Aggregation(keys, columns)

    def __repr__(self) -> str:
        keys, columns = self._aggregation.keys, dict(self._aggregation.columns)
        return f"{self._window!r}.{describe_call('group_by', keys, columns)}"

    def traits(self) -> Traits:
        aggregates = {repr(node): operand for node, operand in self._aggregation.aggregates}
        return self._window._traits(self._aggregation.keys, aggregates)

    def needs(self, later: Wanted, /) -> Wanted:
        is_whole_row_kept = self._window._rejects is not None
        return Wanted(None if is_whole_row_kept else frozenset({self._on, *self._aggregation.uses}))

    def feeder(self, run: Run, /) -> Feeder:
        from etlrelay.tables.windows.totals import FixedTotals, SessionTotals

        window = self._window
        kind = SessionTotals if window._spans.is_session else FixedTotals
        return kind(
            run,
            window._spans,
            window._idle,
            on=self._on,
            aggregation=self._aggregation,
            rejects=window._rejects,
            step=self,
        ).feeder()
