"""Plain functions and iterables, as objects that have the method of a role."""

import sys
import threading
from collections.abc import AsyncIterable, Callable, Iterable
from typing import Any, TypeVar

from etlrelay.core.contracts import InRun
from etlrelay.core.describe import Described, describe, describe_call
from etlrelay.core.kinds import is_frame
from etlrelay.core.plan import Operand
from etlrelay.core.run import Run
from etlrelay.core.wanted import Wanted

T = TypeVar("T")


def decorated_name(function: object) -> tuple[str, object] | None:
    """The global name of `function`, and the step that has taken it by decorating it."""
    module = getattr(function, "__module__", None) or ""
    name = getattr(function, "__qualname__", None)
    holder: Any = sys.modules.get(module)
    for part in name.split(".") if isinstance(name, str) else [""]:
        holder = getattr(holder, part, None)
    if isinstance(holder, Operand) and getattr(holder, "__wrapped__", None) is function:
        return f"{module}:{name}", holder
    return None


class _Pickled:
    """Stands in a pickle for a function whose name now belongs to a step."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __reduce__(self) -> tuple[Any, ...]:
        import pkgutil

        return pkgutil.resolve_name, (f"{self._name}.__wrapped__",)


class Adapter(Described):
    """Holds a user's `target`, and equals any other adapter of its class that holds the same."""

    lifter: str

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Any:
        return super().__new__(cls)  # it keeps its own arguments, in a form that pickles

    def __init__(self, target: Any, /, *args: Any, **kwargs: Any) -> None:
        self.target, self.args, self.kwargs = target, args, kwargs

    def __repr__(self) -> str:
        return describe_call(self.lifter, (self.target, *self.args), self.kwargs)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Adapter)
            and type(other) is type(self)
            and (self.target, self.args, self.kwargs) == (other.target, other.args, other.kwargs)
        )

    def __hash__(self) -> int:
        return hash(type(self))

    def __getstate__(self) -> dict[str, Any]:
        taken = decorated_name(self.target)
        return vars(self) if taken is None else {**vars(self), "target": _Pickled(taken[0])}


class Function(Adapter):
    @property
    def process(self) -> Callable[[Any], Any]:
        return self.target  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return describe(self.target)


class FunctionStage(Adapter):
    lifter = "stage"

    def stream(self, items: Iterable[Any]) -> Any:
        return self.target(items, *self.args, **self.kwargs)


class FunctionSink(Adapter):
    lifter = "sink"

    def write(self, items: Iterable[Any]) -> Any:
        return self.target(items)


class Given(Adapter):
    """The iterable that was handed to `stream` or `write`, and maybe the node that takes it."""

    def read(self) -> Any:
        return self.target

    def stream(self, items: Iterable[Any]) -> Any:
        return items

    def __repr__(self) -> str:
        return f"the input of {self.args[0].label}" if self.args else "the input"


class IterableSource(Adapter, InRun):
    lifter = "source"
    _claiming = threading.Lock()
    _last: object = None

    def read_in(self, run: Run, wanted: Wanted) -> Iterable[Any]:
        items = self.target
        if callable(items) and not isinstance(items, Iterable | AsyncIterable):
            items = items()
        if is_frame(items):
            return (items,)
        if isinstance(items, Operand):
            return run.read(items, wanted)  # type: ignore[arg-type]
        if isinstance(items, Iterable):
            return self._claim(iter(items))
        if isinstance(items, AsyncIterable):
            from etlrelay.core.aio import iterate

            return iterate(self._claim(aiter(items)), run._scope)
        raise TypeError(f"{self!r} needs an iterable, but the function returned {describe(items)}")

    def _claim(self, iterator: T) -> T:
        with self._claiming:
            finished = getattr(iterator, "gi_frame", getattr(iterator, "ag_frame", True)) is None
            if finished or iterator is self._last:
                raise RuntimeError(
                    f"{self!r} is over a one-shot iterator that has been read already. "
                    "Give source() a list, or a function that returns a new iterator."
                )
            self._last = iterator
        return iterator

    def __getstate__(self) -> dict[str, Any]:
        spent = self._last is self.target
        return {**super().__getstate__(), "_last": self.target if spent else None}
