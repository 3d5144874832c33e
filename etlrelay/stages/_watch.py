"""Stages that watch items go by."""

import logging
from collections.abc import Iterable, Iterator

from etlrelay.core._contracts import Traits
from etlrelay.core._describe import Described
from etlrelay.core._errors import needs_extra
from etlrelay.core._extension import PassthroughStage
from etlrelay.core._kinds import rows_in
from etlrelay.core._operator import T
from etlrelay.core._run import Run
from etlrelay.core._wanted import Wanted

_logger = logging.getLogger("etlrelay")


class Debug(Described, PassthroughStage):
    """Log each item to the `etlrelay` logger, at the DEBUG level.

    >>> list(Debug("parsed").stream([1]))
    [1]
    """

    def __init__(self, label: str = "debug") -> None:
        self._text = label

    def traits(self) -> Traits:
        return Traits(stateless=True)

    def stream_in(self, run: Run, items: Iterable[T], /) -> Iterator[T]:
        for position, item in enumerate(items):
            _logger.debug("%s: item %d: %r", self._text, position, item)
            yield item


class Progress(Described, PassthroughStage):
    """Show the rows so far and their rate, in a terminal or a notebook.

    >>> list(Progress().stream([1]))
    [1]
    """

    def __init__(self) -> None:
        with needs_extra("progress"):
            import tqdm  # noqa: F401

    def traits(self) -> Traits:
        return Traits(stateless=True)

    def needs(self, later: Wanted, /) -> Wanted:
        return later.every_row()

    def stream_in(self, run: Run, items: Iterable[T], /) -> Iterator[T]:
        from tqdm.auto import tqdm

        # tqdm's monitor is a thread that would outlive the run.
        unmonitored = type("Bar", (tqdm,), {"monitor_interval": 0})
        with unmonitored(unit=" rows", unit_scale=True, miniters=1) as bar:
            for item in items:
                bar.update(rows_in(item))
                yield item
