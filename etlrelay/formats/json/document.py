"""Where the records of a JSON document are: in the array at the top, or under the keys of `at=`."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from etlrelay.core.describe import describe
from etlrelay.formats.advice import Advice, Way
from etlrelay.formats.json.records import Record
from etlrelay.formats.json.scanner import Scanner
from etlrelay.formats.text.blocks import Malformed

Path = tuple[str, ...]

_DEEPEST_SEARCH = 8
_KEYS_SHOWN = 20


def require_path(at: object) -> Path:
    keys = (at,) if isinstance(at, str) else at
    if not isinstance(keys, tuple | list) or not all(isinstance(key, str) for key in keys):
        raise TypeError(
            "at= takes a key, as in at='data', or a tuple of keys, as in at=('result', 'items'), "
            f"not {describe(at)}"
        )
    return tuple(keys)


def as_option(path: Path) -> str | Path:
    return path[0] if len(path) == 1 else path


def records_at(scanner: Scanner, path: Path) -> Iterator[Record]:
    """The records of the array at `path`, or the one object that is there."""
    arrays: Counter[Path] = Counter()
    try:
        yield from _records_under(scanner, (), path, arrays)
    except _Absent as absent:
        longest = (as_option(path) for path, _ in arrays.most_common(1))
        ways = [Way("To read its array of records", at=at) for at in longest]
        raise Malformed(Advice(f"{absent}.", *ways)) from None


class _Absent(Exception):
    """The path leads to no records."""


def _records_under(
    scanner: Scanner, here: Path, rest: Path, arrays: Counter[Path]
) -> Iterator[Record]:
    place = f"the value under {here[-1]!r}" if here else "the document"
    start = scanner.peek()
    if not rest and start == "[":
        yield from scanner.records()
    elif not rest and start == "{":
        yield scanner.record()
    elif start == "[":
        arrays.update(arrays_ahead(scanner, here))
        raise _Absent(f"{place} is an array, which has no key {rest[0]!r}")
    elif start != "{":
        raise _Absent(f"{place} is {describe(scanner.value()[0])}, not an array or an object")
    else:
        others: list[str] = []
        is_found = False
        for key in scanner.members():
            if key != rest[0]:
                others += [key] if len(others) < _KEYS_SHOWN else []
                arrays.update(arrays_ahead(scanner, (*here, key)))
            elif is_found:
                raise Malformed(f"the key {key!r} appears twice in one object; remove one")
            else:
                is_found = True
                yield from _records_under(scanner, (*here, key), rest[1:], arrays)
        if not is_found:
            raise _Absent(f"{place} has no key {rest[0]!r}, but has {others}")


def arrays_ahead(scanner: Scanner, here: Path = ()) -> Iterator[Path]:
    """Passes over the next value. Gives the path of each array for each object that is in it."""
    start = scanner.peek()
    if start == "{" and len(here) < _DEEPEST_SEARCH:
        for key in scanner.members():
            yield from arrays_ahead(scanner, (*here, key))
    elif start == "[":
        yield from (here for _ in scanner.elements() if isinstance(scanner.value()[0], dict))
    else:
        scanner.value()


def arrays_in(value: Any, here: Path = ()) -> Iterator[tuple[Path, list[dict[str, Any]]]]:
    """The arrays of objects that `at=` could reach in a decoded value, each with its path."""
    if isinstance(value, dict) and len(here) < _DEEPEST_SEARCH:
        for key, each in value.items():
            yield from arrays_in(each, (*here, key))
    elif isinstance(value, list) and set(map(type, value)) == {dict}:
        yield here, value
