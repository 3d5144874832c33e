"""Checks on the functions that steps are given."""

from typing import TypeVar

from etlrelay.core.describe import describe
from etlrelay.core.kinds import Kind, cannot_take, kind_of
from etlrelay.core.lift import is_function

T = TypeVar("T")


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
    raise error(
        f"{name} must be a plain function of {' and '.join(takes)}, not {describe(value)}{problem}"
    )
