"""Stages that remember something for each key."""

from collections.abc import Callable, Hashable, Iterable, Mapping, MutableMapping, Set
from copy import deepcopy
from dataclasses import fields, is_dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, Protocol, TypeVar, overload

from etlrelay.core import clock
from etlrelay.core.astream import Feeder
from etlrelay.core.contracts import Traits
from etlrelay.core.describe import Described, describe
from etlrelay.core.errors import require_amount
from etlrelay.core.kinds import is_frame, refuse_coroutine
from etlrelay.core.lift import require_function
from etlrelay.core.operator import Same, T, Typed, U, Whatever
from etlrelay.core.protocols import In, Item, Out
from etlrelay.core.run import Run
from etlrelay.runtime.copies import ATOMS, snapshot
from etlrelay.runtime.item_stage import ItemStage

S = TypeVar("S")

Expire = timedelta | float | None

# Keeps a stand-in from equalling a tuple of the user's. It is plain data, so that it can be saved.
_MARK = b"\0etlrelay"
_NAN = _MARK, "NaN"
_NEW: Any = object()


def key_function(key: Callable[[Any], object] | None, step: object) -> Callable[[Any], Hashable]:
    return frozen if key is None else lambda item: frozen(refuse_coroutine(key(item), step))


def frozen(value: Any) -> Hashable:
    """A stand-in for `value` that has a hash, and is equal wherever the values are. NaNs are one.

    >>> frozen({"a": [1], "b": 2}) == frozen({"b": 2, "a": [1]}) != frozen({"a": (1,), "b": 2})
    True
    """
    if type(value) in (str, int):
        return value  # type: ignore[no-any-return]
    if isinstance(value, float | Decimal):
        return value if value == value else _NAN
    if isinstance(value, datetime) and value.tzinfo is not None:
        # Within one zone Python compares clocks, so an hour that repeats would equal itself.
        return value.astimezone(UTC)
    if isinstance(value, tuple):
        return tuple(map(frozen, value))
    if isinstance(value, Mapping):
        return _MARK, "dict", frozenset((key, frozen(each)) for key, each in value.items())
    if isinstance(value, list):
        return _MARK, "list", tuple(map(frozen, value))
    if isinstance(value, Set):
        return frozenset(value)
    if isinstance(value, bytearray):
        return bytes(value)
    if is_dataclass(value) and not isinstance(value, type) and _compares_fields(value):
        compared = (getattr(value, field.name) for field in fields(value) if field.compare)
        return _MARK, type(value).__qualname__, tuple(map(frozen, compared))
    try:
        hash(value)
    except TypeError:
        for_rows = " For the rows of tables, use Dedupe(...), or ToRows() first." * is_frame(value)
        raise TypeError(
            f"a {type(value).__name__} has no hash, so it cannot be a key. "
            f"Pass as key= a function that gives text, a number or a tuple.{for_rows}"
        ) from None
    return value  # type: ignore[no-any-return]


def _compares_fields(record: Any) -> bool:
    """False for a dataclass with `eq=False`, which has a hash and an equality of its own."""
    return record.__dataclass_params__.eq or record.__hash__ is None


def seconds_in(name: str, span: Expire) -> float | None:
    if isinstance(span, timedelta):
        span = span.total_seconds()
    elif isinstance(span, str):
        raise ValueError(f"{name} must be a timedelta, or a number of seconds, not {span!r}")
    return None if span is None else require_amount(name, span)


class Memory(Protocol):
    def get(self, key: Any, default: Any, /) -> Any: ...

    def __setitem__(self, key: Any, value: Any, /) -> None: ...


def memory_in(run: Run, expire: float | None) -> Memory:
    """The step's state, which forgets a key `expire` seconds after it was last set."""
    return run.state() if expire is None else _Expiring(run.state(), run.state("sweep"), expire)


class _Expiring:
    def __init__(
        self, entries: MutableMapping[Any, Any], sweep: MutableMapping[Any, Any], seconds: float
    ) -> None:
        self._entries, self._sweep, self._seconds = entries, sweep, seconds
        self._swept_at: float = sweep.setdefault("at", clock.wall())

    def get(self, key: Any, default: Any, /) -> Any:
        oldest = clock.wall() - self._seconds
        if self._swept_at < oldest:  # once in a key's lifetime, so each is looked at about twice
            for stale in [each for each, (at, _) in self._entries.items() if at <= oldest]:
                del self._entries[stale]
            self._swept_at = self._sweep["at"] = clock.wall()
        at, value = self._entries.get(key, (oldest, None))
        return default if at <= oldest else value

    def __setitem__(self, key: Any, value: Any, /) -> None:
        self._entries[key] = clock.wall(), value


def first_sight(run: Run, expire: float | None) -> Callable[[Hashable], bool]:
    """A function that is true for a key which it has not been given before."""
    seen = memory_in(run, expire)
    get = seen.get

    def is_new(key: Hashable) -> bool:
        if (is_first := get(key, _NEW) is _NEW) or expire is not None:
            seen[key] = None
        return is_first

    return is_new


class Distinct(Described, ItemStage[In, Out], Typed[In, Out, Same]):
    """The first item with each `key(item)`, or with no key, the first of equal items.

    It remembers a key for ever, or for `expire` after it last saw it. Dicts, lists, sets and
    dataclasses can be keys too.

    >>> list(Distinct(str.lower).stream(["a", "A", "b"]))
    ['a', 'b']
    """

    @overload
    def __init__(
        self: "Distinct[object, Whatever]",
        key: None = None,
        *,
        expire: Expire = None,
        name: str | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self: "Distinct[Item, Item]",
        key: Callable[[Item], object],
        *,
        expire: Expire = None,
        name: str | None = None,
    ) -> None: ...
    def __init__(
        self,
        key: Callable[[Any], object] | None = None,
        *,
        expire: Expire = None,
        name: str | None = None,
    ) -> None:
        self._key = None if key is None else require_function(key, "key", "the item")
        self._expire, self._name = seconds_in("expire", expire), name

    def traits(self) -> Traits:
        return Traits(stateful=True, name=self._name, settings=(self._key, self._expire is None))

    def feeder(self, run: Run, /) -> Feeder:
        is_new, key_of = first_sight(run, self._expire), key_function(self._key, self)
        return Feeder(lambda item: (item,) if is_new(key_of(item)) else ())


class Scan(Described, ItemStage[T, U]):
    """Pass on the output of `fn(state, item)`, which gives `(state, output)`.

    Each `key(item)` has a state of its own, which starts as a copy of `initial`, and does so again
    if the key has not come for `expire`. A checkpoint saves the states.

    `fn` may change a state in place. Under a saved checkpoint, at most 100,000 keys or 32 MB are in
    memory. With no `name`, the state is found by the settings, in which a function goes by its
    name, and a lambda by the names and constants in it. Two steps that are alike need names.

    >>> list(Scan(lambda total, n: (total + n, total + n), 0).stream([1, 2, 3]))
    [1, 3, 6]
    """

    _takes_data = True

    def __init__(
        self,
        fn: Callable[[S, T], tuple[S, U]],
        initial: S,
        *,
        key: Callable[[T], object] | None = None,
        expire: Expire = None,
        name: str | None = None,
    ) -> None:
        self._fn: Callable[[Any, T], Any] = require_function(fn, "fn", "the state", "the item")
        self._initial = deepcopy(initial)
        self._key = None if key is None else require_function(key, "key", "the item")
        self._expire, self._name = seconds_in("expire", expire), name

    def traits(self) -> Traits:
        settings = self._fn, self._initial, self._key, self._expire is None
        return Traits(stateful=True, name=self._name, settings=settings)

    def feeder(self, run: Run, /) -> Feeder:
        states, fn, initial = memory_in(run, self._expire), self._fn, self._initial
        key_of, get = self._key and key_function(self._key, self), states.get

        def feed(item: T) -> Iterable[U]:
            state = get(key := key_of and key_of(item), _NEW)
            result = fn(deepcopy(initial) if state is _NEW else state, item)
            if not isinstance(result, tuple) or len(result) != 2:
                raise TypeError(
                    f"{describe(fn)} must return a pair, (state, output), not a "
                    f"{type(refuse_coroutine(result, self)).__name__}"
                )
            state, output = result
            states[key] = state
            # An output that holds the state would change with the next item.
            return (output if type(state) in ATOMS else snapshot(output),)

        return Feeder(feed)
