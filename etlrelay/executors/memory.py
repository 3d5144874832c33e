"""Signs that a user's function or object remembers earlier items.

No test can be sure. A false sign only keeps a step in the driver, where its result is right.
"""

import dis
import gc
import sys
from collections.abc import Iterator
from contextlib import suppress
from inspect import getclosurevars
from itertools import pairwise
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType

from etlrelay.core.inspect import Side
from etlrelay.core.operator import BaseSource

_HOLDERS = ("etlrelay", "functools", "toolz", "cytoolz")
_LIBRARIES = sys.stdlib_module_names | {"numpy", "pyarrow"}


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
            if not str(value.__module__).startswith("etlrelay.") and _changes_outside(value):
                return True
        elif isinstance(value, MethodType | BuiltinMethodType):
            if isinstance(value.__self__, list | set | Iterator):  # as for `seen.add`
                return True
            waiting.append(value.__self__)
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


def _changes_outside(function: FunctionType) -> bool:
    """As by `nonlocal`, `total += 1`, `next(counter)`, or a set that it both asks and adds to."""
    code = function.__code__
    steps = list(dis.get_instructions(code))
    for before, step in pairwise(steps):
        if step.opname == "STORE_DEREF" and step.argval in code.co_freevars:
            return True
        # A global that a call fills is most likely a model or a client, loaded once.
        if step.opname == "STORE_GLOBAL" and not before.opname.startswith("CALL"):
            return True
    with suppress(ValueError):  # a cell that is empty
        found = getclosurevars(function)
        outer = [*found.nonlocals.values(), *found.globals.values()]
        asks = "add" in code.co_names and any(step.opname == "CONTAINS_OP" for step in steps)
        return any(isinstance(each, Iterator) or (asks and type(each) is set) for each in outer)
    return False
