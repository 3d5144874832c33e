"""Files in S3 and other stores, and telling their paths from local ones."""

import ctypes
import io
import os
import posixpath
import re
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import Any, BinaryIO, cast
from urllib.parse import quote

from etlrelay.core.describe import without_secrets
from etlrelay.storage.places import Draft, LocalPath, Place

_match_uri = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+://(?:[^/@]*@)?)([^?]*)(\?.*=.*)?").fullmatch

# The stores that show an object only once its upload is complete, by pyarrow's and fsspec's names.
_OBJECT_STORES = {"s3", "s3a", "gcs", "gs"}
# What fsspec's filesystems call the things that change with a file, the surest first.
_VERSION_KEYS = ("ETag", "etag", "generation", "mtime", "last_modified", "created")
_BYTES_IN_FLIGHT = 64 << 20


class StorePath(Place):
    """A path in a `pyarrow.fs` or fsspec filesystem."""

    def __init__(self, filesystem: Any, path: str, prefix: str = "") -> None:
        self.filesystem, self.path, self._prefix = filesystem, path, prefix
        self.name = prefix + path

    def at(self, path: str) -> "StorePath":
        """Another path in the same store."""
        return StorePath(self.filesystem, path, self._prefix)

    @property
    def _fsspec(self) -> Any:
        return getattr(getattr(self.filesystem, "handler", None), "fs", None)

    @property
    def is_object(self) -> bool:
        store = self.filesystem
        while store.type_name == "subtree":
            store = store.base_fs
        kinds = getattr(self._fsspec, "protocol", store.type_name)
        return not _OBJECT_STORES.isdisjoint([kinds] if isinstance(kinds, str) else kinds)

    def _forget(self) -> None:
        if hasattr(self._fsspec, "invalidate_cache"):  # it remembers what it has listed
            self._fsspec.invalidate_cache()

    def exists(self) -> bool:
        self._forget()
        return bool(self.filesystem.get_file_info(self.path).is_file)

    def is_folder(self) -> bool:
        from pyarrow.fs import FileType

        return bool(self.filesystem.get_file_info(self.path).type == FileType.Directory)

    def listing(self, *, deep: bool) -> list[Any]:
        from pyarrow.fs import FileSelector

        self._forget()
        try:
            selector = FileSelector(self.path, allow_not_found=True, recursive=deep)
            return list(self.filesystem.get_file_info(selector))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def version(self) -> str:
        if self._fsspec is not None:
            self._forget()
            facts = self._fsspec.info(self.path)
            return f"{facts['size']}:{next(filter(None, map(facts.get, _VERSION_KEYS)), '')}"
        with self.filesystem.open_input_file(self.path) as file:
            return self._version_of(file)

    def _version_of(self, file: Any) -> str:
        if self._fsspec is not None:
            return self.version()
        facts = file.metadata()
        tag = facts.get("ETag") or facts.get("etag")
        changes = tag.decode() if tag else self.filesystem.get_file_info(self.path).mtime_ns
        return f"{file.size()}:{changes}"

    def open(self) -> BinaryIO:
        return _Download(self.filesystem.open_input_file(self.path))

    def watch(self, stream: BinaryIO) -> Callable[[], None]:
        """Each read of a store is a request of its own, and gets whichever version is there."""
        download = cast(_Download, stream)
        version, checked = self._version_of(download.file), 0

        def check() -> None:
            nonlocal checked
            if checked == (requests := download.requests.count):
                return
            checked = requests
            with suppress(FileNotFoundError):
                if self.still_is(version):
                    return
            raise OSError(
                f"{self.name} was replaced or removed while it was being read. Run again, when "
                "nothing is writing it."
            )

        return check

    def draft(self) -> Draft:
        if not self.is_object:
            return _MovedDraft(self.filesystem, self.path)
        if self._fsspec is not None:
            return _FsspecUpload(self._fsspec, self.path)
        return _ArrowUpload(self.filesystem, self.path)


class _Requests(io.RawIOBase):
    """A file in a store, and the count of its reads."""

    def __init__(self, file: Any) -> None:
        self._file, self.count = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return bool(self._file.seekable())

    def seek(self, offset: int, whence: int = 0) -> int:
        return int(self._file.seek(offset, whence))

    def readinto(self, buffer: Any) -> int:
        try:
            return int(self._file.readinto(buffer))
        finally:
            self.count += 1

    def readall(self) -> bytes:
        try:
            return bytes(self._file.read())
        finally:
            self.count += 1

    def close(self) -> None:
        self._file.close()
        super().close()


class _Download(io.BufferedReader):
    def __init__(self, file: Any) -> None:
        self.file, self.requests = file, _Requests(file)
        super().__init__(self.requests)


class _StoreDraft(Draft):
    """A temporary file, which `prepare` uploads."""

    def __init__(self, store: Any, target: str) -> None:
        super().__init__(tempfile.TemporaryFile())  # noqa: SIM115
        self._store, self._target = store, target
        self._remote: Any = None

    def _upload(self) -> None:
        self.stream.seek(0)
        with self.stream:
            shutil.copyfileobj(self.stream, self._remote, 1 << 20)


class _ArrowUpload(_StoreDraft):
    """An upload to the target itself, which only `commit` completes."""

    def prepare(self) -> None:
        self._remote = self._store.open_output_stream(self._target, compression=None)
        # Arrow cannot cancel an upload, and would complete it when the stream is collected, even
        # at exit. This reference is given up only by `commit`.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._remote))
        self.stream.seek(0)
        with self.stream:
            while block := self.stream.read(_BYTES_IN_FLIGHT):
                self._remote.write(block)
                self._remote.flush()  # waits for the parts, and raises if one has failed

    def commit(self) -> None:
        self._remote.close()
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(self._remote))

    def abort(self) -> None:
        self.stream.close()


class _FsspecUpload(_StoreDraft):
    """The same, by fsspec's own two phases."""

    def prepare(self) -> None:
        self._remote = self._store.open(self._target, "wb", autocommit=False)
        self._upload()
        self._remote.close()

    def commit(self) -> None:
        self._remote.commit()

    def abort(self) -> None:
        self.stream.close()
        if self._remote is not None:
            self._remote.discard()


class _MovedDraft(_StoreDraft):
    """For a store that shows a file while it is written: a hidden upload, and then a move."""

    def prepare(self) -> None:
        parent, name = posixpath.split(self._target)
        if parent.strip("/"):
            self._store.create_dir(parent)
        self._hidden = posixpath.join(parent, f".{name[:60]}.{os.urandom(6).hex()}.tmp")
        with self._store.open_output_stream(self._hidden, compression=None) as self._remote:
            self._upload()

    def commit(self) -> None:
        self._store.move(self._hidden, self._target)

    def abort(self) -> None:
        self.stream.close()
        if self._remote is not None and self._store.get_file_info(self._hidden).is_file:
            self._store.delete_file(self._hidden)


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
    if isinstance(filesystem, pyarrow.fs.LocalFileSystem):
        return LocalPath(path)
    if not isinstance(filesystem, pyarrow.fs.FileSystem):
        filesystem = pyarrow.fs.PyFileSystem(pyarrow.fs.FSSpecHandler(filesystem))
    return StorePath(filesystem, path, prefix)
