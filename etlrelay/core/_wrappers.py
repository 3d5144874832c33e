"""Wrappers that let users' own objects stand in a chain, and the choice between them."""

from __future__ import annotations

import io
import os
import sys
import threading
from collections.abc import AsyncIterable, Iterable, Iterator, Mapping
from typing import Any, SupportsIndex

from etlrelay.core._base import (
    BaseProcessor,
    BaseSink,
    BaseSource,
    BaseStage,
    BaseStep,
    Operand,
    RunSource,
    RunStage,
    T,
)
from etlrelay.core._describe import describe, describe_call
from etlrelay.core._kinds import Kind, has_method, is_frame, kind_of, refuse_coroutine
from etlrelay.core._run import Run


class Lifted(Operand):
    """Wraps one user's object, and is equal to any other wrapping of it."""

    _lifter: str

    def __init__(self, target: Any, /, *args: Any, **kwargs: Any) -> None:
        self._target, self._args, self._kwargs = target, args, kwargs

    def __repr__(self) -> str:
        return describe_call(self._lifter, (self._target, *self._args), self._kwargs)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Lifted)
            and type(other) is type(self)
            and (self._target, self._args, self._kwargs)
            == (other._target, other._args, other._kwargs)
        )

    def __hash__(self) -> int:
        return hash(type(self))

    def __reduce_ex__(self, protocol: SupportsIndex) -> Any:
        # Used as a decorator, this has taken the name under which its function would pickle.
        module = getattr(self._target, "__module__", None) or ""
        name = getattr(self._target, "__qualname__", "")
        if isinstance(name, str) and getattr(sys.modules.get(module), name, None) is self:
            import pkgutil

            return pkgutil.resolve_name, (f"{module}:{name}",)
        return super().__reduce_ex__(protocol)


class _Bare(Lifted):
    """Lifted by `|` itself, so it reads as the user's own object."""

    def _label(self) -> str:
        return describe(self._target)


class _DuckSource(_Bare, BaseSource[Any]):
    _lifter = "source"

    def read(self) -> Any:
        return self._target.read()


class _DuckSink(_Bare, BaseSink[Any]):
    _lifter = "sink"

    def write(self, items: Iterable[Any], /) -> None:
        refuse_coroutine(self._target.write(items), self)


class _DuckStage(_Bare, BaseStage[Any, Any]):
    _lifter = "stage"

    def stream(self, items: Iterable[Any], /) -> Iterator[Any]:
        return as_items(self._target.stream(items), self)

    def _stream(self, items: Iterable[Any], run: Run) -> Iterator[Any]:
        return as_items(joined(self._target.stream(items), run), self)


class _Processor(_Bare, BaseProcessor[Any, Any]):
    _lifter = "step"

    def process(self, item: Any, /) -> Any:
        return self._function()(item)

    def _bind(self, run: Run) -> Any:
        return self._function()

    def _function(self) -> Any:
        return self._target.process if has_method(self._target, "process") else self._target


class FunctionStage(Lifted, RunStage[Any, Any]):
    _lifter = "stage"

    def _stream(self, items: Iterable[Any], run: Run) -> Iterator[Any]:
        return as_items(joined(self._target(items, *self._args, **self._kwargs), run), self)


class FunctionSink(Lifted, BaseSink[Any]):
    _lifter = "sink"

    def write(self, items: Iterable[Any], /) -> None:
        refuse_coroutine(self._target(items), self)


def joined(items: Iterable[T], run: Run) -> Iterable[T]:
    """`items`; if they are a source, as a part of `run`, whose side sinks it then shares."""
    if not isinstance(items, BaseSource):
        return items
    from etlrelay.core._execute import within

    return within(items, run)


class Given(RunSource[T]):
    """The iterable that was handed to `stream` or `write`."""

    def __init__(self, items: Iterable[T]) -> None:
        self._items = items

    def _read(self, run: Run, columns: object) -> Iterable[T]:
        return joined(self._items, run)

    def __repr__(self) -> str:
        return "the input"


class IterableSource(Lifted, RunSource[Any]):
    _lifter = "source"
    _claiming = threading.Lock()
    _last: object = None

    def _read(self, run: Run, columns: object) -> Iterable[Any]:
        items = self._target
        if callable(items) and not isinstance(items, Iterable | AsyncIterable):
            items = items()
        if is_frame(items):
            return (items,)
        if isinstance(items, Iterable):
            return self._claim(iter(joined(items, run)))
        if isinstance(items, AsyncIterable):
            from etlrelay.core._aio import iterate

            return iterate(self._claim(aiter(items)), run)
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
        spent = self._last is self._target
        return {**vars(self), "_last": self._target if spent else None}


def as_items(result: Any, step: object) -> Iterator[Any]:
    if isinstance(result, Mapping):
        raise TypeError(
            f"{step!r} returned a mapping, of which only the keys would go on. "
            "Return its .items(), or a list that holds it."
        )
    if isinstance(result, str | bytes) or is_frame(result) or not isinstance(result, Iterable):
        raise TypeError(
            f"{step!r} must return an iterable of items, not {type(result).__name__}. "
            "To pass on one value, return a list that holds it."
        )
    return iter(result)


_DUCKS: dict[str, type[Any]] = {
    "write": _DuckSink,
    "stream": _DuckStage,
    "process": _Processor,
    "read": _DuckSource,
}


def _duck(wrapper: type[T], value: object, method: str) -> T:
    kind = kind_of(getattr(value, method))
    if kind in (Kind.ASYNC, Kind.ASYNC_GENERATOR):
        raise TypeError(
            f"{describe(value)}.{method} is {kind.value}, which nothing would await. Write "
            "source(x.read) or Pipe(x.process), or use `async for` over the source."
        )
    return wrapper(value)  # type: ignore[call-arg]


def lift(value: object) -> BaseSource[Any] | BaseStep[Any, Any] | BaseSink[Any]:
    """`value` as it stands beside `|`, or a `TypeError` that says what to write instead."""
    if isinstance(value, BaseSource | BaseStep | BaseSink):
        return value
    name = describe(value)
    if isinstance(value, type) and any(callable(getattr(value, m, None)) for m in _DUCKS):
        raise TypeError(f"{name} is a class: write {name}(...), not {name}.")
    if isinstance(value, io.IOBase | str | os.PathLike):
        raise TypeError(
            f"{name} cannot stand beside |. For a file, write FileSource(x) or FileSink(x); "
            "for items, source(x)."
        )
    for method, duck in _DUCKS.items():
        if has_method(value, method):
            return _duck(duck, value, method)  # type: ignore[no-any-return]
    if callable(value):
        if (kind := kind_of(value)) is Kind.FUNCTION:
            return _Processor(value)
        other = f", or stage({name}) if it takes the whole stream" if kind is Kind.GENERATOR else ""
        raise TypeError(f"{name} is {kind.value}: write Pipe({name}) to call it per item{other}.")
    if isinstance(value, Mapping):
        advice = "To look items up in it, write Pipe(x); to read its keys, source(x)."
    elif isinstance(value, Iterable | AsyncIterable) or is_frame(value):
        advice = "To read from it, write source(x)."
    else:
        advice = "Use a function, a source, a step or a sink."
    raise TypeError(f"a {type(value).__name__} cannot stand beside |. {advice}")


def as_source(value: object) -> BaseSource[Any]:
    if isinstance(value, BaseSource):
        return value
    if has_method(value, "read") and not isinstance(value, io.IOBase):
        return _duck(_DuckSource, value, "read")
    raise TypeError(f"{describe(value)} is not a source. Use FileSource(path) or source(x).")


def as_step(value: object) -> BaseStep[Any, Any]:
    if isinstance(lifted := lift(value), BaseStep):
        return lifted
    raise TypeError(f"{describe(value)} is a source or a sink, where a step is needed.")


def as_sink(value: object) -> BaseSink[Any]:
    if isinstance(value, BaseSink):
        return value
    if has_method(value, "write") and not isinstance(value, io.IOBase):
        return _duck(_DuckSink, value, "write")
    raise TypeError(f"{describe(value)} is not a sink. Use FileSink(path), Collect() or sink(fn).")
