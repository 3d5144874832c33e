"""`run_per_file`: one run for each input file, on other processes or machines."""

import multiprocessing
from concurrent.futures import (
    Executor,
    ProcessPoolExecutor,
)
from contextlib import closing
from copy import copy
from dataclasses import replace

from etlrelay.connectors.files import FileSink, FileSource
from etlrelay.connectors.files.listing import File, Listing
from etlrelay.connectors.files.paths import INPUT_STEM
from etlrelay.connectors.folders.sink import FolderSink
from etlrelay.core.functions import Collect
from etlrelay.core.inspect import all_nodes, sinks_of
from etlrelay.core.pipeline import Pipeline
from etlrelay.core.plan import Node, Role
from etlrelay.core.run import Run
from etlrelay.executors.tasks import Tasks
from etlrelay.storage.places import LocalPath, Place
from etlrelay.storage.streams import split_name


def run_per_file(
    pipeline: Pipeline, *, executor: Executor | None = None, skip_existing: bool = False
) -> None:
    """Run `pipeline` once for each file of its `FileSource`, with `{stem}` filled in each output.

    Each worker reads and writes its own file. The default executor has a process for each core.
    `skip_existing=True` passes over the inputs whose outputs are all there. Types are inferred
    apart, `Metrics` adds up nothing across files, and each process has its own `RateLimit`.
    """
    source = pipeline._plan[0].part if isinstance(pipeline, Pipeline) else None
    if not isinstance(source, FileSource) or source._file is not None:
        raise TypeError("run_per_file needs a pipeline that starts with FileSource(paths)")
    if source._watch is not None:
        raise ValueError("run_per_file lists the files once, so it cannot watch. Call run().")
    nodes = list(sinks_of(pipeline._plan))
    sinks = [node.part for node in nodes]
    files = [sink for sink in sinks if isinstance(sink, FileSink)]
    if any(isinstance(sink, Collect) for sink in sinks) or any(sink._file for sink in files):
        raise TypeError("what a worker puts in Collect() or a file object is lost: use FileSink")
    # The outputs that each input has to itself.
    own: list[FileSink | FolderSink] = [*files]
    own += [sink for sink in sinks if isinstance(sink, FolderSink) and "{stem}" in sink._path]
    for node in nodes:
        if not any(node.part is sink for sink in own) and node.traits.replaces is not None:
            raise ValueError(
                f"{node.label} would keep only the last file's rows. "
                "Use mode='append' or 'upsert', or call run() on the whole pipeline."
            )
    if skip_existing and not isinstance(pipeline._plan[-1].part, FileSink):
        raise ValueError("skip_existing=True needs a pipeline that ends with FileSink(path)")
    listing = source._listing(pipeline._plan)
    plan = [(place, [sink._place(_stem(place)) for sink in own]) for place in listing.places()]
    _refuse_clashes(plan)
    for place, outputs in plan if skip_existing else ():
        if any(output.identity == place.identity for output in outputs):
            raise ValueError(
                f"{place.name} is its own output, so skip_existing=True would take it for done. "
                "Write to another folder."
            )
    inputs = [
        file
        for file, (_, outputs) in zip(listing.files, plan, strict=True)
        if not (skip_existing and all(each.exists() or each.is_folder() for each in outputs))
    ]
    listing = replace(listing, files=inputs)
    if executor is not None:
        return _run_all(pipeline, listing, executor)
    # A forked child would inherit the locks of Arrow's threads, but not the threads.
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        return _run_all(pipeline, listing, pool)


def _stem(place: Place) -> str:
    return split_name(place.name)[0]


def _refuse_clashes(plan: list[tuple[Place, list[Place]]]) -> None:
    owners = {place.identity: place for place, _ in plan}
    for place, outputs in plan:
        for output in outputs:
            if (owner := owners.setdefault(output.identity, place)) is not place:
                raise ValueError(
                    f"{owner.name} and {place.name} would both use {output.name}. "
                    "Put {stem} in each output's path, and give the inputs distinct names."
                )


def _run_all(pipeline: Pipeline, listing: Listing, executor: Executor) -> None:
    tasks, files = Tasks(executor), listing.files
    if tasks.is_remote:
        tasks.pickled(pipeline, "the pipeline")
    with Run() as run, closing(tasks):
        calls = (_call_for(pipeline, listing, file) for file in files)
        tasks.map(run, _run_one, calls, lambda number: files[number].place.name)


def _call_for(pipeline: Pipeline, listing: Listing, file: File) -> tuple[object, ...]:
    first, *rest = pipeline._plan
    source = copy(first.part)
    # Listed here, so that keys are typed over all the files, and since another process does not
    # know the formats that this one has registered.
    source._listed = Listing([file], listing.key_types)
    one, stem = Pipeline._of((Node(Role.SOURCE, source), *rest)), _stem(file.place)
    return one, stem, _local_paths(one, stem)


def _local_paths(pipeline: Pipeline, stem: str) -> list[tuple[str, str]]:
    """The name of each output and further input on a disk, and where this process finds it."""
    places: list[Place] = []
    for part in (node.part for node in all_nodes(pipeline._plan[1:])):
        if isinstance(part, FileSink | FolderSink):
            places.append(part._place(stem))
        elif isinstance(part, FileSource):
            places += part._given_places()
    return [(place.name, place.address) for place in places if isinstance(place, LocalPath)]


def _run_one(pipeline: Pipeline, stem: str, paths: list[tuple[str, str]]) -> None:
    for (name, meant), (_, here) in zip(paths, _local_paths(pipeline, stem), strict=True):
        if here != meant:
            raise ValueError(f"{name} is {meant}, but {here} to a worker. Give absolute paths.")
    with Run(pipeline._plan) as run:
        run.resource(INPUT_STEM, lambda: stem)
        run.drain(pipeline._plan)
