"""The stored format: `checkpoint.json`. docs/checkpoints.md describes it."""

import json
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from toolz import dissoc

from etlrelay.storage.places import LocalPath

FORMAT = 1
STATE_FILE = "checkpoint.json"
PREPARED_FOLDER = "prepared"


@dataclass(frozen=True)
class State:
    id: str
    origin: Any
    segments: int  # that have been decided
    rows: int  # that the source gave in those
    position: Any
    pending: list[dict[str, Any]]  # the last segment's handles, until all its sinks have committed
    saved_at: str


def _checksum(fields: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(fields, sort_keys=True).encode())


def save(folder: Path, state: State) -> None:
    fields = {"format": FORMAT, **asdict(state)}
    text = json.dumps({**fields, "checksum": _checksum(fields)}, indent=1)
    LocalPath(str(folder / STATE_FILE)).replace(text.encode() + b"\n")


def load(folder: Path) -> State | None:
    """None if no checkpoint has been saved there."""
    try:
        fields = json.loads((folder / STATE_FILE).read_bytes())
    except FileNotFoundError:
        if (folder / PREPARED_FOLDER).exists():
            raise damaged(folder, f"{STATE_FILE} is missing") from None
        return None
    except ValueError:
        raise damaged(folder, f"{STATE_FILE} is not JSON") from None
    version = fields.get("format") if isinstance(fields, dict) else None
    if isinstance(version, int) and version > FORMAT:
        raise ValueError(
            f"the checkpoint {folder} has format {version}, and this etlrelay reads formats up to "
            f"{FORMAT}. Upgrade to a newer etlrelay."
        )
    if version != FORMAT or fields.get("checksum") != _checksum(dissoc(fields, "checksum")):
        raise damaged(folder, f"{STATE_FILE} does not match its checksum")
    return State(**dissoc(fields, "format", "checksum"))


def damaged(folder: Path, reason: str) -> ValueError:
    return ValueError(
        f"the checkpoint {folder} is damaged: {reason}. Restore the folder, or delete it to start "
        "over, which loads every row again."
    )


def as_json(value: Any, what: str) -> Any:
    """A copy of `value` as it will be when it has been saved and loaded."""
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"{what} must be a JSON value: text, a number, or a list or dict of those ({error})"
        ) from None
