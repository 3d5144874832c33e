"""The law `leaves_no_trace`: a run leaves the process and its folders as it found them."""

import decimal
import gc
import locale
import logging
import os
import random
import signal
import socket
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from multiprocessing import active_children
from pathlib import Path
from typing import Any

from etlrelay.testing.probes import raised_by
from etlrelay.testing.verdict import Broken

Setting = tuple[Callable[[], Any], Callable[[Any], object]]  # how to get it, and how to set it


def _attribute(holder: Callable[[], object], name: str) -> Setting:
    return lambda: getattr(holder(), name), lambda value: setattr(holder(), name, value)


def _contents(holder: Callable[[], list[Any]]) -> Setting:
    return lambda: holder()[:], lambda values: holder().__setitem__(slice(None), values)


def _handler(number: int) -> Setting:
    return partial(signal.getsignal, number), partial(signal.signal, number)


def _set_environment(values: dict[str, str]) -> None:
    for name in os.environ.keys() - values.keys():
        del os.environ[name]
    os.environ.update(values)


_SETTINGS: dict[str, Setting] = {
    "the working folder": (os.getcwd, os.chdir),
    "os.environ": (os.environ.copy, _set_environment),
    "sys.path": _contents(lambda: sys.path),
    "sys.stdout": _attribute(lambda: sys, "stdout"),
    "sys.stderr": _attribute(lambda: sys, "stderr"),
    "the recursion limit": (sys.getrecursionlimit, sys.setrecursionlimit),
    "the garbage collector": (gc.isenabled, lambda on: gc.enable() if on else gc.disable()),
    "the precision of decimals": _attribute(decimal.getcontext, "prec"),
    "the rounding of decimals": _attribute(decimal.getcontext, "rounding"),
    "the locale": (
        partial(locale.setlocale, locale.LC_ALL),
        partial(locale.setlocale, locale.LC_ALL),
    ),
    "the timeout of sockets": (socket.getdefaulttimeout, socket.setdefaulttimeout),
    "the filters of warnings": _contents(lambda: vars(warnings)["filters"]),
    "the root logger's level": (lambda: logging.root.level, logging.root.setLevel),
    "the handler of SIGINT": _handler(signal.SIGINT),
    "the handler of SIGTERM": _handler(signal.SIGTERM),
}


def settings_now() -> dict[str, Any]:
    return {name: get() for name, (get, _) in _SETTINGS.items()}


def _restore(settings: dict[str, Any]) -> list[str]:
    """Gives the names of those that had changed."""
    changed = [name for name, value in settings_now().items() if value != settings[name]]
    for name in changed:
        _SETTINGS[name][1](settings[name])
    return changed


@cache
def _private_folder() -> "tempfile.TemporaryDirectory[str]":
    """It lasts as long as the process, since a library may remember where it is."""
    return tempfile.TemporaryDirectory(prefix="checked-", ignore_cleanup_errors=True)


@contextmanager
def _temporary_files_apart() -> Iterator[Path]:
    usual, tempfile.tempdir = tempfile.tempdir, _private_folder().name
    try:
        yield Path(tempfile.tempdir)
    finally:
        tempfile.tempdir = usual


def _things(folder: Path) -> set[str]:
    loggers = [logging.root, *list(logging.root.manager.loggerDict.values())]
    return {
        *(f"the temporary file {path.name!r}" for path in folder.iterdir()),
        *(f"the process {child.pid} running" for child in active_children()),
        *(
            f"handler {number} on {logger!r}"
            for logger in loggers
            for number, _ in enumerate(getattr(logger, "handlers", ()), 1)
        ),
    }


def require_nothing_left(
    action: Callable[[], object], look: Callable[[], set[str]], when: str
) -> None:
    """Break if `action` adds to what `look` finds. A cache fills once, but a leak repeats."""
    for _ in range(2):
        before = look()
        raised_by(action)
        if not (left := look() - before):
            return
    cause = "something is removed after a loop, and not in a `with` or `finally` block."
    raise Broken(f"{when}, it left {min(left)}", cause)


def leaves_no_trace(found: dict[str, Any], runs: Iterable[tuple[str, Callable[[], Any]]]) -> None:
    """`found` has the settings from before the first run. Each of `runs` says how it ends."""
    cause = "it sets something for the whole process, where a local object or a `with` would do."
    # An import may have changed some. Those are put back afterwards, and only a run's count.
    usual, blamed = settings_now(), False
    _restore(found)
    try:
        with _temporary_files_apart() as folder:
            for when, run in runs:
                random.random()
                first = random.getstate()
                require_nothing_left(run, partial(_things, folder), when)
                if (drawn := random.getstate()) != first:
                    raised_by(run)
                    if random.getstate() == drawn:
                        raise Broken("it seeded the generator of the module random", cause)
                if _restore(found):
                    raised_by(run)
                    if blamed := bool(changed := _restore(found)):
                        raise Broken(f"{when}, it left {changed[0]} changed", cause)
    finally:
        _restore(found if blamed else usual)


def files_near(part: object) -> set[str]:
    """What is in or beside the local paths that `part` has as attributes."""
    found: set[Path] = set()
    for value in getattr(part, "__dict__", {}).values():
        if isinstance(value, str | Path) and os.path.isabs(value):
            path = Path(value)
            # Others write in these too.
            is_shared = path.parent in (Path(tempfile.gettempdir()), Path.cwd())
            found.update(path.rglob("*"))
            found.update(x for x in path.parent.glob("*") if not is_shared or path.stem in x.name)
    return {f"the file {path}" for path in found if path.is_file()}
