"""The command `checkpoint`."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path

_SHOWN_CHARACTERS = 400


def add_commands(add: Callable[[str, str], argparse.ArgumentParser]) -> None:
    command = add("checkpoint", "show how far a checkpoint has got")
    command.add_argument("path", type=Path, help="the checkpoint's folder")
    command.set_defaults(action=_show)


def _show(arguments: argparse.Namespace) -> None:
    from etlrelay.checkpoints.store import Store

    if not arguments.path.is_dir() or (found := Store.look_at(arguments.path)) is None:
        raise ValueError(f"{arguments.path} is not a folder that holds a checkpoint")
    version, header, position = found
    waiting = ", ".join(entry["sink"] for entry in header.pending)
    lines = {
        "id": header.id,
        "format": version,
        "source": _as_json(header.origin["shown"]),
        "segments": f"{header.segments:,}",
        "rows": f"{header.rows:,}",
        "position": _as_json(position),
        "pending": f"a commit to {waiting}, which the next run finishes" if waiting else "nothing",
        "saved": header.saved_at,
    }
    print("\n".join(f"{name:<10}{value}" for name, value in lines.items()))
    for name, (keys, size) in Store.state_sizes(arguments.path).items() if header.states else ():
        print(f"{'state':<10}{name}: {keys:,} keys, {size:,} bytes")


def _as_json(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + " ..."
