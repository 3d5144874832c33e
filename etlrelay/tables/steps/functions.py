"""What a user's function says about the columns that it reads."""

import inspect
import sys
from collections.abc import Iterator, Sequence
from datetime import date, datetime
from decimal import Decimal
from functools import partial
from keyword import iskeyword
from traceback import walk_tb
from types import CodeType
from typing import Any

from etlrelay.core.describe import describe
from etlrelay.core.kinds import Kind, kind_of, signature_of
from etlrelay.core.plan import Operand
from etlrelay.tables.expr.node import brief
from etlrelay.tables.expr.tree import Expr

_CASTS = (int, float, str, bool, date, datetime)


def columns_named_by(function: Any) -> tuple[str, ...]:
    """The parameters of a function of columns. Those with defaults keep their defaults."""
    name = describe(function)
    if isinstance(getattr(function, "__self__", None), Expr):
        raise TypeError(f"{name} is a method. Call it: {brief(function.__self__)}.{name}().")
    try:
        parameters = signature_of(function).parameters.values()
    except ValueError:  # a built-in that publishes none
        raise _takes_a_value(function) from None
    required = [p for p in parameters if p.default is p.empty]
    if function in (*_CASTS, Decimal) or (required and _is_built_in(_innermost(function))):
        raise _takes_a_value(function)
    by_position = all(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in required)
    if kind_of(function) is not Kind.FUNCTION or isinstance(function, Operand) or not by_position:
        raise TypeError(
            f"{name} must be a plain function whose parameters are column "
            "names, as in `lambda origin, dest: ...`. For whole rows, use rows(fn)."
        )
    return tuple(p.name for p in required)


def _innermost(function: Any) -> Any:
    function = inspect.unwrap(function)
    return _innermost(function.func) if isinstance(function, partial) else function


def _is_built_in(function: Any) -> bool:
    """True if the names of its parameters were not chosen with any columns in mind."""
    package = (getattr(function, "__module__", None) or "").partition(".")[0]
    marks = ("__objclass__", "__arrow_compute_function__", "nin")  # str, Arrow and NumPy
    is_marked = any(hasattr(function, mark) for mark in marks)
    return is_marked or inspect.isbuiltin(function) or package in sys.stdlib_module_names


def _takes_a_value(function: Any) -> TypeError:
    name = describe(function)
    written = f"lambda name: {getattr(function, '__qualname__', name)}(name)"
    if hasattr(function, "__arrow_compute_function__"):
        written = f"col('name').apply(pyarrow.compute.{name})"
    elif function in (date, datetime):
        written = f"col('name').cast({name})"
    elif function in _CASTS:
        written = f"col('name').cast({name}), or {written}"
    elif function is abs:
        written = "abs(col('name'))"
    elif hasattr(Expr, name) and function not in (min, max, sum):
        written = f"col('name').{name}(), or {written}"
    return TypeError(
        f"{name} does not say which column it is for. Write {written}, "
        "with the column's name in the place of `name`."
    )


def texts_in(function: Any, error: Exception | None = None) -> set[str]:
    """The keys of a row that `function` is seen to use: the text constants in its code.

    The functions of the same file that `error` passed through count too.
    """
    function = _innermost(function)
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    called = (frame.f_code for frame, _ in walk_tb(getattr(error, "__traceback__", None)))
    helpers = (each for each in called if code and each.co_filename == code.co_filename)
    return set(_texts([code, *helpers]))


def _texts(constants: Any) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, tuple | frozenset | CodeType):
            yield from _texts(getattr(constant, "co_consts", constant))


def if_meant_for_rows(function: Any, parameter: str, columns: Sequence[str]) -> str | None:
    """Advice, if the one `parameter` of `function`, which is no column, seems to be the row."""
    code = getattr(_innermost(function), "__code__", None)
    mentioned = texts_in(function).union(getattr(code, "co_names", ()))
    meant = [name for name in columns if name in mentioned]
    if not meant and parameter not in ("row", "r", "record"):
        return None
    examples = meant or list(columns[:1])
    if all(name.isidentifier() and not iskeyword(name) for name in examples):
        written = f"lambda {', '.join(examples)}: ..."
    else:
        written = f"an expression, with {' and '.join(f'col({name!r})' for name in examples)}"
    return (
        "A function's parameters name the columns that it gets, one value each, and it is not "
        f"given the row. Write `{written}`. For the whole row, use rows(fn) as a step of its own. "
    )
