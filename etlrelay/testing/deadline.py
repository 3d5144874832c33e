"""Ending a check that hangs, with the stacks that show where."""

import ctypes
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar

from etlrelay.core.errors import require_amount

PATIENCE = 20
_AGAIN_SECONDS = 1  # since its clean-up may hang too
_FRAMES = 12


class _Overdue(BaseException):
    """Unwinds the check, past any `except Exception`."""


class _Watch:
    """The check stays on its caller's thread, where its connections work, and is interrupted."""

    def __init__(self, seconds: float) -> None:
        self.seconds, self.progressed = seconds, time.monotonic()
        self.stacks: str | None = None
        self.over = threading.Event()
        self._checking = threading.get_ident()
        self._bystanders = set(threading.enumerate()) - {threading.current_thread()}
        # Only a signal ends a blocked call, and only the main thread gets one.
        is_main = threading.current_thread() is threading.main_thread()
        self.by_signal = is_main and hasattr(signal, "pthread_kill")

    def keep(self) -> None:
        while (left := self.progressed + self.seconds - time.monotonic()) > 0:
            if self.over.wait(left):
                return
        self.stacks = self._stacks()
        while not self.over.is_set():
            if self.by_signal:
                signal.pthread_kill(self._checking, signal.SIGURG)
            else:
                thread, error = ctypes.c_ulong(self._checking), ctypes.py_object(_Overdue)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, error)
            self.over.wait(_AGAIN_SECONDS)

    def interrupt(self, *_: object) -> None:
        if self.stacks is not None and not self.over.is_set():
            raise _Overdue

    def _stacks(self) -> str:
        frames, others = sys._current_frames(), {*self._bystanders, threading.current_thread()}
        return "\n".join(
            f"Thread {thread.name!r}:\n" + "".join(traceback.format_stack(frame, _FRAMES))
            for thread in threading.enumerate()
            if thread not in others and (frame := frames.get(thread.ident or 0))
        )


_watch: ContextVar[_Watch | None] = ContextVar("watch", default=None)


def progress() -> None:
    """The check has got further, so its time starts again."""
    if (watch := _watch.get()) is not None:
        watch.progressed = time.monotonic()


@contextmanager
def deadline(subject: str, seconds: float | None) -> Iterator[None]:
    """Fail if `seconds` go by with no `progress`."""
    if seconds is None:
        yield
        return
    watch = _Watch(require_amount("timeout", seconds))
    keeper = threading.Thread(target=watch.keep, name="etlrelay-deadline", daemon=True)
    try:
        with suppress(_Overdue), ExitStack() as stack:
            stack.callback(_watch.reset, _watch.set(watch))
            if watch.by_signal:
                handler = signal.signal(signal.SIGURG, watch.interrupt)
                stack.callback(signal.signal, signal.SIGURG, handler or signal.SIG_DFL)
            keeper.start()
            stack.callback(keeper.join)
            stack.callback(watch.over.set)
            yield
    except Exception:
        if watch.stacks is None:  # or else it only followed from the interruption
            raise
    if watch.stacks is not None:
        raise AssertionError(
            f"{subject} hangs: it got no further for {seconds:g} seconds.\n\n{watch.stacks}\n"
            "Usual cause: a thread waits on a queue or a lock after the other side has stopped, "
            "or a loop never ends.\nIf it is only slow, pass a larger timeout=."
        ) from None
