"""The one search for the values that fail a computation, since Arrow does not say which."""

from collections.abc import Callable, Iterator
from typing import TypeVar

T = TypeVar("T")

Errors = type[Exception] | tuple[type[Exception], ...]


def piecewise(
    attempt: Callable[[int, int], T], size: int, errors: Errors = ValueError
) -> Iterator[tuple[int, T | Exception]]:
    """Cover `size` rows, in order, with calls of `attempt(start, stop)`, once all have failed.

    Gives the start of each stretch with its result, and each row that fails alone with its error.
    Steps shrink after a failure and grow after a success, so a bad row takes few attempts.
    """
    start, step = 0, max(size // 4, 1)
    while start < size:
        step = min(step, size - start)
        try:
            result = attempt(start, start + step)
        except errors as error:
            if step == 1:
                yield start, error.with_traceback(None)
                start += 1
            step = max(step // 4, 1)
        else:
            yield start, result
            start, step = start + step, step * 2


def failures(
    attempt: Callable[[int, int], object], size: int, errors: Errors = ValueError
) -> Iterator[tuple[int, Exception]]:
    """Each row on which `attempt(start, stop)` fails, with its error, as it is found.

    >>> texts = ["1", "x", "3", "y"]
    >>> [row for row, _ in failures(lambda a, b: list(map(int, texts[a:b])), len(texts))]
    [1, 3]
    """
    found = piecewise(attempt, size, errors)
    return ((row, outcome) for row, outcome in found if isinstance(outcome, Exception))
