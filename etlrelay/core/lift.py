"""Lifting: whatever stands beside `|`, as a plan."""

import io
import os
import sys
from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from inspect import getattr_static
from types import FunctionType, MethodType
from typing import Any, TypeVar

from toolz import curry

from etlrelay.core.describe import Shown, describe, describe_bound
from etlrelay.core.kinds import Kind, cannot_take, has_method, is_frame, kind_of
from etlrelay.core.plan import Node, Operand, Plan, Role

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


def for_pickle(function: Any) -> Any:
    """`function`; or, if its name now gives a step, what finds it again when it is unpickled."""
    if type(function) is MethodType:
        instance, name = function.__self__, function.__name__
        if isinstance(getattr_static(instance, name, None), LiftedMethod):
            return _Call(_method_of, instance, name)
    if (taken := decorated_name(function)) is None:
        return function
    import pkgutil

    return _Call(pkgutil.resolve_name, f"{taken[0]}.__wrapped__")


class _Call:
    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._call = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def _method_of(instance: object, name: str) -> object:
    return MethodType(getattr(type(instance), name), instance)


class LiftedMethod:
    """A method under `@source`, `@step`, `@stage` or `@sink`, which is lifted for each instance."""

    def __init__(self, function: Any, lifter: Callable[[Any], object]) -> None:
        self._function, self._lifter, self.__doc__ = function, lifter, function.__doc__

    def __get__(self, instance: object, owner: type | None = None) -> object:
        return (
            self._function if instance is None else self._lifter(self._function.__get__(instance))
        )


class Adapter(Shown):
    """Holds a user's `target`, and equals any other adapter of its class that holds the same."""

    lifter: str

    def __init__(self, target: Any, /, *args: Any, **kwargs: Any) -> None:
        self.target, self.args, self.kwargs = target, args, kwargs

    def __repr__(self) -> str:
        return describe_bound(self.lifter, self.target, self.args, self.kwargs)

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Adapter)
            and type(other) is type(self)
            and (self.target, self.args, self.kwargs) == (other.target, other.args, other.kwargs)
        )

    def __hash__(self) -> int:
        return hash(type(self))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "target": for_pickle(self.target)}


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


# The modules of `toolz.curried`'s functions of a whole stream, and the names that do not count.
_STREAM_MODULES = ("toolz.itertoolz", "toolz.recipes", "cytoolz.itertoolz", "cytoolz.recipes")
_STREAM_BUILT_INS = ("map", "filter", "sorted", "reduce")
_FOR_ONE_ITEM = ("get", "nth")
_ASYNC_KINDS = (Kind.ASYNC, Kind.ASYNC_GENERATOR)


def node_of(role: Role, part: object) -> Node:
    kind = kind_of(getattr(part, role.method))
    if kind in _ASYNC_KINDS:
        raise TypeError(
            f"{describe(part)}.{role.method} is {kind.value}, which nothing would await. Write "
            "Pipe(x) for a processor, source(x.read) for a source, or sink(x.write) for a sink."
        )
    return Node(role, part)


def lift(value: object, *, as_written: bool = False) -> Plan:
    """The plan that `value` stands for, or a `TypeError` that says what to write instead.

    `as_written` takes a function for a processor without a second thought.
    """
    if type(value) is FunctionType and kind_of(value) is Kind.FUNCTION:
        return (Node(Role.PROCESSOR, Function(value)),)
    if isinstance(value, Operand):
        return value.__plan__()
    name = describe(value)
    if isinstance(value, type) and any(callable(getattr(value, r.method, None)) for r in Role):
        raise TypeError(f"{name} is a class: write {name}(...), not {name}.")
    if isinstance(value, io.IOBase | str | os.PathLike):
        raise TypeError(
            f"{name} cannot stand beside |. For a file, write FileSource(x) or FileSink(x); "
            "for items, source(x)."
        )
    if has_method(value, "process") and has_method(value, "stream"):
        raise TypeError(
            f"{name} has both process() and stream(), so it is unclear which to call. Write "
            "step(x) to give process() each item, or stage(x) to give stream() all of them."
        )
    for role in Role:
        if has_method(value, role.method):
            return (node_of(role, value),)
    if not callable(value):
        raise TypeError(f"a {type(value).__name__} cannot stand beside |. {_advice_on(value)}")
    if (kind := kind_of(value)) is not Kind.FUNCTION:
        other = f", or stage({name}) if it takes the whole stream" if kind is Kind.GENERATOR else ""
        raise TypeError(f"{name} is {kind.value}: write Pipe({name}) to call it per item{other}.")
    if not as_written and _is_curried_stream_function(value):
        raise TypeError(
            f"toolz's {name}(...) would get one item at a time. To give it the whole stream, write "
            f"stage({name}(...)); if each item is meant, step({name}(...))."
        )
    return (Node(Role.PROCESSOR, Function(value)),)


def _advice_on(value: object) -> str:
    if isinstance(value, Mapping):
        return "To look items up in it, write Pipe(x); to read its keys, source(x)."
    if isinstance(value, Iterable | AsyncIterable) or is_frame(value):
        return "To read from it, write source(x)."
    return "Use a function, a source, a step or a sink."


def _is_curried_stream_function(value: object) -> bool:
    if not isinstance(value, curry) and type(value).__module__ != "cytoolz.functoolz":
        return False
    function = getattr(value, "func", None)
    module, name = getattr(function, "__module__", ""), getattr(function, "__name__", "")
    if module in ("builtins", "_functools"):
        return name in _STREAM_BUILT_INS
    return module in _STREAM_MODULES and name not in _FOR_ONE_ITEM


def _lift_end(role: Role, value: object) -> Plan | None:
    if isinstance(value, Operand):
        plan = value.__plan__()
        return plan if role in (plan[0].role, plan[-1].role) else None
    if has_method(value, role.method) and not isinstance(value, io.IOBase):
        return (node_of(role, value),)
    return None


def lift_source(value: object) -> Plan:
    if (plan := _lift_end(Role.SOURCE, value)) is None:
        raise TypeError(f"{describe(value)} is not a source. Use FileSource(path) or source(x).")
    return plan


def lift_sink(value: object) -> Plan:
    if (plan := _lift_end(Role.SINK, value)) is None:
        raise TypeError(
            f"{describe(value)} is not a sink. Use FileSink(path), Collect() or sink(fn)."
        )
    return plan


def lift_step(value: object, *, as_written: bool = False) -> Plan:
    plan = lift(value, as_written=as_written)
    if plan[0].role is Role.SOURCE or plan[-1].role is Role.SINK:
        raise TypeError(f"{describe(value)} is a source or a sink, where a step is needed.")
    return plan


def lift_input(items: object, *taker: Node) -> Plan:
    """The items that a step or a sink was handed. If they are a source, it joins the run."""
    if isinstance(items, Operand):
        return lift_source(items)
    return (Node(Role.SOURCE, Given(items, *taker)),)


def is_function(value: object) -> bool:
    """True for a callable that takes one item. A stage is callable too, but takes a stream."""
    if type(value) is FunctionType:
        return True
    return callable(value) and (not isinstance(value, Operand) or has_method(value, "process"))


def expression(plan: Plan) -> str:
    """The code that would build `plan`."""
    first, *rest = (node.label for node in plan)
    part = plan[0].part
    if isinstance(part, Function) or not isinstance(part, Operand | Adapter):
        first = f"{plan[0].role.lifter}({first})"
    return " | ".join([first, *rest])


def require_function(value: T, name: str, *takes: str, error: type[Exception] = TypeError) -> T:
    """`value`, if it is a plain function that can be called with the arguments in `takes`."""
    if not is_function(value):
        problem = ""
    elif (kind := kind_of(value)) is not Kind.FUNCTION:
        problem = f", which is {kind.value}"
    elif reason := cannot_take(value, len(takes)):
        problem = f": {reason}"
    else:
        return value
    arguments = " and ".join(takes) or "no arguments"
    raise error(f"{name} must be a plain function of {arguments}, not {describe(value)}{problem}")
