"""Sending a pipeline to other processes, and learning what became of them."""

import io
import json
import marshal
import os
import pickle
import site
import subprocess
import sys
import sysconfig
import tempfile
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType
from typing import Any
from uuid import uuid4

import cloudpickle

from etlrelay.testing import doomed
from etlrelay.testing.doomed import INSIDE_A_CHECK, Job, Moment

PATIENCE = 60.0  # seconds that a run may take from one step to the next

_LIBRARY_FOLDERS = tuple(
    os.path.join(folder, "")
    for folder in (
        sysconfig.get_path("stdlib"),
        *site.getsitepackages(),
        site.getusersitepackages(),
        os.path.dirname(os.path.dirname(__file__)),
    )
)
_LOCKS = {type(make()): make for make in (threading.Lock, threading.RLock)}


@dataclass
class Life:
    """What one process did."""

    moments: dict[Moment, str] = field(default_factory=dict)  # in order, each with its wording
    was_killed: bool = False
    error: str | None = None
    refusal: str | None = None  # why a checkpoint would not take the pipeline
    unrecoverable: list[str] = field(default_factory=list)  # sinks' labels


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, CodeType):  # cloudpickle would drop its file, which tracebacks show
            return marshal.loads, (marshal.dumps(value),)
        make = _LOCKS.get(type(value))
        return super().reducer_override(value) if make is None else (make, ())


def _own_module_files() -> dict[str, str]:
    """The loaded modules that are the user's, and not a library's."""
    specs = {name: getattr(module, "__spec__", None) for name, module in sys.modules.copy().items()}
    files = {name: getattr(spec, "origin", None) or "" for name, spec in specs.items()}
    return {
        name: file
        for name, file in files.items()
        if file.endswith(".py") and name != "__main__" and not file.startswith(_LIBRARY_FOLDERS)
    }


def _packed(build: Callable[[Path], object]) -> bytes:
    """`build` for another process, which imports afresh each module that it safely can."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    under_way = {f.f_globals.get("__name__") for f in frames if f.f_code.co_name == "<module>"}
    registered = cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as stack:
        for name, module in sys.modules.copy().items():
            is_made_up = "." not in name and getattr(module, "__spec__", None) is None
            is_module = type(module) is type(sys) and module.__name__ == name
            if is_module and name not in registered and (name in under_way or is_made_up):
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        try:
            _Pickler(file := io.BytesIO()).dump(build)
        except Exception as error:
            raise TypeError(
                f"build runs in other processes, and uses something that cannot go there: {error}. "
                "Make that inside build: pass a URL, say, and not a connection or an engine."
            ) from error
    return file.getvalue()


class Launcher:
    """An interpreter that has run no pipeline, and forks a process for one job at a time."""

    def __init__(self, hash_seed: int, stack: ExitStack) -> None:
        environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path),
            "PYTHONHASHSEED": str(hash_seed),
            INSIDE_A_CHECK: "1",
            # These two would start threads on import, which a fork does not get.
            "OPENBLAS_NUM_THREADS": "1",
            "JE_ARROW_MALLOC_CONF": "background_thread:false",
        }
        self._errors = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", doomed.__file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            env=environment,
            start_new_session=True,
        )
        stack.callback(self._close)
        self._turn = threading.Lock()
        self._loaded = 0

    def run(self, job: Job) -> int:
        """The exit code of the job's process."""
        jobs, answers = self._process.stdin, self._process.stdout
        assert jobs is not None
        assert answers is not None
        with self._turn:
            libraries = job.libraries[self._loaded :]
            self._loaded += len(libraries)
            with suppress(BrokenPipeError):
                pickle.dump(tuple(job._replace(libraries=libraries)), jobs)
                jobs.flush()
            if answer := answers.readline():
                return int(answer)
            self._errors.seek(0)
            said = self._errors.read().decode(errors="replace")
        raise RuntimeError(f"the process that starts check_pipeline's runs has ended:\n{said}")

    def _close(self) -> None:
        self._process.terminate()
        with suppress(BrokenPipeError), self._turn, self._process:
            pass


class Launchers:
    """Two launchers. Forks of one have the same addresses and string hashes; of both, neither."""

    def __init__(self, stack: ExitStack) -> None:
        scratch = tempfile.TemporaryDirectory(prefix="etlrelay-check-")
        self.scratch = Path(stack.enter_context(scratch)).resolve()
        self.pool = ThreadPoolExecutor(3, "check_pipeline")  # enough to keep both busy
        stack.callback(self.pool.shutdown, cancel_futures=True)
        self._both = Launcher(1, stack), Launcher(2, stack)
        self.libraries: list[str] = []  # that runs have needed so far

    def new_folder(self) -> Path:
        """Its name is fit for a schema or a table too, for what is stored elsewhere."""
        (folder := self.scratch / f"try_{uuid4().hex[:16]}").mkdir()
        return folder

    def run(self, which: int, job: Job) -> Life:
        job.log.write_text("")
        code = self._both[which % 2].run(job)
        life, has_finished = Life(), False
        for line in job.log.read_text().split("\n")[:-1]:
            match json.loads(line):
                case "moment", [moment, label, change]:
                    life.moments[Moment(*moment)] = _wording(Moment(*moment), label, change)
                case "killed", _:
                    life.was_killed = True
                case "unrecoverable", labels:
                    life.unrecoverable = labels
                case "refused", text:
                    life.refusal = text
                case "error", [error, stack]:
                    life.error = f"it raised {error}\n{stack}"
                case "finished", files:
                    has_finished = True
                    self.libraries += (
                        name for name, file in files.items() if _is_library(name, file)
                    )
        if not (has_finished or life.was_killed or life.error):
            said = job.output.read_text(errors="replace")
            _, timeout, stacks = said.rpartition("Timeout (")
            life.error = (
                f"it reached no step for {job.patience:g} seconds.\n\n{timeout}{stacks}"
                if timeout
                else f"its process ended by itself, with the code {code}.\n\n{said[-4000:]}"
            )
        return life


class Program:
    """A way to build a pipeline, which runs each time in a new process."""

    def __init__(self, launchers: Launchers, build: Callable[[Path], object], rows: int) -> None:
        self._launchers, self._rows = launchers, rows
        self._build, self._module_files = _packed(build), _own_module_files()

    def run(
        self, folder: Path, seed: int, die_at: Moment | None = None, *, in_segments: bool = True
    ) -> Life:
        """Go on from the last run on `folder`. Runs with consecutive seeds share nothing."""
        job = Job(
            build=self._build,
            module_files=self._module_files,
            folder=folder,
            checkpoint=folder.with_suffix(".checkpoint") if in_segments else None,
            rows=self._rows,
            die_at=die_at and tuple(die_at),
            seed=seed,
            patience=PATIENCE,
            log=folder.with_suffix(".log"),
            output=folder.with_suffix(".output"),
            libraries=self._launchers.libraries,
        )
        return self._launchers.run(seed, job)


def _is_library(name: str, file: object) -> bool:
    return isinstance(file, str) and file.startswith(_LIBRARY_FOLDERS) and "__main__" not in name


def _wording(moment: Moment, label: str, change: str) -> str:
    step = f"the step {moment.step!r}" + (f" of {label}" if label else "")
    segment = f" in segment {moment.segment}" if moment.segment else ""
    if moment.change:
        return f"inside {step}{segment}, before {change} (its change {moment.change})"
    return f"at {step}{segment}"


@contextmanager
def launched() -> Iterator[Launchers]:
    if not hasattr(os, "fork"):
        raise NotImplementedError("check_pipeline needs os.fork. On Windows, run it under WSL.")
    if INSIDE_A_CHECK in os.environ:
        raise RuntimeError(
            "check_pipeline was called by a module that build imports, or by build itself. "
            'Call it from a test, or under `if __name__ == "__main__":`.'
        )
    with ExitStack() as stack:
        yield Launchers(stack)
