"""Which of the files that a folder or a glob lists are the output of the very run that reads it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import PurePath
from typing import Any, Protocol, runtime_checkable

from etlrelay.connectors.hive import is_partition
from etlrelay.core.inspect import main_nodes, sinks_of
from etlrelay.core.plan import Plan
from etlrelay.storage.places import LocalPath, Place
from etlrelay.storage.stores import StorePath

_is_from_a_folder_sink = re.compile(r"part-\d{8}T\d{12}-").match


class Use(Enum):
    INPUT = auto()
    OUTPUT = auto()
    # An output that the main sink replaces. With no other input, it is rewritten in place.
    REPLACED = auto()
    # A FolderSink's file in the very folder that the run reads and appends to.
    APPENDED = auto()


@runtime_checkable
class _WritesAPlace(Protocol):
    def _place(self, stem: str | None) -> Place: ...


@dataclass(frozen=True)
class _Output:
    store: Any
    path: PurePath
    appends: bool
    is_main: bool


class Outputs:
    """What `plan` writes, as its `source` sees it. `checkpoint` is the id of a saved one."""

    def __init__(self, plan: Plan, source: object, checkpoint: str | None = None) -> None:
        self._outputs = [
            _Output(_store(place), _path(place), node.traits.replaces is None, node is plan[-1])
            for node in sinks_of(plan)
            if isinstance(node.part, _WritesAPlace)
            for place in [node.part._place(None)]
        ]
        # The rows of a Lookup or a Join do not flow to the sink, and are often the target's.
        self._feeds_the_sinks = any(node.part is source for node in main_nodes(plan[:1]))
        self._checkpoint = checkpoint

    def uses(self, start: Place, files: list[Place]) -> Iterator[Use]:
        """What each of `files` is to the run. They were found in the folder `start`."""
        store, folder = _store(start), _path(start)
        outputs = [each for each in self._outputs if _is_one_store(each.store, store)]
        for file in files:
            path = _path(file) if outputs else folder
            uses = (self._use(path, folder, each) for each in outputs)
            yield next((use for use in uses if use is not Use.INPUT), Use.INPUT)

    def _use(self, file: PurePath, start: PurePath, output: _Output) -> Use:
        if not file.is_relative_to(output.path):
            return Use.INPUT
        is_one_table = start.is_relative_to(output.path) or _is_in_table(output.path, start)
        if file == output.path or not is_one_table:
            return Use.REPLACED if output.is_main and not output.appends else Use.OUTPUT
        if not (output.appends and self._feeds_the_sinks and _is_from_a_folder_sink(file.name)):
            return Use.INPUT
        if self._checkpoint is not None:
            return Use.OUTPUT if f"-{self._checkpoint}-" in file.name else Use.INPUT
        return Use.APPENDED if _is_in_table(file.parent, output.path) else Use.INPUT


def _is_in_table(folder: PurePath, table: PurePath) -> bool:
    """True if `folder` is the folder `table`, or one of its partitions."""
    return folder.is_relative_to(table) and all(map(is_partition, folder.relative_to(table).parts))


def _store(place: Place) -> Any:
    return place.filesystem if isinstance(place, StorePath) else None


def _is_one_store(one: Any, other: Any) -> bool:
    return one is other or (one is not None and other is not None and bool(one.equals(other)))


def _path(place: Place) -> PurePath:
    if isinstance(place, StorePath):
        return PurePath("/", place.path)
    return PurePath((place if isinstance(place, LocalPath) else LocalPath(place.name)).identity)
