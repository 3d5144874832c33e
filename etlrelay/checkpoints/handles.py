"""Saving each sink's handle so that a later run gives it to that very sink, in any order."""

import os
import zlib
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any

from more_itertools import unique_everseen

from etlrelay.checkpoints.store import PREPARED_FOLDER, as_json
from etlrelay.core.commit import Enlisted
from etlrelay.core.contracts import overrides
from etlrelay.core.describe import describe, is_secret, without_secrets
from etlrelay.core.errors import blaming
from etlrelay.core.extension import RecoverableSink
from etlrelay.core.inspect import sinks_of
from etlrelay.core.plan import Node, Plan

Entry = dict[str, Any]


class Handles:
    """The recoverable sinks of a plan, as they are when its run starts."""

    def __init__(self, plan: Plan, folder: Path) -> None:
        found = (node for node in sinks_of(plan) if isinstance(node.part, RecoverableSink))
        self._folder = folder
        self._alike: dict[str, list[Node]] = {}
        self._entries: dict[int, Entry] = {}
        for sink in unique_everseen(found, key=lambda node: id(node.part)):
            self._alike.setdefault(_kind_of(sink), []).append(sink)
        for kind, alike in self._alike.items():
            for number, sink in enumerate(alike):
                marks, place = _marks_of(sink.part), [number, len(alike)]
                self._entries[id(sink.part)] = {"sink": kind, "marks": marks, "place": place}

    def __contains__(self, sink: Node) -> bool:
        return id(sink.part) in self._entries

    def to_save(self, prepared: Sequence[Enlisted]) -> list[Entry]:
        return [
            {
                **self._entries[id(each.node.part)],
                "folder": str(self._folder),
                "handle": as_json(each.handle, f"what prepare() returns for {each.label}"),
            }
            for each in prepared
            if each.handle is not None or not _can_tell(each.node)
        ]

    def to_recover(self, pending: Sequence[Entry]) -> list[tuple[Node, Any]]:
        """Each saved handle with its sink. If one has none, no other is given out either."""
        found = []
        taken: dict[int, list[int]] = {}
        for entry in pending:
            alike = self._alike.get(entry["sink"], [])
            handle = _moved(entry["handle"], entry.get("folder"), str(self._folder))
            if handle is None and alike and all(map(_can_tell, alike)):
                continue
            answers = [_answer_of(sink, handle) for sink in alike]
            sink = next(compress(alike, answers), None)
            if sink is None and (sink := self._by_marks(alike, answers, entry)) is not None:
                is_free = taken.setdefault(id(sink.part), entry["place"]) == entry["place"]
                sink = sink if is_free else None
            if sink is None:
                raise ValueError(
                    f"the checkpoint {self._folder} has rows to commit to a {entry['sink']} that "
                    "this pipeline lacks, or that now writes somewhere else. Run it once with the "
                    "sinks that it had when it was cut short, and change them after that."
                )
            found.append((sink, handle))
        return found

    def _by_marks(self, alike: list[Node], answers: list[bool | None], entry: Entry) -> Node | None:
        saved = entry["marks"]
        scores = {
            at: _likeness(saved, self._entries[id(sink.part)]["marks"])
            for at, sink in enumerate(alike)
            if answers[at] is None
        }
        best = [at for at, score in scores.items() if score == max(scores.values()) and score >= 0]
        if len(best) == 1:
            return alike[best[0]]
        number, of = entry["place"]  # nothing else tells these apart
        return alike[number] if of == len(alike) and number in best else None


def _can_tell(sink: Node) -> bool:
    return overrides(sink.part, "can_recover")


def _answer_of(sink: Node, handle: Any) -> bool | None:
    """Whether the handle is the sink's, or None if the sink cannot tell."""
    if not _can_tell(sink):
        return None
    with blaming(sink.label, "while finishing the last run's commit"):
        answer: bool | None = sink.part.can_recover(handle)
    return answer


def _kind_of(sink: Node) -> str:
    """The class that can read the sink's handles."""
    return next(kind.__name__ for kind in type(sink.part).__mro__ if "recover" in vars(kind))


def _marks_of(part: object) -> dict[str, int]:
    """Checksums of its plain attributes, too short to give a secret away."""
    marks = {"described": zlib.crc32(ascii(describe(part)).encode())}
    slots = (name for base in type(part).__mro__ for name in vars(base).get("__slots__", ()))
    for name in (*getattr(part, "__dict__", ()), *slots):
        value, kind = getattr(part, name, None), "other"
        if isinstance(value, os.PathLike):
            value, kind = os.fspath(value), "address"
        elif isinstance(value, str):
            value, kind = without_secrets(value), "address" if "/" in value else "text"
        elif not _is_constant(value):
            continue
        if not is_secret(name):
            marks[f"{kind} {name}"] = zlib.crc32(ascii(value).encode()) & 0xFFFFFF
    return marks


def _is_constant(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_constant, value))
    return isinstance(value, str | bytes | int | float)


def _likeness(saved: dict[str, int], now: dict[str, int]) -> int:
    """How many marks agree; or -1 if a path or URL has changed, or else all of its text has."""
    agree = {name: mark == now[name] for name, mark in saved.items() if name in now}
    addresses, texts = ([agree[n] for n in agree if n.startswith(k)] for k in ("address", "text"))
    is_elsewhere = not all(addresses) if addresses else bool(texts) and not any(texts)
    return -1 if is_elsewhere else sum(agree.values())


def _moved(value: Any, old: str | None, new: str) -> Any:
    """A handle, with its paths following the checkpoint from the folder `old` to `new`."""
    if isinstance(value, dict):
        return {key: _moved(each, old, new) for key, each in value.items()}
    if isinstance(value, list):
        return [_moved(each, old, new) for each in value]
    if old and isinstance(value, str) and value.startswith(os.path.join(old, PREPARED_FOLDER, "")):
        return new + value.removeprefix(old)
    return value
