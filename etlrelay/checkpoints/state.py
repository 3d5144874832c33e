"""A step's state: a mapping in the checkpoint's database, of which only a part is in memory."""

import sqlite3
import sys
import threading
from collections.abc import Iterable, Iterator, MutableMapping
from typing import Any

from more_itertools import sliced

from etlrelay.checkpoints.plain import SURE, from_text, key_text, require_plain, to_text
from etlrelay.core.errors import blaming

_MOST_KEYS = 100_000
_MOST_BYTES = 32 << 20
_KEYS_PER_QUERY = 900  # an old SQLite takes 999 parameters
_ABSENT: Any = object()
_CONTAINERS = (dict, list, set, tuple)


class _Entry:
    """A key's value, and its `text` and `rank` in the database, if it is there."""

    __slots__ = ("key", "rank", "text", "value")

    def __init__(self, key: Any, value: Any, text: str | None, rank: int) -> None:
        self.key, self.value, self.text, self.rank = key, value, text, rank


class State(MutableMapping[Any, Any]):
    """Behaves as a dict does, in its order too. `write` puts its changes in the open transaction.

    `record` is its entry in the checkpoint's header, which it keeps up to date.
    """

    def __init__(
        self,
        database: sqlite3.Connection,
        lock: threading.RLock,
        record: dict[str, int],
        label: str,
    ) -> None:
        self._database, self._lock, self._record, self._label = database, lock, record, label
        self._entries: dict[Any, _Entry] = {}
        # Those that may differ from their text: set, deleted, or handed out and able to change.
        self._touched: dict[_Entry, None] = {}
        self._is_all_here = not record["keys"]
        self._most_keys, self._bytes = _MOST_KEYS, 0

    def __len__(self) -> int:
        return self._record["keys"]

    def __contains__(self, key: object) -> bool:
        with self._lock:
            return (self._entries.get(key) or self._load(key)).value is not _ABSENT

    def get(self, key: Any, default: Any = None, /) -> Any:
        with self._lock:
            entry = self._entries.get(key) or self._load(key)
            if (value := entry.value) is _ABSENT:
                return default
            if type(value) in _CONTAINERS:
                self._touched[entry] = None
            return value

    def __getitem__(self, key: Any) -> Any:
        if (value := self.get(key, _ABSENT)) is _ABSENT:
            raise KeyError(key)
        return value

    def __setitem__(self, key: Any, value: Any) -> None:
        with self._lock:
            entry = self._entries.get(key) or self._load(key)
            if type(value) not in SURE and value is not entry.value:
                require_plain(value)
            if entry.value is _ABSENT:
                if type(key) not in (int, str):
                    require_plain(key)
                    key_text(key)
                record = self._record
                record["keys"] += 1
                record["ranks"] += 1
                entry.key, entry.rank, entry.text = key, record["ranks"], entry.text and ""
            entry.value, self._touched[entry] = value, None

    def __delitem__(self, key: Any) -> None:
        with self._lock:
            if (entry := self._entries.get(key) or self._load(key)).value is _ABSENT:
                raise KeyError(key)
            self._record["keys"] -= 1
            entry.value, self._touched[entry] = _ABSENT, None

    def __iter__(self) -> Iterator[Any]:
        with self._lock:
            self.write()
            rows = self._database.execute(
                "SELECT coalesce(spelling, key) FROM states WHERE state = ? ORDER BY rank",
                (self._record["number"],),
            )
        while True:
            with self._lock:
                if not (some := rows.fetchmany(1000)):
                    return
            yield from (from_text(text) for (text,) in some)

    def add_new(self, keys: Iterable[Any]) -> list[bool]:
        """Set each key that is absent to None, and tell which were, with few queries for all."""
        with self._lock:
            self._make_room()
            number, rank = self._record["number"], self._record["ranks"]
            names = list(map(key_text, keys := list(keys)))
            known: set[str] = set()
            for some in sliced(sorted(names), _KEYS_PER_QUERY):  # in order, to share pages
                marks = ",".join("?" * len(some))
                query = f"SELECT key FROM states WHERE state = ? AND key IN ({marks})"
                known.update(name for (name,) in self._database.execute(query, [number, *some]))
            rows: list[tuple[Any, ...]] = []
            were_absent = []
            for key, name in zip(keys, names, strict=True):
                were_absent.append(is_absent := name not in known)
                if is_absent:
                    known.add(name)
                    rows.append((number, name, rank + len(rows) + 1, _spelling(key, name), "null"))
            self._database.executemany("INSERT INTO states VALUES (?, ?, ?, ?, ?)", rows)
            self._record["keys"] += len(rows)
            self._record["ranks"] += len(rows)
            return were_absent

    def clear(self) -> None:
        with self._lock:
            self._database.execute("DELETE FROM states WHERE state = ?", (self._record["number"],))
            self._entries, self._touched, self._is_all_here = {}, {}, True
            self._record["keys"] = 0

    def __repr__(self) -> str:
        return f"<the state of {self._label}, with {len(self):,} keys>"

    def _load(self, key: Any) -> _Entry:
        if len(self._entries) >= self._most_keys or self._bytes >= _MOST_BYTES:
            self._make_room()
        found = None
        if not self._is_all_here:
            found = self._database.execute(
                "SELECT value, rank, spelling FROM states WHERE state = ? AND key = ?",
                (self._record["number"], name := key_text(key)),
            ).fetchone()
        if found is None:
            entry = _Entry(key, _ABSENT, None, 0)
        else:
            text, rank, spelling = found
            entry = _Entry(from_text(spelling or name), from_text(text), text, rank)
            self._bytes += len(text)
        self._entries[key] = entry
        return entry

    def _make_room(self) -> None:
        self.write()
        self._entries = {entry.key: entry for entry in self._touched}
        self._is_all_here, self._bytes = False, 0
        self._most_keys = _MOST_KEYS + 2 * len(self._entries)

    def write(self) -> None:
        with self._lock, blaming(self._label, "while saving its state"):
            number, rows, gone = self._record["number"], [], []
            for entry in self._touched:
                text = None if entry.value is _ABSENT else to_text(entry.value)
                if text == entry.text:
                    continue
                key = entry.key
                name = key_text(key)
                if text is None:
                    gone.append((number, name))
                else:
                    rows.append((number, name, entry.rank, _spelling(key, name), text))
                    self._bytes += len(text) - len(entry.text or "")
                entry.text = text
            if gone:
                self._database.executemany("DELETE FROM states WHERE state = ? AND key = ?", gone)
            if rows:
                self._database.executemany("REPLACE INTO states VALUES (?, ?, ?, ?, ?)", rows)
            self._touched = {
                entry: None
                for entry in self._touched
                if type(entry.value) in _CONTAINERS and _is_held([entry.value], 1)
            }


def _spelling(key: Any, name: str) -> str | None:
    """The text of `key`, if it is not the `name` that it shares with all equal keys."""
    return None if type(key) in (int, str) or (text := to_text(key)) == name else text


def _is_held(values: Any, more: int = 0) -> bool:
    """True if the step still refers to a container among `values`, and so may yet change it."""
    for value in values:
        if (kind := type(value)) in _CONTAINERS:
            if kind is not tuple and sys.getrefcount(value) > _ALONE + more:
                return True
            if kind is not set and _is_held(value.values() if kind is dict else value):
                return True
    return False


def _references(values: Any) -> int:
    for value in values:
        count = sys.getrefcount(value)
    return count


# How many references `_is_held` finds to a value that only its container has.
_ALONE = _references([[]])
