"""Signs that a user's function or object remembers earlier items.

No test can be sure. A false sign only keeps a step in the driver, where its result is right.
"""

import dis
import gc
import sys
import threading
from collections.abc import Iterator, MutableMapping, MutableSequence, MutableSet
from contextlib import suppress
from itertools import pairwise
from numbers import Number
from random import Random
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from etlrelay.core.inspect import Side
from etlrelay.core.operator import BaseSource

_HOLDERS = ("etlrelay", "functools", "toolz", "cytoolz")
_LIBRARIES = sys.stdlib_module_names | {"numpy", "pyarrow"}
_CONTAINERS = MutableMapping, MutableSequence, MutableSet
_STORES = {"STORE_SUBSCR", "STORE_SLICE", "STORE_ATTR", "DELETE_SUBSCR"}
_CHANGERS = {"add", "append", "appendleft", "clear", "discard", "extend", "insert"}
_CHANGERS |= {"pop", "popitem", "popleft", "remove", "setdefault", "update"}


def may_remember(part: object) -> bool:
    """Looks at `part`, or if it is ours, at the functions and objects that it was given."""
    seen, waiting = set[int](), [part]
    while waiting:
        value = waiting.pop()
        if id(value) in seen or isinstance(value, type | ModuleType | Side | BaseSource):
            continue
        seen.add(id(value))
        package = type(value).__module__.partition(".")[0]
        if type(value) is FunctionType:
            is_ours = str(value.__module__).startswith("etlrelay.")
            if not is_ours and _changes_outside(value, seen):
                return True
        elif isinstance(value, MethodType | BuiltinMethodType):
            owner = value.__self__
            is_change = isinstance(owner, _CONTAINERS) and value.__name__ in _CHANGERS
            if is_change or _gives_in_turn(owner):
                return True
            waiting.append(owner)
        elif package in _HOLDERS or type(value) in (dict, list, tuple):
            waiting += gc.get_referents(value)
        elif package not in _LIBRARIES and _has_variables(value):
            return True
    return False


def _has_variables(value: object) -> bool:
    kind = type(value)
    if getattr(getattr(kind, "__dataclass_params__", None), "frozen", False):
        return False
    return bool(getattr(value, "__dict__", None) or getattr(kind, "__slots__", None))


def _changes_outside(function: FunctionType, seen: set[int]) -> bool:
    """As by `nonlocal`, `total += 1`, `next(counter)` or `counts[key] = 1`; or a helper does so."""
    seen.add(id(function))
    outer = _outer_names(function)
    for code in _with_inner(function.__code__):
        steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
        # The value of the outer name with which an expression starts, by its place in the source.
        roots: dict[object, object] = {}
        for before, step in pairwise(steps):
            kind, name = step.opname, step.argval
            if kind == "STORE_DEREF" and name in function.__code__.co_freevars:
                return True
            if kind == "STORE_GLOBAL":
                # One that a call fills is most likely a model or a client, loaded once.
                is_total = isinstance(function.__globals__.get(name), Number | str | tuple)
                if is_total or not before.opname.startswith("CALL"):
                    return True
            elif kind.startswith(("LOAD_GLOBAL", "LOAD_DEREF", "LOAD_FAST")):
                value: Any = (function.__globals__ if kind == "LOAD_GLOBAL" else outer).get(name)
                roots[_start(step)] = value
                if _gives_in_turn(value):
                    return True
                is_helper = type(value) is FunctionType and value.__module__ == function.__module__
                if is_helper and id(value) not in seen and _changes_outside(value, seen):
                    return True
            elif _changes(step, roots.get(_start(step))):
                return True
    return False


def _outer_names(function: FunctionType) -> dict[str, Any]:
    """Its closure and its defaults, which outlive a call as globals do."""
    code = function.__code__
    last_first = reversed(code.co_varnames[: code.co_argcount])
    found = dict(zip(last_first, reversed(function.__defaults__ or ()), strict=False))
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is empty
            found[name] = cell.cell_contents
    return found | (function.__kwdefaults__ or {})


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_inner(constant)


def _start(step: dis.Instruction) -> object:
    return step.positions and (step.positions.lineno, step.positions.col_offset)


def _changes(step: dis.Instruction, root: object) -> bool:
    if step.opname in _STORES:
        return not isinstance(root, ModuleType | threading.local | None)
    is_attribute = step.opname in ("LOAD_ATTR", "LOAD_METHOD")
    return is_attribute and step.argval in _CHANGERS and isinstance(root, _CONTAINERS)


def _gives_in_turn(value: object) -> bool:
    """Each process would start it afresh, and so repeat the others' values."""
    return isinstance(value, Iterator | Random) or type(value).__module__.startswith("numpy.random")
