"""Files in S3 and other stores, and telling their paths from local ones."""

import io
import re
import shutil
import tempfile
from fnmatch import fnmatchcase
from itertools import takewhile
from pathlib import PurePosixPath
from typing import Any, BinaryIO
from urllib.parse import quote

from etlrelay.core._describe import without_secrets
from etlrelay.storage._places import (
    Draft,
    LocalPath,
    Place,
    has_wildcard,
    hidden_beside,
    no_match,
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

    def draft(self) -> Draft:
        return _StoreDraft(self._filesystem, PurePosixPath(self._path))


class _StoreDraft(Draft):
    """A temporary file, which is uploaded under a hidden name and then moved."""

    def __init__(self, store: Any, target: PurePosixPath) -> None:
        super().__init__(tempfile.TemporaryFile())  # noqa: SIM115
        self._store, self._target = store, target
        self._hidden: str | None = None

    def prepare(self) -> None:
        # Not straight to the target: closing a failed upload would complete it.
        if self._store.type_name not in ("s3", "gcs") and self._target.parent.name:
            self._store.create_dir(str(self._target.parent))
        self._hidden = str(self._target.with_name(hidden_beside(self._target.name)))
        self.stream.seek(0)
        with self.stream, self._store.open_output_stream(self._hidden, compression=None) as remote:
            shutil.copyfileobj(self.stream, remote, 1 << 20)

    def commit(self) -> None:
        self._store.move(self._hidden, str(self._target))

    def abort(self) -> None:
        self.stream.close()
        if self._hidden and self._store.get_file_info(self._hidden).is_file:
            self._store.delete_file(self._hidden)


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
