"""`Pipe(key=)`: one call at a time for each key, in input order."""

import threading
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any

from etlrelay.stages.pipe.reports import Rejected, Returned
from etlrelay.stages.pipe.work import Entry, Work


class ByKey:
    """Stands before the workers, and holds an item back until its key's earlier ones are done."""

    def __init__(
        self, work: Work, key_of: Callable[[Any], Hashable], submit: Callable[[Entry], None]
    ) -> None:
        self._key_of, self._submit = key_of, submit
        self._waiting: dict[Hashable, deque[Entry]] = {}  # for each key that has a call
        self._keys: dict[int, Hashable] = {}
        self._lock = threading.Lock()
        self._put, work.reports.put = work.reports.put, self._report
        self._overdue: dict[int, Future[Any]] = {}
        work.overdue = self._overdue

    def submit(self, entry: Entry) -> None:
        key = self._keys[entry[0]] = self._key_of(entry[1])
        with self._lock:
            if key in self._waiting:
                self._waiting[key].append(entry)
            else:
                self._waiting[key] = deque()
                self._submit(entry)

    def _report(self, report: Any) -> None:
        self._put(report)
        if type(report) is Returned or type(report) is Rejected:
            key = self._keys.pop(report.position)
            if (call := self._overdue.pop(report.position, None)) is None:
                self._release(key)
            else:
                call.add_done_callback(lambda _: self._release(key))

    def _release(self, key: Hashable) -> None:
        with self._lock:
            if waiting := self._waiting[key]:
                self._submit(waiting.popleft())
            else:
                del self._waiting[key]
