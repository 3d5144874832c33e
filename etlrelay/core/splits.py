"""What a source and a stage offer to a run that has an executor."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from typing import Any

from etlrelay.core.contracts import Wanted
from etlrelay.core.extension import NO_ITEM, ResumableSource, Splits
from etlrelay.core.protocols import Out, Source
from etlrelay.core.run import Run


@dataclass
class Trail:
    """What a split is read by, and what it leaves behind."""

    known: Any = None  # what the splits so far have shown, such as types. Replaced, never changed
    mark: Any = None  # what its source needs to make a position


class Split(ABC):
    """A piece of a source, which pickles. It may be read many times, and in any process."""

    name: str | None = None  # for a note on an exception
    stays = False  # only the driver can read it

    @abstractmethod
    def read(self, run: Run, trail: Trail, /) -> Iterable[Any]:
        """Its items."""

    def cut(self, run: Run, trail: Trail, /) -> Sequence["Split"]:
        """Smaller splits to read in its place, if it is large."""
        return ()

    def assumes(self, known: Any, /) -> Any:
        """As much of `known` as its items depend on."""
        return known

    def foresee(self, run: Run, known: Any, /) -> Any:
        """A cheap guess at what is known after it."""
        return known


@dataclass
class Splitting:
    """A source's splits, in order, and what is `known` before the first."""

    splits: Iterable[Split]
    known: Any = None
    moved: Any = None  # a position that comes before them all
    position_after: Callable[[Any, Trail], Any] = lambda split, trail: None
    end: Callable[[Any], object] = lambda known: None


class Divisible(ABC):
    """A source whose splits workers can read."""

    @abstractmethod
    def _splitting(self, run: Run, wanted: Wanted, count: int, /) -> Splitting:
        """All of it, if possible in `count` splits or more."""

    @abstractmethod
    def _splitting_from(self, run: Run, position: Any, wanted: Wanted, count: int, /) -> Splitting:
        """What follows a checkpoint's `position`."""


@dataclass
class _Named(Split):
    source: Source[Any]
    wanted: Wanted
    taken: int  # of its items, by an earlier run
    name: str = ""

    def read(self, run: Run, trail: Trail, /) -> Generator[Any, None, None]:
        with closing(run.read(self.source, self.wanted)) as items:
            yield from islice(items, self.taken, None)


class SplitSource(ResumableSource[Out], Divisible):
    """A source of pieces that need nothing of each other, so that workers can read them at once.

    A checkpoint knows each by its name, and counts the items of one that is half read.
    """

    @abstractmethod
    def splits(self) -> Mapping[str, Source[Out]]:
        """A source for each piece, in order. Each must pickle, and give the same items again."""

    def __left(self, run: Run, position: Any, wanted: Wanted) -> list[_Named]:
        saved = position or {}  # a count, or True for all
        return [
            _Named(source, wanted.every_row(), saved.get(name, 0), name)
            for name, source in run.complete(self.splits).items()
            if saved.get(name) is not True
        ]

    def resume_in(self, run: Run, position: Any, wanted: Wanted, /) -> Iterator[tuple[Out, Any]]:
        for split in self.__left(run, position, wanted):
            with closing(split.read(run, Trail())) as items:
                for count, item in enumerate(items, split.taken + 1):
                    yield item, Splits({split.name: count})
            yield NO_ITEM, Splits({split.name: True})

    def _splitting(self, run: Run, wanted: Wanted, count: int, /) -> Splitting:
        return self._splitting_from(run, None, wanted, count)

    def _splitting_from(self, run: Run, position: Any, wanted: Wanted, count: int, /) -> Splitting:
        left = self.__left(run, position, wanted)
        return Splitting(left, position_after=lambda split, _: Splits({split.name: True}))


class Halved(ABC):
    """A stage of which workers can do the first half, each for its own split."""

    @abstractmethod
    def _in_worker(self, items: Iterable[Any], /) -> Iterable[Any]: ...

    @abstractmethod
    def _from_partials(self, run: Run, partials: Iterable[Any], /) -> Iterable[Any]: ...


class Loading(ABC):
    """A step that reads a source of its own, which the driver does once for all the workers."""

    @abstractmethod
    def _loaded(self, run: Run, /) -> object:
        """A step like it, which has read that source."""


class Bundle(ABC):
    """The items that came of one split. A checkpoint's segment takes all of them or none."""

    fails = False  # its items are known to end in an error
    # Both are set once its items have ended.
    rows = 0  # of the source
    position: Any = None

    @abstractmethod
    def items(self) -> Iterator[Any]: ...
