"""Adding and removing many files of a folder as one commit.

A change keeps these in the folder's `.etlrelay`, each under its token:

    TOKEN.lock      empty, and locked for as long as its run lives
    TOKEN.N.tmp     the drafts
    TOKEN.prepared  empty: the drafts are a checkpoint's, and only that may remove them
    TOKEN.replaced  empty: that checkpoint's files were all moved in, and have since been replaced
    TOKEN.commit    the plan, which is there from before the first move until after the last removal

All the new files are moved in before any old one is removed. So while a plan is there, either the
old files or the new are whole, and `unsettled` tells a reader to pass over the others.
"""

import json
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from typing import Any, BinaryIO, Self

from toolz import groupby

from etlrelay.core.commit import SegmentId
from etlrelay.core.errors import add_note
from etlrelay.storage.folders import Folder, is_hidden

WORK = ".etlrelay"
_VERSION = 1
_match_name = re.compile(r"part-(\d{8}T\d{12}-[\w-]+?)-\d{5,}(?:_(\w+))?\.[^/]+").fullmatch


def token_and_label(path: str) -> tuple[str | None, str | None]:
    """What `Change.add` put in a file's name. Someone else's file has neither.

    >>> token_and_label("k=a/part-20240102T030405000000-00c0ffee-00001_x.csv")
    ('20240102T030405000000-00c0ffee', 'x')
    """
    found = _match_name(path.rpartition("/")[2])
    return (found[1], found[2]) if found else (None, None)


def segment_of(token: str) -> SegmentId | None:
    _time, *segment, _random = token.split("-") if "-" in token else ("", "")
    is_one = len(segment) == 2 and segment[1].isdecimal()
    return SegmentId(segment[0], int(segment[1])) if is_one else None


def _work(token: str, kind: str) -> str:
    return f"{WORK}/{token}.{kind}"


def folders_above(paths: Iterable[str]) -> list[str]:
    """The folders on the way to `paths`, the deepest first.

    >>> folders_above(["a/b/c", "a/d"])
    ['a/b', 'a', '']
    """
    found: set[str] = set()
    for path in paths:
        while path and (path := posixpath.dirname(path)) not in found:
            found.add(path)
    return sorted(found, reverse=True)


@dataclass(frozen=True)
class Plan:
    token: str
    added: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    version: int = _VERSION

    @classmethod
    def checked(cls, value: Any) -> Self:
        """A plan from its JSON value, which can touch only the data files of its folder."""
        try:
            plan = cls(**value)
            paths = [plan.token, *plan.added, *plan.removed]
            is_sound = not any(is_hidden(p.replace("\\", "/")) or os.path.isabs(p) for p in paths)
        except (TypeError, AttributeError):
            is_sound = False
        if not is_sound or plan.version != _VERSION:
            raise ValueError("the record of a commit is damaged, or is from a newer etlrelay")
        return plan

    def moves(self) -> list[tuple[str, str]]:
        return [(_work(self.token, f"{n}.tmp"), path) for n, path in enumerate(self.added)]


def _tokens(folder: Folder, inner: str = "") -> dict[str, list[str]]:
    """The files in the work folder, by their token."""
    names = (name for name, _ in folder.entries(posixpath.join(inner, WORK)))
    return dict(groupby(lambda name: name.lstrip(".").partition(".")[0], names))


def _plans(folder: Folder, inner: str = "") -> Iterator[Plan]:
    for token, names in sorted(_tokens(folder, inner).items()):
        if f"{token}.commit" not in names:
            continue
        place = folder.place(posixpath.join(inner, _work(token, "commit")))
        try:
            with place.open() as file:
                plan = Plan.checked(json.load(file))
        except FileNotFoundError:  # it has ended meanwhile
            continue
        except ValueError as error:
            raise ValueError(
                f"a commit was cut short, and {place.name} cannot be read: {error}. Upgrade "
                "etlrelay, or check the folder's files and then delete that one."
            ) from None
        yield plan


def unsettled(folder: Folder, inner: str = "") -> Iterator[str]:
    """The files that a reader must pass over, as a commit to the folder `inner` is unfinished."""
    for plan in _plans(folder, inner):
        added = [posixpath.join(inner, path) for path in plan.added]
        if all(folder.place(path).exists() for path in reversed(added)):
            yield from (posixpath.join(inner, path) for path in plan.removed)
        else:
            yield from added


def _require_files(folder: Folder, plan: Plan) -> None:
    for draft, path in plan.moves():
        if not folder.place(draft).exists() and not folder.place(path).exists():
            raise FileNotFoundError(
                f"the prepared file {folder.place(draft).name} is missing, and has not become "
                f"{path}, so its rows would be lost. Put it back, or start over: delete "
                f"{folder.place(WORK).name}, and the checkpoint if there is one."
            )


def _move(folder: Folder, old: str, new: str) -> None:
    try:
        folder.move(old, new)
    except OSError:
        if not folder.place(new).exists():  # otherwise an earlier try, or another run, did it
            raise


def _record(folder: Folder, plan: Plan) -> None:
    if len(plan.added) + len(plan.removed) > 1:  # one step is whole by itself
        with folder.create(_work(plan.token, "plan.tmp")) as file:
            file.write(json.dumps(asdict(plan)).encode())
        folder.sync([_work(plan.token, "plan.tmp")])
        folder.move(_work(plan.token, "plan.tmp"), _work(plan.token, "commit"))
        folder.sync(folders=[WORK, ""])


def _add(folder: Folder, plan: Plan) -> None:
    for parent in filter(None, {posixpath.dirname(path) for path in plan.added}):
        folder.make(parent)
    for draft, path in plan.moves():
        _move(folder, draft, path)
    folder.sync(folders=folders_above(plan.added))


def _finish(folder: Folder, plan: Plan) -> None:
    for path in plan.removed:
        folder.delete(path)
    for parent in filter(None, emptied := folders_above(plan.removed)):
        folder.prune(parent)
    folder.sync(folders=emptied)
    folder.delete(_work(plan.token, "commit"))


def _undo(folder: Folder, plan: Plan) -> None:
    for draft, path in plan.moves():
        if folder.place(path).exists():
            folder.move(path, draft)
    for parent in filter(None, folders_above(plan.added)):
        folder.prune(parent)
    folder.delete(_work(plan.token, "commit"))


def _finish_others(folder: Folder) -> None:
    for plan in _plans(folder):
        _require_files(folder, plan)
        _add(folder, plan)
        _finish(folder, plan)


def _discard(folder: Folder, names: Iterable[str]) -> None:
    for name in names:
        if not name.endswith(".lock"):
            folder.delete(f"{WORK}/{name}")


def mend(folder: Folder, segment: SegmentId | None, *, alone: bool) -> None:
    """Finish the commits that were cut short, and remove the drafts that will never be committed.

    Those are a dead run's, and what the checkpoint of `segment` has left behind. A store cannot
    tell which runs are dead, so there it takes a run that must be `alone` in the folder, which
    still leaves a checkpoint's drafts to that checkpoint.
    """
    with folder.locked():
        if tokens := _tokens(folder):
            _finish_others(folder)
        for token, names in tokens.items():
            with folder.if_dead(_work(token, "lock")) as is_dead:
                is_over = is_dead or (alone and not folder.is_local and not segment_of(token))
                if _is_up_to(segment_of(token), segment) or (
                    is_over and not _is_kept(folder, token)
                ):
                    _discard(folder, names)
        folder.prune(WORK)


def _is_up_to(one: SegmentId | None, last: SegmentId | None) -> bool:
    return bool(one and last and one.checkpoint == last.checkpoint and one.number <= last.number)


def _is_kept(folder: Folder, token: str) -> bool:
    kinds = ("prepared", "replaced", "commit")
    return any(folder.place(_work(token, kind)).exists() for kind in kinds)


def has_traces(folder: Folder, plan: Plan) -> bool:
    """True if `plan` was prepared in this folder, wherever that is now."""
    return plan.token in _tokens(folder) or any(folder.place(p).exists() for p in plan.added)


def recover(folder: Folder, plan: Plan) -> None:
    """Commit a prepared change, or whatever is left of it."""
    with folder.locked():
        if folder.place(_work(plan.token, "replaced")).exists():
            return
        _commit_prepared(folder, plan)
        with folder.if_dead(_work(plan.token, "lock")):
            _discard(folder, _tokens(folder).get(plan.token, ()))
        folder.prune(WORK)


def _commit_prepared(folder: Folder, plan: Plan) -> None:
    _require_files(folder, plan)
    if any(folder.place(draft).exists() for draft, _ in plan.moves()):
        _record(folder, plan)
    _add(folder, plan)
    _finish(folder, plan)


def _awaited(folder: Folder, paths: list[str]) -> tuple[set[str], set[str]]:
    """The tokens of `paths` that a checkpoint may yet look for: those half moved in, and whole."""
    prepared = {t: names for t, names in _tokens(folder).items() if f"{t}.prepared" in names}
    tokens = prepared.keys() & {token_and_label(path)[0] for path in paths} if prepared else set()
    half = {token for token in tokens if any(name.endswith(".tmp") for name in prepared[token])}
    return half, tokens - half


class Change:
    """The files that one run, or one segment, adds to a folder."""

    def __init__(self, folder: Folder, segment: SegmentId | None) -> None:
        # The time comes first, so that files sort in the order that they were written.
        parts = (f"{datetime.now(UTC):%Y%m%dT%H%M%S%f}", segment, os.urandom(4).hex())
        self._folder, self._plan = folder, Plan("-".join(filter(None, parts)))
        self._lock = _work(self._plan.token, "lock")
        self._is_new = not folder.place("").is_folder()
        self._has_started = self._is_prepared = False

    def _start(self) -> None:
        if not self._has_started:
            self._has_started = True
            self._folder.hold(self._lock)

    def scratch(self) -> BinaryIO:
        self._start()
        return self._folder.scratch(WORK)

    def ignores_case(self) -> bool:
        self._start()
        return self._folder.is_local and self._folder.place(self._lock.swapcase()).exists()

    def add(
        self, parent: str, suffix: str, *, label: str = "", mode: int | None = None
    ) -> AbstractContextManager[BinaryIO]:
        """A stream for a new file in the folder `parent`, with a `label` in its name."""
        return self._folder.create(self.reserve(parent, suffix, label), mode)

    def reserve(self, parent: str, suffix: str, label: str) -> str:
        """Where the draft of such a file must be put."""
        self._start()
        token, number = self._plan.token, len(self._plan.added)
        name = f"part-{token}-{number:05}{label and '_'}{label}{suffix}"
        self._plan.added.append(posixpath.join(parent, name))
        return _work(token, f"{number}.tmp")

    def prepare(self, *, keep: bool) -> dict[str, Any] | None:
        """Make the drafts durable. To `keep` them beyond this run gives the plan for `recover`."""
        if drafts := [draft for draft, _ in self._plan.moves()]:
            if keep:
                with self._folder.create(_work(self._plan.token, "prepared")):
                    self._is_prepared = True
            self._folder.sync(drafts, [WORK, ""] if keep else [])
        return asdict(self._plan) if keep else None

    def commit(self, replaced: Callable[[], list[str]], *, appends: bool) -> None:
        """Move the drafts in, and remove the files that `replaced` gives. That may still refuse."""
        folder, plan = self._folder, self._plan
        if self._is_new and not plan.added:
            folder.make()
        with folder.locked():
            if self._is_prepared:
                return _commit_prepared(folder, plan)
            if not appends:
                _finish_others(folder)
            if removed := replaced():
                half, whole = _awaited(folder, removed)
                for token in whole:
                    folder.move(_work(token, "prepared"), _work(token, "replaced"))
                folder.sync(folders=[WORK] if whole else [])
                removed = [path for path in removed if token_and_label(path)[0] not in half]
                plan = replace(plan, removed=removed)
            if plan.added or plan.removed:
                self._start()
                self._add_or_undo(plan)
                _finish(folder, plan)
        return None

    def forget(self) -> None:
        """Take note that the checkpoint will not ask for this change again."""
        if self._is_prepared:
            with self._folder.locked():
                _discard(self._folder, _tokens(self._folder).get(self._plan.token, ()))

    def _add_or_undo(self, plan: Plan) -> None:
        try:
            _record(self._folder, plan)
            _add(self._folder, plan)
        except BaseException as error:
            try:
                _undo(self._folder, plan)
            except OSError:
                add_note(error, "the commit was cut short; the next run on the folder finishes it")
            raise

    def abort(self) -> None:
        folder, token = self._folder, self._plan.token
        if self._has_started and not folder.place(_work(token, "commit")).exists():
            _discard(folder, _tokens(folder).get(token, ()))
        self.close()
        if self._is_new:
            folder.prune("")

    def close(self) -> None:
        if self._has_started:
            self._folder.release(self._lock)
            with suppress(OSError):
                self._folder.prune(WORK)
