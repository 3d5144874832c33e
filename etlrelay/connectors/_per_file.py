"""`run_per_file`: one run for each input file, on other processes or machines."""

import multiprocessing
import pickle
from collections import deque
from concurrent.futures import (
    FIRST_COMPLETED,
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
    wait,
)
from copy import copy
from typing import Any
from uuid import uuid4

from etlrelay.concurrency._remote import Raised, capacity, guarded
from etlrelay.connectors._files import INPUT_STEM, FileSink, FileSource
from etlrelay.core._chains import sinks_of
from etlrelay.core._errors import add_note
from etlrelay.core._execute import drain
from etlrelay.core._lift import Collect
from etlrelay.core._pipeline import Pipeline
from etlrelay.core._run import Run
from etlrelay.storage._places import Place
from etlrelay.storage._streams import split_name


def run_per_file(
    pipeline: Pipeline, *, executor: Executor | None = None, skip_existing: bool = False
) -> None:
    """Run `pipeline` once for each file of its `FileSource`, with `{stem}` filled in each output.

    Each worker reads and writes its own file. The default executor has a process for each core.
    `skip_existing=True` passes over the inputs whose outputs are all there.
    """
    source = getattr(pipeline, "_source", None)
    if not isinstance(source, FileSource) or source._file is not None:
        raise TypeError("run_per_file needs a pipeline that starts with FileSource(paths)")
    sinks = list(sinks_of(pipeline._parts()))
    files = [sink for sink in sinks if isinstance(sink, FileSink)]
    if any(isinstance(sink, Collect) for sink in sinks) or any(sink._file for sink in files):
        raise TypeError("what a worker puts in Collect() or a file object is lost: use FileSink")
    for sink in sinks:
        if not isinstance(sink, FileSink) and sink._replaces() is not None:
            raise ValueError(
                f"{sink!r} would keep only the last file's rows. "
                "Use mode='append' or 'upsert', or call run() on the whole pipeline."
            )
    if skip_existing and not isinstance(pipeline._sink, FileSink):
        raise ValueError("skip_existing=True needs a pipeline that ends with FileSink(path)")
    plan = [(place, [sink._place(_stem(place)) for sink in files]) for place in source._places()]
    _refuse_clashes(plan)
    for place, outputs in plan if skip_existing else ():
        if any(output.identity == place.identity for output in outputs):
            raise ValueError(
                f"{place.name} is its own output, so skip_existing=True would take it for done. "
                "Write to another folder."
            )
    inputs = [
        place
        for place, outputs in plan
        if not (skip_existing and all(output.exists() for output in outputs))
    ]
    if executor is not None:
        return _run_all(pipeline, inputs, executor)
    _require_picklable(pipeline)
    # A forked child would inherit the locks of Arrow's threads, but not the threads.
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        return _run_all(pipeline, inputs, pool)


def _stem(place: Place) -> str:
    return split_name(place.name)[0]


def _require_picklable(pipeline: Pipeline) -> None:
    try:
        pickle.dumps(pipeline)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise TypeError(
            f"the pipeline cannot be sent to other processes: {error}. Define its functions at "
            "the top of a module, or pass executor=ThreadPoolExecutor()."
        ) from error


def _refuse_clashes(plan: list[tuple[Place, list[Place]]]) -> None:
    owners = {place.identity: place for place, _ in plan}
    for place, outputs in plan:
        for output in outputs:
            if (owner := owners.setdefault(output.identity, place)) is not place:
                raise ValueError(
                    f"{owner.name} and {place.name} would both use {output.name}. "
                    "Put {stem} in each output's path, and give the inputs distinct names."
                )


def _run_all(pipeline: Pipeline, inputs: list[Place], executor: Executor) -> None:
    waiting, width = deque(inputs), capacity(executor, len(inputs))
    running: dict[Future[Any], Place] = {}
    try:
        while waiting or running:
            while waiting and len(running) < width:
                # The token keeps Dask from answering with an earlier, identical call's result.
                place = waiting.popleft()
                running[executor.submit(guarded, _run_one, pipeline, place, uuid4())] = place
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                if isinstance(outcome := guarded(future.result), Raised):
                    dead = isinstance(outcome.error, BrokenExecutor)
                    suspects = running.values() if dead else [running[future]]
                    names = " or ".join(place.name for place in suspects)
                    add_note(outcome.error, f"while processing {names}")
                    raise outcome.error
                del running[future]
    finally:
        for future in running:
            future.cancel()


def _run_one(pipeline: Pipeline, place: Place, _token: object) -> None:
    source: Any = copy(pipeline._source)
    source._file = place
    with Run() as run:
        run.resource(INPUT_STEM, lambda: _stem(place))
        drain(source, pipeline._steps, pipeline._sink, run)
