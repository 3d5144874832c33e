"""One small interface to ClickHouse, and the engine in this process."""

import re
import shutil
import sys
import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple
from xml.sax.saxutils import escape

import pyarrow as pa

from etlrelay.connectors.clickhouse.values import literal
from etlrelay.ext import needs_extra

Settings = Mapping[str, Any]


class Result(NamedTuple):
    data: bytes
    rows_written: int


def error_code(error: Exception) -> int | None:
    """ClickHouse's code for `error`, which both clients give only in the message."""
    match = re.search(r"\b[Cc]ode: (-?\d+)", str(error))
    return int(match[1]) if match else None


class Connection(ABC):
    """For one thread at a time."""

    @abstractmethod
    def execute(self, sql: str, output_format: str) -> Result: ...

    @abstractmethod
    def tables(self, sql: str) -> Generator[pa.Table, None, None]: ...

    @abstractmethod
    def close(self) -> None: ...


class Engine(ABC):
    @abstractmethod
    def connect(self, settings: Settings) -> Connection: ...

    def close(self) -> None:  # noqa: B027 - a server needs nothing
        """Release what the engine holds, once its last connection has closed."""


def _require_chdb_for_this_python() -> None:
    """chdb installs on any Python, and ends the process if it has no library for that one."""
    spec, ours = find_spec("chdb"), "{}.{}".format(*sys.version_info)
    found = Path(spec.origin).parent.glob("*_chdb_3.*.so") if spec and spec.origin else ()
    versions = [library.stem.rpartition("_")[2] for library in found]
    if versions and ours not in versions:
        newest = max(versions, key=lambda version: int(version.partition(".")[2]))
        raise ImportError(
            f"chdb, the local ClickHouse engine, has no build for Python {ours}. Upgrade "
            f"chdb-core, use Python {newest}, or connect to a server with a DSN."
        )


class LocalEngine(Engine):
    """chdb, which allows a process one data folder at a time."""

    _lock = threading.RLock()
    _open: "LocalEngine | None" = None

    @classmethod
    def shared(cls) -> "LocalEngine":
        """The engine that is open in this process, or else a new one. The caller closes it."""
        with cls._lock:
            if cls._open is None:
                return cls(None)
            cls._open._users += 1
            return cls._open

    def __init__(self, data_folder: str | None, functions: str = "<functions/>") -> None:
        _require_chdb_for_this_python()
        with needs_extra("clickhouse"):
            import chdb
        with self._lock:
            if LocalEngine._open is not None:
                raise RuntimeError(
                    "the local ClickHouse engine is in use by another run, and a process has "
                    "only one. Run the pipelines in turn, or in processes of their own."
                )
            LocalEngine._open = self
        self._chdb = chdb
        self._own = Path(tempfile.mkdtemp(prefix="etlrelay-"))
        self._users = 1
        (self._own / "functions.xml").write_text(functions, "utf-8")
        # Named explicitly, or chdb would load any config.xml in the working directory.
        config, key = self._own / "config.xml", "user_defined_executable_functions_config"
        functions_path = escape(str(self._own / "functions.xml"))
        config.write_text(f"<clickhouse><{key}>{functions_path}</{key}></clickhouse>", "utf-8")
        data = self._own / "data" if data_folder is None else Path(data_folder).absolute()
        self._address = f"{data}?config-file={config}"

    def connect(self, settings: Settings) -> Connection:
        with self._lock:
            connection = _LocalConnection(self._chdb.connect(self._address), self)
            self._users += 1
        try:
            for name, value in settings.items():
                if not re.fullmatch(r"[A-Za-z_]\w*", name):
                    raise ValueError(f"{name!r} is not the name of a setting")
                text = str(int(value) if isinstance(value, bool) else value)
                connection.execute(f"SET {name} = {literal(text)}", "Null")
        except BaseException:
            connection.close()
            raise
        return connection

    def close(self) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                LocalEngine._open = None
                shutil.rmtree(self._own, ignore_errors=True)


class _LocalConnection(Connection):
    def __init__(self, connection: Any, engine: LocalEngine) -> None:
        self._connection, self._engine = connection, engine

    def execute(self, sql: str, output_format: str) -> Result:
        result = self._connection.query(sql, output_format)
        return Result(result.bytes(), result.rows_written())

    def tables(self, sql: str) -> Generator[pa.Table, None, None]:
        with self._connection.send_query(sql, "ArrowStream") as chunks:
            for chunk in chunks:
                yield pa.ipc.open_stream(chunk.bytes()).read_all()

    def close(self) -> None:
        self._connection.close()
        self._engine.close()
