"""The program that runs a pipeline and kills it, for `check_pipeline`.

It forks once for each job on its standard input. It only ever imports libraries itself, so a fork
starts quickly, yet inherits no state of a pipeline and no lock that a run's thread was holding.
It is started by its path, so that a pipeline of plain items does not wait for pyarrow to load.
"""

import faulthandler
import gc
import json
import os
import pickle
import signal
import sqlite3
import sys
import threading
import time
import traceback
from collections import Counter
from contextlib import suppress
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import spec_from_file_location
from io import BufferedReader
from pathlib import Path
from random import Random
from typing import Any, NamedTuple, NoReturn, TextIO, cast

from etlrelay.checkpoints.checkpoint import Checkpoint
from etlrelay.core.commit import SegmentId, watcher
from etlrelay.core.describe import describe
from etlrelay.core.extension import RecoverableSink
from etlrelay.core.inspect import sides_of, sinks_of
from etlrelay.core.pipeline import Pipeline

INSIDE_A_CHECK = "ETLRELAY_INSIDE_CHECK_PIPELINE"

_LONGEST_DELAY = 0.004
_LONGEST_LATE_START = 0.05  # enough for the sinks that begin later to overtake one
# Python's audit events that come just before a change to the disk.
_CHANGES = {
    "open": "writing a file",
    "os.rename": "renaming a file",
    "os.link": "linking a file",
    "os.remove": "removing a file",
    "os.truncate": "truncating a file",
}


class Moment(NamedTuple):
    """A point that any run of one pipeline passes, whichever thread comes first."""

    step: str
    segment: int  # 0 outside any
    turn: int  # from 1, among the segment's steps of this name
    change: int = 0  # from 1, among the step's changes to files and databases; 0 is before the step


class Job(NamedTuple):
    build: bytes
    module_files: dict[str, str]
    folder: Path
    checkpoint: Path | None
    rows: int
    die_at: tuple[Any, ...] | None
    seed: int
    patience: float
    log: Path  # a JSON pair on each line: what happened, and its details
    output: Path
    libraries: list[str]  # to import before forking


class _Watch:
    """Logs each moment of a run, delays its threads, and kills it at the job's moment."""

    def __init__(self, job: Job, log: TextIO) -> None:
        self._job, self._log, self._delays = job, log, Random(job.seed)
        self._lock = threading.RLock()
        self._turns: Counter[tuple[str, int]] = Counter()
        self._latest: Moment | None = None
        self._label = ""

    def start(self) -> None:
        connect = sqlite3.connect

        def traced(*args: Any, **options: Any) -> Any:
            connection = connect(*args, **options)
            connection.set_trace_callback(self._on_statement)
            return connection

        sqlite3.connect = sqlite3.dbapi2.connect = traced  # its commits raise no audit event
        if sqlalchemy := sys.modules.get("sqlalchemy"):
            sqlalchemy.event.listen(sqlalchemy.Engine, "commit", self._on_commit)
        sys.addaudithook(self._on_audit)
        watcher.set(self._on_step)

    def _on_step(self, step: str, segment: SegmentId | None, label: str) -> None:
        self._delay(_LONGEST_LATE_START if step == "write" else _LONGEST_DELAY)
        number = 0 if segment is None else segment.number
        with self._lock:
            faulthandler.dump_traceback_later(self._job.patience, exit=True)
            self._turns[step, number] += 1
            self._label = label
            self._reach(Moment(step, number, self._turns[step, number]), "")

    def _on_audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event not in _CHANGES or "__pycache__" in str(args[0]):
            return
        is_read = event == "open" and not args[2] & (os.O_WRONLY | os.O_RDWR)
        if not is_read:
            self._on_change(_CHANGES[event])

    def _on_statement(self, statement: str) -> None:
        if statement.lstrip()[:6].upper() == "COMMIT":
            self._on_change("a SQLite commit")

    def _on_commit(self, connection: Any) -> None:
        if connection.dialect.name != "sqlite":
            self._on_change("a database commit")

    def _on_change(self, what: str) -> None:
        self._delay(_LONGEST_DELAY)
        with self._lock:
            if self._latest is not None:
                self._reach(self._latest._replace(change=self._latest.change + 1), what)

    def _delay(self, longest: float) -> None:
        """Half of the time, a thread is not held up at all."""
        if threading.current_thread() is not threading.main_thread():
            time.sleep(max(0, self._delays.uniform(-longest, longest)))

    def _reach(self, moment: Moment, what: str) -> None:
        self._latest = moment
        _record(self._log, "moment", [moment, self._label, what])
        if moment == self._job.die_at:
            _record(self._log, "killed", True)
            os.killpg(0, signal.SIGKILL)


class _ByFile:
    """Finds the caller's modules that no name leads to, as under pytest's importlib mode."""

    def __init__(self, files: dict[str, str]) -> None:
        self._files = files

    def find_spec(self, name: str, path: Any, *_: object) -> ModuleSpec | None:
        if name in self._files:
            return spec_from_file_location(name, self._files[name])
        if any(known.startswith(f"{name}.") for known in self._files):
            return PathFinder.find_spec(name, path) or ModuleSpec(name, None, is_package=True)
        return None


def _record(log: TextIO, kind: str, details: object) -> None:
    log.write(json.dumps([kind, details]) + "\n")


class _Accepted(BaseException):
    pass


def _refusal_of(pipeline: Pipeline, path: Path) -> str | None:
    """Why a checkpoint would not take it. If one would, that run is left at its first step."""

    def leave(*_: object) -> NoReturn:
        raise _Accepted

    token = watcher.set(leave)
    try:
        with suppress(_Accepted):
            pipeline.run(checkpoint=Checkpoint(path))
    except ValueError as refusal:
        return str(refusal)
    finally:
        watcher.reset(token)
    return None


def _run(job: Job, log: TextIO) -> None:
    sys.meta_path.insert(0, _ByFile(job.module_files))
    pipeline = pickle.loads(job.build)(job.folder)
    if not isinstance(pipeline, Pipeline):
        raise TypeError(f"build must return `source | ... | sink`, not {describe(pipeline)}")
    if job.checkpoint is not None:
        _Watch(job, log).start()
        pipeline.run(checkpoint=Checkpoint(job.checkpoint, rows=job.rows, final=True))
    elif refusal := _refusal_of(pipeline, job.folder.with_suffix(".unused")):
        _record(log, "refused", refusal)  # now, since a source that cannot resume may have no end
    else:
        storing = (node for node in sinks_of(pipeline._plan) if not sides_of((node,)))
        labels = [node.label for node in storing if not isinstance(node.part, RecoverableSink)]
        _record(log, "unrecoverable", labels)
        pipeline.run()


def _live(job: Job) -> NoReturn:
    try:
        os.setpgid(0, 0)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        output = os.open(job.output, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        os.dup2(output, 1)
        os.dup2(output, 2)
        faulthandler.enable()
        faulthandler.dump_traceback_later(job.patience, exit=True)
        known = set(sys.modules)
        with job.log.open("w", buffering=1) as log:
            try:
                _run(job, log)
            except BaseException as error:
                summary = "".join(traceback.format_exception_only(error))
                _record(log, "error", [summary, traceback.format_exc()])
            else:
                loaded = sys.modules.copy().items()
                files = {n: getattr(m, "__file__", None) for n, m in loaded if n not in known}
                _record(log, "finished", files)
    finally:
        os._exit(0)


def _fork(job: Job) -> int:
    """The exit code of a process that does `job`. Whatever that started ends with it."""
    if not (child := os.fork()):
        _live(job)
    try:
        with suppress(OSError):  # both do this, since either may come first
            os.setpgid(child, child)
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    finally:
        with suppress(OSError):
            os.killpg(child, signal.SIGKILL)
        with suppress(OSError):
            os.waitpid(child, 0)


def _load(job: Job) -> None:
    faulthandler.dump_traceback_later(job.patience, exit=True)
    for name in job.libraries:
        with suppress(Exception):  # a fork that needs it will say why
            import_module(name)
    faulthandler.cancel_dump_traceback_later()
    gc.freeze()  # or each fork's first collection would copy every page


def _serve() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    answers = os.dup(1)
    os.dup2(2, 1)  # an import may print
    jobs = cast(BufferedReader, sys.stdin.buffer)
    while jobs.peek(1):
        job = Job(*pickle.load(jobs))
        _load(job)
        os.write(answers, b"%d\n" % _fork(job))


if __name__ == "__main__":
    try:
        _serve()
    except SystemExit:
        os._exit(0)  # unloading the libraries takes long, and saves nothing
