"""Stages that watch items go by."""

import logging
from collections.abc import Iterable
from itertools import count
from typing import Any

from etlrelay.core.astream import Feeder
from etlrelay.core.contracts import STATELESS, Traits, Wanted
from etlrelay.core.describe import Described
from etlrelay.core.errors import needs_extra
from etlrelay.core.kinds import rows_in
from etlrelay.core.operator import AnyItem, T
from etlrelay.core.run import Run
from etlrelay.runtime.item_stage import ItemStage

_logger = logging.getLogger("etlrelay")


class Debug(Described, ItemStage[Any, Any], AnyItem):
    """Log each item to the `etlrelay` logger, at the DEBUG level.

    >>> list(Debug("parsed").stream([1]))
    [1]
    """

    def __init__(self, label: str = "debug") -> None:
        self._text = label

    def traits(self) -> Traits:
        return STATELESS

    def feeder(self, run: Run, /) -> Feeder:
        positions = count()

        def feed(item: T) -> Iterable[T]:
            _logger.debug("%s: item %d: %r", self._text, next(positions), item)
            return (item,)

        return Feeder(feed)


class Progress(Described, ItemStage[Any, Any], AnyItem):
    """Show the rows so far and their rate, in a terminal or a notebook.

    >>> list(Progress().stream([1]))
    [1]
    """

    def __init__(self) -> None:
        with needs_extra("progress"):
            import tqdm  # noqa: F401

    def traits(self) -> Traits:
        return STATELESS

    def needs(self, later: Wanted, /) -> Wanted:
        return later.every_row()

    def feeder(self, run: Run, /) -> Feeder:
        from tqdm.auto import tqdm

        # tqdm's monitor is a thread that would outlive the run.
        unmonitored = type("Bar", (tqdm,), {"monitor_interval": 0})
        bar = unmonitored(unit=" rows", unit_scale=True, miniters=1)
        run.cleanup(bar.close)

        def feed(item: T) -> Iterable[T]:
            bar.update(rows_in(item))
            return (item,)

        return Feeder(feed)
