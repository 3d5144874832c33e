"""Notes on users' exceptions, and the wording of errors that every layer raises."""

import os
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

_NOTE_PREFIX = "etlrelay: "
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_PLUMBING = ("<etlrelay", *(_PACKAGE + layer + os.sep for layer in ("core", "runtime", "stages")))


warnings_of_run: ContextVar[list[str] | None] = ContextVar("warnings of run", default=None)
_diverted: ContextVar[Callable[[str], object] | None] = ContextVar("diverted", default=None)


class _Detail(str):
    """A note that `blame` takes into its own, so that the caller still finds only one."""


def blame(error: BaseException, step: str, position: int | str | None) -> BaseException:
    """The exception to raise for `error`: itself, with one note that says where it arose."""
    if not isinstance(error, Exception):
        return error
    if isinstance(error, StopIteration | StopAsyncIteration):
        cause, error = error, RuntimeError(f"{step} raised {type(error).__name__}")
        error.__cause__ = cause
    _drop_plumbing(error)
    if not is_blamed(error):
        notes = vars(error).setdefault("__notes__", [])
        detail = f", {notes.pop()}" if notes and isinstance(notes[-1], _Detail) else ""
        where = f"at item {position} (from 0)" if isinstance(position, int) else position
        step += _where_written(error) if "<lambda>" in step else ""
        notes.append(f"{_NOTE_PREFIX}in {step}, {where or 'before the first item'}{detail}")
    return error


def renumber(error: BaseException, earlier: int) -> None:
    """Have the note of `blame` count so many `earlier` items too."""
    notes = getattr(error, "__notes__", [])
    for at, note in enumerate(notes):
        if str(note).startswith(_NOTE_PREFIX):
            number = r"(?<=, at item )\d+(?= \(from 0\))"
            notes[at] = re.sub(number, lambda old: str(int(old[0]) + earlier), note, count=1)


def _drop_plumbing(error: BaseException) -> None:
    """Leave out of the traceback the frames that only carried items to the code that raised."""
    link = error.__traceback__
    while link is not None and link.tb_frame.f_code.co_filename.startswith(_PLUMBING):
        link = link.tb_next
    if link is not None:
        BaseException.with_traceback(error, link)


def _where_written(error: BaseException) -> str:
    """The file and line of the lambda that `error` came out of, since it has no name."""
    link = error.__traceback__
    while link is not None:
        code = link.tb_frame.f_code
        if code.co_name == "<lambda>" and not code.co_filename.startswith(_PACKAGE):
            return f" ({os.path.basename(code.co_filename)}:{code.co_firstlineno})"
        link = link.tb_next
    return ""


@contextmanager
def blaming(step: str, when: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if (blamed := blame(error, step, when)) is error:
            raise
        raise blamed from error


def pinpoint(error: Exception, detail: str) -> None:
    """Say where within its item `error` arose, for `blame` to pass on."""
    if not is_blamed(error):
        others = (n for n in getattr(error, "__notes__", ()) if not isinstance(n, _Detail))
        vars(error)["__notes__"] = [*others, _Detail(detail)]


def is_blamed(error: BaseException) -> bool:
    return any(str(note).startswith(_NOTE_PREFIX) for note in getattr(error, "__notes__", ()))


def add_note(error: BaseException, note: str) -> None:
    """Like the method, which a frozen dataclass refuses."""
    vars(error).setdefault("__notes__", []).append(note)


class DataWarning(UserWarning):
    """The result is right, and may still not be what was meant."""


@contextmanager
def diverting_warnings(to: Callable[[str], object]) -> Iterator[None]:
    outer = _diverted.set(to)
    try:
        yield
    finally:
        _diverted.reset(outer)


def warn(message: str) -> None:
    """A warning that points at the user's own line."""
    if (divert := _diverted.get()) is not None:
        divert(str(message))
        return
    if (listed := warnings_of_run.get()) is not None and message not in listed:
        listed.append(message)
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith((_PACKAGE, "<etlrelay")):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, DataWarning, stacklevel=level)


def info_log() -> Callable[[str], None] | None:
    """What logs a line at INFO, if anything would show it. Only a host can have seen to that."""
    if "logging" not in sys.modules:
        return None
    return _logger().info if _logger().isEnabledFor(sys.modules["logging"].INFO) else None


@cache
def _logger() -> Any:
    import logging

    return logging.getLogger("etlrelay.run")


def did_you_mean(name: object, choices: Iterable[str]) -> str:
    """A sentence that offers the closest names, or nothing.

    >>> did_you_mean("Dlay", ["delay", "origin"])
    " Did you mean 'delay'?"
    """
    from difflib import get_close_matches

    by_folded = {choice.casefold(): choice for choice in choices}
    close = get_close_matches(str(name).casefold(), by_folded)
    return f" Did you mean {' or '.join(repr(by_folded[c]) for c in close)}?" if close else ""


def require_count(name: str, value: object, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < minimum:
        raise ValueError(f"{name} must be a whole number, {minimum} or more, not {value!r}")
    return value


def require_amount(name: str, value: object, *, allow_zero: bool = False) -> float:
    if isinstance(value, int | float) and not isinstance(value, bool):  # noqa: SIM102
        if 0 < value < float("inf") or (allow_zero and value == 0):
            return value
    bound = "0 or more" if allow_zero else "above 0"
    raise ValueError(f"{name} must be a finite number, {bound}, not {value!r}")


def require_exceptions(name: str, value: object) -> tuple[type[Exception], ...]:
    classes = tuple(value) if isinstance(value, tuple | list) else (value,)
    if not all(isinstance(each, type) and issubclass(each, Exception) for each in classes):
        raise ValueError(f"{name} must be an exception class or a tuple of them, not {value!r}")
    return classes


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around an optional import: name the extra that provides it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error.name} is not installed; it comes with etlrelay's {extra!r} extra. "
            f"In your clone of etlrelay, run: pip install '.[{extra}]'",
            name=error.name,
        ) from error
