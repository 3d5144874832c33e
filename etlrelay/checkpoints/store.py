"""The stored format, which docs/stored-formats.md describes, and the migration from format 1."""

import json
import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import Any
from uuid import uuid4

from toolz import dissoc

from etlrelay.core.commit import reach
from etlrelay.core.describe import describe, without_secrets
from etlrelay.core.extension import Splits
from etlrelay.storage.sync import sync

FORMAT = 2
PREPARED_FOLDER = "prepared"
_MARKER = "checkpoint.json"
_DATABASE = "checkpoint.db"
# Small, since changing one key of a large state rewrites a whole page.
_PAGE_BYTES = 1024
_TABLES = """
    CREATE TABLE header (fields TEXT NOT NULL, checksum INTEGER NOT NULL);
    CREATE TABLE splits (name TEXT NOT NULL UNIQUE, position TEXT NOT NULL);
    CREATE TABLE states (
        state INTEGER, key TEXT, rank INTEGER NOT NULL, spelling TEXT, value TEXT NOT NULL,
        PRIMARY KEY (state, key)
    ) WITHOUT ROWID;
"""


@dataclass(frozen=True)
class Header:
    id: str
    origin: dict[str, Any]  # the source's: its `digest`, and a form that can be `shown`
    segments: int = 0  # that have been decided
    rows: int = 0  # that the source gave in those
    position: Any = None  # an object is empty here, and has a row in `splits` for each key
    splits_sum: int = 0  # of those rows' checksums
    pending: list[dict[str, Any]] = field(default_factory=list)  # handles, until all have committed
    states: dict[str, Any] = field(default_factory=dict)  # each step's, by its name
    tallies: dict[str, int] = field(default_factory=dict)  # from which steps number their rejects
    saved_at: str = ""


def origin_record(origin: Any) -> dict[str, Any]:
    def masked(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: masked(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(masked, value))
        return without_secrets(value) if isinstance(value, str) else value

    origin = as_json(origin, "a source's origin")
    digest = sha256(json.dumps(origin, sort_keys=True).encode()).hexdigest()
    return {"digest": digest, "shown": masked(origin)}


class Store:
    """A checkpoint's database. Each `save` ends one transaction."""

    def __init__(self, folder: Path, database: sqlite3.Connection) -> None:
        self.folder, self.database = folder, database
        self._splits: dict[str, str] = {}  # as text, by the text of their names

    @classmethod
    @contextmanager
    def held(cls, folder: Path, origin: dict[str, Any]) -> Iterator["Store"]:
        """The checkpoint in `folder`, for one run alone. It is made or migrated if need be."""
        with ExitStack() as stack:
            stack.callback(_lock(folder).close)
            marker = _read_marker(folder)
            if marker is None or marker["format"] == 1:
                _create(folder, marker, origin)
            store = stack.enter_context(cls._opened(folder))
            (folder / PREPARED_FOLDER).mkdir(0o700, exist_ok=True)
            (folder / PREPARED_FOLDER).chmod(0o700)
            yield store

    @classmethod
    @contextmanager
    def _opened(cls, folder: Path) -> Iterator["Store"]:
        with _reporting_damage(folder):
            database = _connect(folder)
        try:
            with _reporting_damage(folder):
                (store := cls(folder, database))._load()
            yield store
        finally:
            database.close()

    @classmethod
    def look_at(cls, folder: Path) -> tuple[int, Header, Any] | None:
        """The format, header and position of a checkpoint, which may be in use. Nothing changes."""
        if (marker := _read_marker(folder)) is None:
            return None
        if marker["format"] == 1:
            return 1, _header_of_format_1(marker), marker["position"]
        with cls._opened(folder) as store:
            return FORMAT, store.header, store.position()

    @classmethod
    def state_sizes(cls, folder: Path) -> dict[str, tuple[int, int]]:
        """The keys and bytes of each step's state."""
        with cls._opened(folder) as store:
            query = "SELECT state, sum(length(key) + length(value)) FROM states GROUP BY state"
            sizes = dict(store.database.execute(query))
            return {
                name: (
                    sum(part["keys"] for part in record["parts"].values()),
                    sum(sizes.get(part["number"], 0) for part in record["parts"].values()),
                )
                for name, record in store.header.states.items()
            }

    def _load(self) -> None:
        self.database.execute("BEGIN")
        found = self.database.execute("SELECT fields, checksum FROM header").fetchall()
        self._splits = dict(
            self.database.execute("SELECT name, position FROM splits ORDER BY rowid")
        )
        self.database.rollback()
        if len(found) != 1 or _checksum(found[0][0]) != found[0][1]:
            raise damaged(self.folder, "its header does not match its checksum")
        self.header = Header(**json.loads(found[0][0]))
        if sum(_checksum(*row) for row in self._splits.items()) != self.header.splits_sum:
            raise damaged(self.folder, "its position does not match its checksum")

    def position(self) -> Any:
        if not isinstance(self.header.position, dict):
            return self.header.position
        return {json.loads(name): json.loads(text) for name, text in self._splits.items()}

    def move(self, position: Any) -> None:
        """Write what `position` changes. It is saved with the next header."""
        plain = as_json(position)
        texts: dict[str, str | None] = {
            _dumps(name): None if at is None and isinstance(position, Splits) else _dumps(at)
            for name, at in (plain.items() if isinstance(plain, dict) else ())
        }
        total = self.header.splits_sum
        if not isinstance(position, Splits):
            total += self._write_splits(dict.fromkeys(self._splits.keys() - texts.keys()))
            if list(texts)[: len(self._splits)] != list(
                self._splits
            ):  # so that the order holds too
                total += self._write_splits(dict.fromkeys(self._splits))
        total += self._write_splits(texts)
        self.header = replace(
            self.header, position={} if isinstance(plain, dict) else plain, splits_sum=total
        )

    def _write_splits(self, texts: dict[str, str | None]) -> int:
        """Gives the change to the sum of their checksums."""
        change = 0
        for name, text in texts.items():
            if (old := self._splits.get(name)) == text:
                continue
            change -= 0 if old is None else _checksum(name, old)
            if text is None:
                del self._splits[name]
                self.database.execute("DELETE FROM splits WHERE name = ?", (name,))
                continue
            change += _checksum(name, text)
            self._splits[name] = text
            self.database.execute(
                "INSERT INTO splits VALUES (?, ?) "
                "ON CONFLICT (name) DO UPDATE SET position = excluded.position",
                (name, text),
            )
        return change

    def save(self, **changes: Any) -> None:
        now = datetime.now(UTC).isoformat(timespec="seconds")
        self.header = replace(self.header, **changes, saved_at=now)
        text = _dumps(vars(self.header))
        self.database.execute(
            "REPLACE INTO header (rowid, fields, checksum) VALUES (1, ?, ?)",
            (text, _checksum(text)),
        )
        self.database.commit()


def _connect(folder: Path) -> sqlite3.Connection:
    if not (folder / _DATABASE).is_file():
        raise damaged(folder, f"{_DATABASE} is missing")
    database = sqlite3.connect(folder / _DATABASE, check_same_thread=False)
    try:
        database.executescript(
            "PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 4194304; "
            "PRAGMA cache_size = -65536"
        )
    except sqlite3.Error:
        database.close()
        raise
    return database


def _create(folder: Path, format_1: dict[str, Any] | None, origin: dict[str, Any]) -> None:
    """The database counts only once the marker says so. Until then, it is made anew each time."""
    for suffix in ("-wal", "-shm", "-journal", ""):
        (folder / (_DATABASE + suffix)).unlink(missing_ok=True)
    (folder / _DATABASE).touch(0o600)
    store = Store(folder, _connect(folder))
    try:
        store.database.executescript(
            f"PRAGMA page_size = {_PAGE_BYTES}; PRAGMA journal_mode = WAL; BEGIN; {_TABLES}"
        )
        store.header = _header_of_format_1(format_1) if format_1 else Header(uuid4().hex, origin)
        if format_1 and format_1["position"] is not None:
            store.move(format_1["position"])
        store.save()
    finally:
        store.database.close()
    (draft := folder / f"{_MARKER}.tmp").write_text(_dumps({"format": FORMAT}) + "\n")
    sync(draft, folder)
    reach("open", None)
    os.replace(draft, folder / _MARKER)
    sync(folder, folder.parent)


def _header_of_format_1(fields: dict[str, Any]) -> Header:
    pending = [
        {
            **dissoc(entry, "mark", "number", "of"),
            "marks": {"described": entry["mark"]},
            "place": [entry["number"], entry["of"]],
        }
        for entry in fields["pending"]
    ]
    counts = {name: fields[name] for name in ("segments", "rows", "saved_at")}
    return Header(fields["id"], origin_record(fields["origin"]), pending=pending, **counts)


def _read_marker(folder: Path) -> dict[str, Any] | None:
    """What `checkpoint.json` holds. None if no checkpoint has been saved there."""
    try:
        fields = json.loads((folder / _MARKER).read_bytes())
    except FileNotFoundError:
        if (folder / PREPARED_FOLDER).exists():
            raise damaged(folder, f"{_MARKER} is missing") from None
        return None
    except ValueError:
        raise damaged(folder, f"{_MARKER} is not JSON") from None
    version = fields.get("format") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise ValueError(
            f"the checkpoint {folder} has format {version}, and this etlrelay reads formats up to "
            f"{FORMAT}. Upgrade to a newer etlrelay."
        )
    if version not in (1, FORMAT):
        raise damaged(folder, f"{_MARKER} gives {describe(version)} as its format")
    text = json.dumps(dissoc(fields, "checksum"), sort_keys=True)
    if version == 1 and fields.get("checksum") != _checksum(text):
        raise damaged(folder, f"{_MARKER} does not match its checksum")
    return fields  # type: ignore[no-any-return]


def _lock(folder: Path) -> sqlite3.Connection:
    """SQLite's lock works on every system, between threads too, and ends with its process."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = sqlite3.connect(folder / "lock", timeout=0, check_same_thread=False)
    try:
        lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
    except sqlite3.DatabaseError as error:
        lock.close()
        if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB:
            raise damaged(folder, "the file lock should be empty") from None
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        raise RuntimeError(
            f"the checkpoint {folder} is in use by another run. Wait for that one to end."
        ) from None
    return lock


@contextmanager
def _reporting_damage(folder: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
        if code in (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise damaged(folder, f"{_DATABASE} cannot be read ({error})") from None
        raise


def damaged(folder: Path, reason: str) -> ValueError:
    return ValueError(
        f"the checkpoint {folder} is damaged: {reason}. Restore the folder, or delete it to start "
        "over, which loads every row again."
    )


def _checksum(*texts: object) -> int:
    return zlib.crc32(":".join(map(str, texts)).encode())


_dumps = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode


def as_json(value: Any, what: str = "a source's position") -> Any:
    """A copy of `value` as it will be when it has been saved and loaded."""
    try:
        return json.loads(_dumps(value))
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{what} must be a JSON value: text, a number, or a list or dict of those ({error})"
        ) from None
