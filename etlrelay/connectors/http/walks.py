"""Getting each record once, from pages that shift while they are read."""

import json
from collections.abc import Iterator, Sequence
from hashlib import blake2b
from typing import Any

_MOST_WALKS = 6


class Walks:
    """A walk is one pass over the pages. A version is a record's key with its cursor value.

    A new record pushes another onto the next page, where it comes again. A changed one may move to
    the end, and so pull an unread record onto a page that was read: only another walk finds that.
    """

    def __init__(self, key: Sequence[str], cursor: str) -> None:
        self._key, self._cursor = key, cursor
        self._versions: set[tuple[str, str]] = set()
        self._keys: set[str] = set()  # of this walk
        self._has_new = self._has_moved = self._fills_a_gap = False

    def as_needed(self, name: str) -> Iterator[None]:
        for number in range(_MOST_WALKS):
            self._keys.clear()
            self._has_new = self._has_moved = self._fills_a_gap = False
            yield
            if not self._has_moved or (number and not self._fills_a_gap):
                return
        raise ValueError(
            f"{name}: records keep moving between pages while they are read, so some may be "
            "missed. Ask for larger pages or for the newest first, or run at a quieter time."
        )

    def are_new(self, records: list[Any]) -> list[bool]:
        versions = [(digest(only(self._key, r)), digest(r.get(self._cursor))) for r in records]
        new = [version not in self._versions for version in versions]
        for (key, _), is_new in zip(versions, new, strict=True):
            self._has_moved |= is_new and key in self._keys
            self._fills_a_gap |= self._has_new and not is_new
            self._has_new |= is_new
        for record, version in zip(records, versions, strict=True):
            if any(part is not None for part in only(self._key, record)):  # or it has no key
                self._versions.add(version)
                self._keys.add(version[0])
        return new


def only(names: Sequence[str], record: Any) -> list[Any]:
    return [record.get(name) for name in names]


def digest(value: Any) -> str:
    return blake2b(json.dumps(value, sort_keys=True).encode(), digest_size=12).hexdigest()
