"""`Run`: what a source, step or sink can ask of the run that it is part of."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from etlrelay.core.protocols import Processor, Sink, Source, Stage
from etlrelay.core.scope import Scope
from etlrelay.core.wanted import EVERYTHING, Wanted

T = TypeVar("T")
U = TypeVar("U")


class Run(ABC):
    """One run of a chain. Its methods may be called from any thread."""

    def __init__(self, scope: Scope | None = None) -> None:
        self._scope = scope or Scope()
        self._reject_watchers: tuple[Callable[[], object], ...] = ()

    def resource(self, key: Hashable, create: Callable[[], T], *, per_commit: bool = False) -> T:
        """The run's one value for `key`, which `create` makes on first use.

        With `per_commit=True`, each segment of a checkpoint gets a new one.
        """
        return (self._scope.owner if per_commit else self._scope.root).resource(key, create)

    def cleanup(self, action: Callable[[], object]) -> None:
        """Call `action` after the commit or the abort, however the run went. The newest goes first.

        If a resource's `create` asks for it, it waits as long as that resource lives.
        """
        self._scope.cleanup(action)

    def after_commit(self, action: Callable[[], object]) -> None:
        """Call `action` once every sink has committed, and never if one has not."""
        self._in_commit(lambda run: run._scope.commit.afterwards.append(action))

    def on_stop(self, action: Callable[[], object]) -> None:
        """Call `action` as soon as no more items are wanted, to wake a thread that is waiting."""
        self._scope.on_stop(action)

    def sleep(self, seconds: float) -> None:
        """Wait. If the run stops meanwhile, raise `GeneratorExit` to unwind the caller."""
        self._scope.stopped.wait(seconds)
        self._scope.check()

    def temporary_folder(self) -> Path:
        """A new, empty folder, which a clean-up removes."""
        import shutil
        import tempfile

        folder = tempfile.mkdtemp(prefix="etlrelay-")
        self.cleanup(partial(shutil.rmtree, folder, ignore_errors=True))
        return Path(folder)

    def claim(self, target: Hashable, name: str, *, alone: bool = True) -> None:
        """Refuse two sinks on `target` if either needs it `alone`, as one would undo the other."""
        claims = self.resource((Run.claim, target), list[bool], per_commit=True)
        claims.append(alone)
        if len(claims) > 1 and (alone or claims[0]):
            raise ValueError(
                f"two sinks of this run write {name}. Give each a target of its own; "
                "several steps can share one Rejects object."
            )

    def is_claimed(self, target: Hashable) -> bool:
        """True if a sink of this run has claimed `target`."""
        return bool(self.resource((Run.claim, target), list[bool], per_commit=True))

    @property
    def segment(self) -> str | None:
        """The checkpoint's id and the number of this segment, or None without a checkpoint."""
        segment = self._scope.commit.segment
        return None if segment is None else segment.name

    def segment_folder(self) -> Path | None:
        """A folder that outlives a crash, until this segment has committed.

        None if nothing will ever be recovered, because no checkpoint is saved.
        """
        segment = self._scope.commit.segment
        return None if segment is None else segment.folder()

    @abstractmethod
    def read(self, source: Source[T], wanted: Wanted = EVERYTHING) -> Generator[T, None, None]:
        """The items of another source, read inside this run. Close it if you stop early."""

    @abstractmethod
    def stream(
        self, step: Stage[T, U] | Processor[T, U] | Callable[[T], U], items: Iterable[T]
    ) -> Iterator[U]:
        """Another step, applied to `items` inside this run."""

    @abstractmethod
    def bind(self, processor: Processor[T, U] | Callable[[T], U]) -> Callable[[T], U]:
        """Another processor, or a chain of them, as a function that works inside this run."""

    @abstractmethod
    def write(self, sink: Sink[T], items: Iterable[T]) -> None:
        """Write `items` to another sink. If that is transactional, it commits with this run."""

    def _in_commit(self, action: Callable[["Run"], Any]) -> None:
        """Call `action` with the run whose commit holds the item that is being worked on."""
        action(self)
