"""Parts that several tests use. They are importable, so that they can go to other processes."""

import io
import os
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

from etlrelay import FileSource, ToRows

ROOT = Path(__file__).parent.parent
# Long enough that only a real hang reaches it.
PATIENCE = 30


class Boom(Exception):
    pass


class Tracked:
    """A source that records what was pulled, and whether it was closed."""

    def __init__(self, items, error=None):
        self.items, self.error = items, error
        self.pulled = self.opened = self.closed = 0

    def read(self):
        self.opened += 1
        try:
            for item in self.items:
                self.pulled += 1
                yield item
            if self.error is not None:
                raise self.error
        finally:
            self.closed += 1


class Committing:
    """A sink that commits only if its input ends normally."""

    committed = None

    def write(self, items):
        self.committed = list(items)


def raising(error, at=None):
    def maybe_raise(item):
        if at is None or item == at:
            raise error
        return item

    return maybe_raise


def rows_of(source):
    return list(source | ToRows())


def read_bytes(data, reader):
    data = data.encode() if isinstance(data, str) else data
    return rows_of(FileSource(io.BytesIO(data), reader))


def our_threads():
    return [thread.name for thread in threading.enumerate() if thread.name.startswith("etlrelay")]


def python_command(code):
    return [sys.executable, "-c", textwrap.dedent(code)]


def run_python(code, **options):
    return subprocess.run(
        python_command(code), capture_output=True, text=True, timeout=90, check=False, **options
    )


def double(item):
    return 2 * item


def twice(item):
    yield item
    yield item


def fail_on_three(item):
    if item == 3:
        raise Boom("three")
    return item


def die_on_three(item):
    if item == 3:
        os._exit(1)
    return item


class NeedsTwo(Exception):
    def __init__(self, code, reason):
        super().__init__(f"{code}: {reason}")
        self.code, self.lock = code, threading.Lock()


def raise_needs_two(item):
    raise NeedsTwo(404, "gone")


def raise_local(item):
    class Local(Exception):
        lock = threading.Lock()

    raise Local("made on the spot")


def add_pid(row):
    if row["n"] < 0:
        raise Boom("negative")
    return {**row, "pid": os.getpid()}
