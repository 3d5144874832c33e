"""A ClickHouse server, over HTTP."""

import io
import json
import re
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, BinaryIO
from urllib.parse import urlsplit

import pyarrow as pa

from etlrelay.connectors.clickhouse.engines import Connection, Engine, Result, Settings, error_code
from etlrelay.ext import needs_extra

# The most that a server allows by default. Unasked, it forgets a session after 60 idle seconds.
_SESSION_SECONDS = 3600
_SESSION_NOT_FOUND = 372
_may_change_the_session = re.compile(r"\b(?:SET|USE|TEMPORARY)\b", re.I).search

_TAIL_BYTES = 1 << 16
_server_messages = re.compile(r"Code: \d+\. DB::\w*Exception[^\r\n]*").findall


def require_http_dsn(dsn: str) -> str:
    with suppress(ValueError):
        if (address := urlsplit(dsn)).hostname and address.port not in (9000, 9440):
            return dsn
    raise ValueError(
        "the DSN must name ClickHouse's HTTP port (usually 8123, or 8443 for https), "
        "as in http://user@host:8123/database. Percent-encode the password."
    )


class RemoteEngine(Engine):
    def __init__(self, dsn: str) -> None:
        self._dsn, address = require_http_dsn(dsn), urlsplit(dsn)
        # Given explicitly, since the client goes by the port and would send https as plain text.
        self._interface = address.scheme if address.scheme in ("http", "https") else None

    def connect(self, settings: Settings) -> Connection:
        with needs_extra("clickhouse"):
            import clickhouse_connect
        client = clickhouse_connect.get_client(
            dsn=self._dsn, interface=self._interface, query_retries=0
        )
        return _RemoteConnection(client, dict(settings))


class _RemoteConnection(Connection):
    def __init__(self, client: Any, settings: dict[str, Any]) -> None:
        self._client, self._settings = client, settings

    def execute(self, sql: str, output_format: str) -> Result:
        if has_state := _may_change_the_session(sql):
            self._settings.setdefault("session_timeout", _SESSION_SECONDS)
        # The server waits for the end, so that an error or the count of rows is in the headers.
        settings = {**self._settings, "default_format": output_format, "wait_end_of_query": 1}
        with closing(self._send(sql, settings)) as response, _body_of(response) as body:
            summary = json.loads(response.headers.get("X-ClickHouse-Summary", "{}"))
            result = Result(body.read(), int(summary.get("written_rows", 0)))
        if has_state:  # from now on, a new session must not quietly take the old one's place
            self._settings["session_check"] = 1
        return result

    def tables(self, sql: str) -> Generator[pa.Table, None, None]:
        response = self._send(sql, self._settings, "ArrowStream")
        with closing(response), _body_of(response) as body:
            yield from map(pa.table, pa.ipc.open_stream(body))
            body.read()  # a reply that was cut short says so only at its end

    def _send(self, sql: str, settings: dict[str, Any], output_format: str | None = None) -> Any:
        try:
            return self._client.raw_stream(sql, settings=dict(settings), fmt=output_format)
        except Exception as error:
            if error_code(error) != _SESSION_NOT_FOUND:
                raise
            raise RuntimeError(
                "the server has forgotten this section's session, with its SET values and "
                "temporary tables. Give settings under ClickhouseSettings, which never lapse, and "
                f"use ordinary tables where a section may be idle for long. {error}"
            ) from error

    def close(self) -> None:
        self._client.close()


class _Body(io.RawIOBase):
    """A reply's bytes, of which the last are remembered."""

    def __init__(self, response: Any) -> None:
        self._chunks: Iterator[bytes] = response.stream(_TAIL_BYTES)
        self._unread = memoryview(b"")
        self.tail = b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._unread:
            self._unread = memoryview(next(filter(None, self._chunks), b""))
            self.tail = self.tail[-_TAIL_BYTES:] + self._unread
        size = min(len(buffer), len(self._unread))
        buffer[:size], self._unread = self._unread[:size], self._unread[size:]
        return size


@contextmanager
def _body_of(response: Any) -> Iterator[BinaryIO]:
    """Once a server has answered 200, it can only put its error at the end, and hang up."""
    body = _Body(response)
    reader = io.BufferedReader(body)
    try:
        yield reader
    except Exception as error:
        with suppress(Exception):
            while reader.read(_TAIL_BYTES):
                pass
        said = _server_messages(body.tail.decode(errors="replace"))
        reason = said[-1] if said else f"the reply was cut short ({error})"
        raise RuntimeError(f"the server failed after it had begun to answer: {reason}") from error
