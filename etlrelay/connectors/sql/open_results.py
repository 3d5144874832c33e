"""The queries that a run is still reading, which hold locks that its own DDL would wait for."""

import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from threading import Lock
from typing import IO, Any, Self, TypeVar

from etlrelay.ext import Run

T = TypeVar("T")


class OpenResults:
    def __init__(self) -> None:
        self._open: list[_Chunks] = []

    @classmethod
    def of(cls, run: Run) -> Self:
        return run.resource(OpenResults.of, cls)

    @contextmanager
    def holding(
        self, backend: type, chunks: Iterable[T], close: Callable[[], object]
    ) -> Iterator[Iterator[T]]:
        """`chunks`, which go on from a file once `release` has called `close`."""
        self._open.append(held := _Chunks(backend, iter(chunks), close))
        try:
            yield held
        finally:
            self._open.remove(held)
            held.end()

    def release(self, backend: type) -> None:
        """Read to their ends the results from this kind of database, and close them."""
        for held in self._open.copy():
            if held.backend == backend:
                held.spool()


class _Chunks(Iterator[Any]):
    def __init__(self, backend: type, chunks: Iterator[Any], close: Callable[[], object]) -> None:
        self.backend, self._chunks, self._close = backend, chunks, close
        self._lock, self._is_live = Lock(), True
        self._file: IO[bytes] | None = None

    def __next__(self) -> Any:
        with self._lock:
            return next(self._chunks)

    def spool(self) -> None:
        with self._lock:
            if self._is_live:
                self._is_live, count = False, 0
                file = self._file = tempfile.TemporaryFile()  # noqa: SIM115
                for chunk in self._chunks:
                    pickle.dump(chunk, file)
                    count += 1
                file.seek(0)
                self._chunks = (pickle.load(file) for _ in range(count))
                self._close()

    def end(self) -> None:
        with self._lock:
            self._is_live = False
            if self._file is not None:
                self._file.close()
