"""Instruments for the laws: an input that is watched, and a look for what was left open."""

import os
import re
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from inspect import isroutine
from typing import Any

from etlrelay.concurrency._side import snapshot
from etlrelay.core._adapters import Adapter
from etlrelay.core._contracts import InRun
from etlrelay.core._kinds import has_method
from etlrelay.core._plan import Node, Operand
from etlrelay.testing._search import Broken

_THREAD_SECONDS = 0.2


class UpstreamError(
    ConnectionError, TimeoutError, FileNotFoundError, ValueError, RuntimeError, KeyError, TypeError
):
    """Whatever a careless `except` is likely to name."""


def fresh_copy(step: Any) -> Any:
    """A deep copy of `step`, made around any part that cannot be copied, such as a lock."""
    return snapshot(step, _is_part_of_a_step)


def _is_part_of_a_step(value: object) -> bool:
    has_role = callable(value) or has_method(value, "process") or has_method(value, "stream")
    is_ours = isinstance(value, Node | InRun | Adapter)
    is_plain = (
        hasattr(value, "__dict__") and not isroutine(value) and not isinstance(value, partial)
    )
    return (has_role or is_ours) and is_plain


def label_of(part: Operand) -> str:
    plan = part.__plan__()
    return plan[0].label if len(plan) == 1 else repr(part)


class Feed(Iterator[Any]):
    """Copies of `items`, then the end or `error`."""

    def __init__(self, items: Iterable[Any], error: Exception | None = None) -> None:
        self._items, self._error = iter(items), error
        self.pulled = 0
        self.drained = False

    def __next__(self) -> Any:
        for item in self._items:
            self.pulled += 1
            return snapshot(item)
        self.drained = True
        raise self._error or StopIteration


def raised_by(action: Callable[[], object]) -> Exception | None:
    try:
        action()
    except Exception as error:
        return error
    return None


def _open_files() -> set[str]:
    found = set()
    with suppress(OSError):  # only Linux lists them
        for number in os.listdir("/proc/self/fd"):
            with suppress(OSError):
                found.add(os.readlink(f"/proc/self/fd/{number}"))
    return {path for path in found if re.match("/(?!proc/|sys/)", path)}  # those come and go


def require_tidy(action: Callable[[], object], when: str) -> None:
    """Break if `action` raises, or leaves a thread or a file behind."""
    cause = "something is released after a loop, and not in a `with` or `finally` block."
    threads, files = set(threading.enumerate()), _open_files()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ResourceWarning)
        if (error := raised_by(action)) is not None:
            raise Broken(f"{when}, it raised {error!r}", cause) from error
    deadline = time.monotonic() + _THREAD_SECONDS
    for thread in set(threading.enumerate()) - threads:
        thread.join(max(0, deadline - time.monotonic()))
        if thread.is_alive():
            raise Broken(f"{when}, it left the thread {thread.name!r} running", cause)
    unclosed = [str(each.message) for each in caught if each.category is ResourceWarning]
    for leak in (*unclosed, *(_open_files() - files)):
        raise Broken(f"{when}, it left this open: {leak}", cause)
