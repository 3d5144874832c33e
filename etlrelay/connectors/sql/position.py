"""Where a `SqlSource` with a cursor has got to.

A position holds `last`, the greatest cursor value read; `since`, from which the next run reads
again; and `seen`, a digest of each row from `since` to `last` that must not be loaded twice.
"""

import base64
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from hashlib import blake2b
from typing import Any
from uuid import UUID

from etlrelay.connectors.sql.results import Chunk, Field, Raw, as_list
from etlrelay.core.describe import describe

VERSION = 1
DIGEST_BYTES = 9
_MICROSECOND = timedelta(microseconds=1)
# For each type of cursor value, how it is written in a position and read back.
FORMS: dict[type, tuple[Callable[[Any], str], Callable[[str], Any]]] = {
    **{kind: (str, kind) for kind in (int, float, str, Decimal, UUID)},
    **{kind: (kind.isoformat, kind.fromisoformat) for kind in (datetime, date, time)},
    bytes: (bytes.hex, bytes.fromhex),
    timedelta: (lambda span: str(span // _MICROSECOND), lambda text: int(text) * _MICROSECOND),
}


@dataclass(frozen=True)
class Position:
    last: Any = None
    since: Any = None
    seen: bytes = b""

    @classmethod
    def from_json(cls, saved: Any) -> "Position":
        if saved is None:
            return cls()
        readers = {kind.__name__: read for kind, (_, read) in FORMS.items()}
        with suppress(KeyError, TypeError, ValueError, ArithmeticError):
            last, since = (readers[kind](text) for kind, text in (saved["last"], saved["since"]))
            seen = base64.b64decode(saved["seen"], validate=True)
            if saved["version"] == VERSION and not len(seen) % DIGEST_BYTES:
                return cls(last, since, seen)
        raise ValueError(f"{describe(saved)} is not a position of SqlSource, or has a newer format")

    def to_json(self) -> Any:
        if self.last is None:
            return None
        last, since = ([type(v).__name__, FORMS[type(v)][0](v)] for v in (self.last, self.since))
        seen = base64.b64encode(self.seen).decode()
        return {"version": VERSION, "last": last, "since": since, "seen": seen}


def digests_of(fields: list[Field], chunk: Chunk) -> Iterator[bytes]:
    """By names and undecoded values, which no other row and no new null column can change."""
    named = sorted(zip(fields, chunk, strict=True), key=lambda pair: pair[0].name)
    for cells in zip(*(_labelled(field, raw) for field, raw in named), strict=True):
        yield blake2b("".join(cells).encode(), digest_size=DIGEST_BYTES).digest()


def _labelled(field: Field, raw: Raw) -> list[str]:
    values: Any = map(_in_utc, as_list(raw)) if field.zoned else as_list(raw)
    label = ascii(field.name)
    return [
        "" if v is None else f"{label}:{bytes(v) if type(v) is memoryview else v!a},"
        for v in values
    ]


def _in_utc(text: Any) -> Any:
    with suppress(TypeError, ValueError, OverflowError):
        return datetime.fromisoformat(text).astimezone(UTC).isoformat()
    return text
