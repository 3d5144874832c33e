"""Stages that watch items go by."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

from etlrelay.core._base import Columns, Passthrough, T
from etlrelay.core._describe import Described
from etlrelay.core._errors import needs_extra
from etlrelay.core._kinds import is_frame
from etlrelay.core._run import Run

_logger = logging.getLogger("etlrelay")


def rows_in(item: Any) -> int:
    return len(item) if is_frame(item) else 1


class Debug(Described, Passthrough):
    """Log each item to the `etlrelay` logger, at the DEBUG level.

    >>> list(Debug("parsed").stream([1]))
    [1]
    """

    def __init__(self, label: str = "debug") -> None:
        self._text = label

    def _needs(self, later: Columns) -> Columns:
        return None

    def _stream(self, items: Iterable[T], run: Run) -> Iterator[T]:
        for position, item in enumerate(items):
            _logger.debug("%s: item %d: %r", self._text, position, item)
            yield item


class Progress(Described, Passthrough):
    """Show the rows so far and their rate, in a terminal or a notebook.

    >>> list(Progress().stream([1]))
    [1]
    """

    def __init__(self) -> None:
        with needs_extra("progress"):
            import tqdm  # noqa: F401

    def _stream(self, items: Iterable[T], run: Run) -> Iterator[T]:
        from tqdm.auto import tqdm

        # tqdm's monitor is a thread that would outlive the run.
        unmonitored = type("Bar", (tqdm,), {"monitor_interval": 0})
        with unmonitored(unit=" rows", unit_scale=True, miniters=1) as bar:
            for item in items:
                bar.update(rows_in(item))
                yield item
