"""`ItemStage`: a stage that is written once, for blocking and async streams alike."""

from collections.abc import Iterable, Iterator

from etlrelay.core.astream import Fed
from etlrelay.core.extension import RunStage
from etlrelay.core.protocols import In, Out
from etlrelay.core.run import Run


class ItemStage(RunStage[In, Out], Fed):
    """A stage that deals with each item as it is handed one, and so works under `astream` too.

    Subclasses define `feeder`.

    >>> from etlrelay.core.astream import Feeder
    >>> class Twice(ItemStage[int, int]):
    ...     def feeder(self, run):
    ...         return Feeder(lambda item: (item, item))
    >>> list(Twice()([1]))
    [1, 1]
    """

    def stream_in(self, run: Run, items: Iterable[In], /) -> Iterator[Out]:
        feeder = self.feeder(run)
        feed = feeder.feed
        for item in () if feeder.is_done else items:
            yield from feed(item)
            if feeder.is_done:
                break
        yield from feeder.flush()
