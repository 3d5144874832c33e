"""The inputs that a step's annotations stand for."""

from contextlib import suppress
from inspect import isclass, isroutine, signature
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from etlrelay.core.extension import RunProcessor, RunStage
from etlrelay.core.lift import Adapter
from etlrelay.core.plan import Node, Role
from etlrelay.tables.values.batch import Batch


def _annotation(function: Any) -> Any:
    """That of the first parameter."""
    with suppress(TypeError, ValueError, NameError, StopIteration):
        name = next(iter(signature(function).parameters))
        target = getattr(function, "func", function)  # of a partial
        if not isroutine(target):
            target = target.__init__ if isclass(target) else target.__call__
        return get_type_hints(target, include_extras=True).get(name)
    return None


def _item_type(node: Node) -> Any:
    part = node.part
    for base in getattr(type(part), "__orig_bases__", ()):
        if isclass(origin := get_origin(base)) and issubclass(origin, RunProcessor | RunStage):
            return get_args(base)[0]
    found = _annotation(
        part.target if isinstance(part, Adapter) else getattr(part, node.role.method)
    )
    return found if node.role is Role.PROCESSOR else next(iter(get_args(found)), None)


def _is_vague(kind: Any) -> bool:
    is_table = kind is Batch or getattr(kind, "__module__", "").startswith(("pyarrow", "pandas"))
    is_anything = kind is Any or kind is object or isinstance(kind, TypeVar)
    return is_table or is_anything or any(map(_is_vague, get_args(kind)))


def inputs_of(node: Node) -> Any:
    if (kind := _item_type(node)) is None or _is_vague(kind):
        raise TypeError(
            f"no annotation of {node.label} tells what its items are. Pass inputs: a type, a list "
            "of examples, a strategy, or for batches {column: type}."
        )
    return kind
