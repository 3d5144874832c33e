"""Files in S3 and other stores, and telling their paths from local ones."""

import io
import re
import shutil
import tempfile
from fnmatch import fnmatchcase
from functools import partial
from itertools import takewhile
from pathlib import PurePosixPath
from typing import Any, BinaryIO
from urllib.parse import quote

from etlrelay.core._run import Phase, Run
from etlrelay.storage._places import (
    LocalPath,
    Place,
    has_wildcard,
    hidden_beside,
    no_match,
    without_secrets,
)

_match_uri = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+://(?:[^/@]*@)?)([^?]*)(\?.*=.*)?").fullmatch


class StorePath(Place):
    """A path in a `pyarrow.fs` or fsspec filesystem."""

    def __init__(self, filesystem: Any, path: str, prefix: str = "") -> None:
        self._filesystem, self._path, self._prefix = filesystem, path, prefix
        self.name = prefix + path

    def exists(self) -> bool:
        return bool(self._filesystem.get_file_info(self._path).is_file)

    def expand(self) -> list[Place]:
        from pyarrow.fs import FileSelector

        if self.exists():
            return [self]
        parts = self._path.split("/")
        fixed = list(takewhile(lambda part: not has_wildcard(part), parts))
        pattern, found = parts[len(fixed) :], []
        if pattern:
            deep = len(pattern) > 1 or pattern == ["**"]
            listing = FileSelector("/".join(fixed), allow_not_found=True, recursive=deep)
            depth = len(list(filter(None, fixed)))
            found = [
                info.path
                for info in self._filesystem.get_file_info(listing)
                if info.is_file and _matches(info.path.strip("/").split("/")[depth:], pattern)
            ]
        if not found:
            raise no_match(self.name)
        return [StorePath(self._filesystem, path, self._prefix) for path in found]

    def open(self) -> BinaryIO:
        return io.BufferedReader(self._filesystem.open_input_file(self._path))

    def stage(self, run: Run) -> BinaryIO:
        store, target = self._filesystem, PurePosixPath(self._path)
        draft = str(target.with_name(hidden_beside(target.name)))
        file = tempfile.TemporaryFile()  # noqa: SIM115
        run.cleanup(file.close)

        def discard() -> None:
            if store.get_file_info(draft).is_file:
                store.delete_file(draft)

        def upload() -> None:
            # Not straight to the target: closing a failed upload would complete it.
            if store.type_name not in ("s3", "gcs") and target.parent.name:
                store.create_dir(str(target.parent))
            run.cleanup(discard)
            file.seek(0)
            with store.open_output_stream(draft, compression=None) as remote:
                shutil.copyfileobj(file, remote, 1 << 20)

        run.defer(Phase.LOAD, upload)
        run.defer(Phase.PUBLISH, partial(store.move, draft, self._path))
        return file


def _matches(parts: list[str], pattern: list[str]) -> bool:
    if not parts or not pattern:
        return not parts and pattern in ([], ["**"])
    visible = not parts[0].startswith(".") or pattern[0].startswith(".")
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or (visible and _matches(parts[1:], pattern))
    return visible and fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def locate(path: str, filesystem: Any) -> Place:
    uri = _match_uri(path)
    if uri is None and filesystem is None:
        return LocalPath(path)
    import pyarrow.fs

    prefix = without_secrets(uri[1]) if uri else ""
    if filesystem is None and uri is not None:
        bucket, slash, key = uri[2].partition("/")
        try:
            filesystem, path = pyarrow.fs.FileSystem.from_uri(
                uri[1] + bucket + slash + quote(key) + (uri[3] or "")
            )
        except (ValueError, OSError) as error:
            reason = re.sub(r"\w+://\S+", lambda found: without_secrets(found[0]), str(error))
            raise ValueError(
                f"{without_secrets(path)}: {reason}. Mend the URI, or pass filesystem=."
            ) from None
    elif uri is not None:
        path = path[uri.start(2) :]
    if not isinstance(filesystem, pyarrow.fs.FileSystem):
        filesystem = pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(filesystem))
    return StorePath(filesystem, path, prefix)
