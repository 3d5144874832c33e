"""What a part of a chain can opt in to, and how a user's override takes it back."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeVar

from etlrelay.core.protocols import In


@dataclass(frozen=True)
class Condition:
    """A test of one column against a constant. For `in`, the value is a tuple.

    The operators are `==`, `!=`, `<`, `<=`, `>`, `>=`, `in`, `is null` and `is not null`.
    """

    column: str
    operator: Literal["==", "!=", "<", "<=", ">", ">=", "in", "is null", "is not null"]
    value: Any = None


@dataclass(frozen=True)
class Wanted:
    """Hints that a source may ignore, since every step still does its work.

    It may leave out the columns that are not in `columns` and the rows that fail one of
    `conditions`, and may stop after `rows` rows. None stands for all. If a later step counts
    the items, `counted` is true, and a batch whose rows are all left out must still come, empty.
    """

    columns: frozenset[str] | None = None
    conditions: tuple[Condition, ...] = ()
    rows: int | None = None
    counted: bool = field(default=False, kw_only=True, repr=False, compare=False)

    def every_row(self, also: Iterable[str] = ()) -> "Wanted":
        """Every row, of these columns and of those in `also`.

        >>> Wanted(frozenset("a"), rows=5).every_row(also=["a"])
        Wanted(columns=frozenset({'a'}), conditions=(), rows=None)
        """
        return Wanted(None if self.columns is None else self.columns.union(also))


EVERYTHING = Wanted()


T = TypeVar("T")


@dataclass(kw_only=True, slots=True)
class Traits:
    """What a source, step or sink says about itself before it runs.

    - `inner`: the sources, steps, sinks, `SideSink`s and `Rejects` that it runs. None is skipped.
    - `stateless`: a step may start afresh at any item, as it does in each segment of a checkpoint.
    - `parallel`: a step's output for an item needs no other item, so workers may run it.
    - `stateful`: a step keeps all that it remembers in `run.state()`.
    - `name`, `settings`: a checkpoint finds that state by the name, or else by class and settings.
      Those are all that its meaning depends on; by default, with no name, the plain attributes.
    - `rejects_rows`: a step takes `rejects=`, and sets single rows aside.
    - `endless`: a source never ends by itself.
    - `threaded`: a stage pulls its input on another thread.
    - `replaces`, `part`: a key for what a sink overwrites, equal for the same target; and where
      sinks can share that target, this one's part of it, such as a sheet.
    - `if_cut`: what would go wrong if a segment ended among a sink's rows, and the fix.
    - `updates`: a sink writes over stored values, so that a null differs from an absent column.
    - `commits_last`: a sink's commit hardly ever fails, and so can wait for the others.
    - `any_thread`: a sink's transaction may be ended on another thread.
    - `exempt_from`: the laws of `etlrelay.testing` that it breaks on purpose.
    """

    inner: Sequence[object] = ()
    stateless: bool = False
    parallel: bool = False
    stateful: bool = False
    name: str | None = None
    settings: object = None
    rejects_rows: bool = False
    endless: bool = False
    threaded: bool = False
    replaces: Hashable = None
    part: Hashable = None
    if_cut: str | None = None
    updates: bool = False
    commits_last: bool = False
    any_thread: bool = False
    exempt_from: Sequence[str] = ()


NO_TRAITS = Traits()
STATELESS = Traits(stateless=True)
PARALLEL = Traits(stateless=True, parallel=True)


class Declaring:
    """The base class by which a source, step or sink gets to declare things."""

    def traits(self) -> Traits:
        """What it says about itself."""
        return NO_TRAITS

    def needs(self, later: Wanted, /) -> Wanted:
        """What it needs of its input, if `later` is what is wanted of its output.

        Pass on conditions and `rows` only if leaving rows out could change nothing, not even which
        error is raised.
        """
        return EVERYTHING


class InRun(Declaring):
    """Does its work in the method of its role that takes the run."""


class Transaction(Protocol[In]):
    """One sink's share of one commit. It ends with `commit` or with `abort`.

    `prepare`, `commit` and `abort` may be async, as may the actions that are given to a `Run`.
    """

    def write(self, items: Iterable[In], /) -> None:
        """Take all the items, and make none visible. Called once."""
        raise NotImplementedError(f"{type(self).__name__} needs a write(items) method")

    def prepare(self) -> Any:
        """Do all that can fail. Every sink of the run prepares before any commits."""
        return None

    def commit(self) -> None:
        """Make the items visible."""
        return

    def abort(self) -> None:
        """Undo whatever was done so far."""
        return


# The plain methods that the base classes supply, each of which hands its work to a run.
_supplied: set[object] = set()


def supplied(method: T) -> T:
    _supplied.add(method)
    return method


def overrides(part: object, method: str) -> bool:
    """True if `part` has a `method` of its own, in place of the one that was supplied."""
    found = getattr(part, method, None)
    return found is not None and getattr(found, "__func__", None) not in _supplied


def still_holds(part: object, promise: str, work: Iterable[str]) -> bool:
    """False if a method in `work` was overridden after the method `promise` was written."""
    for holder in (part, *type(part).__mro__):
        if promise in (namespace := getattr(holder, "__dict__", {})):
            return True
        for name in work:
            if name in namespace and callable(namespace[name]):
                return False
    return False


_host: ContextVar[tuple[object, Any]] = ContextVar("host", default=(None, None))


def call_hosted(part: object, host: object, function: Callable[..., T], *args: Any) -> T:
    """Call an override of `part`'s, so that its `super()` call finds `host`."""
    token = _host.set((part, host))
    try:
        return function(*args)
    finally:
        _host.reset(token)


def host_of(part: object) -> Any:
    """What is calling `part`'s override, or None if the user is."""
    guest, host = _host.get()
    return host if guest is part else None


class Hosted(Iterator[T]):
    """The result of an override. If that is a generator, it calls `super()` only when pulled."""

    def __init__(self, part: object, host: object, iterator: Iterator[T]) -> None:
        self._part, self._host, self.iterator = part, host, iterator

    def __next__(self) -> T:
        return call_hosted(self._part, self._host, self.iterator.__next__)
