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
    from etlrelay.checkpoints.state import FORMAT, load

    if not arguments.path.is_dir() or (state := load(arguments.path)) is None:
        raise ValueError(f"{arguments.path} is not a folder that holds a checkpoint")
    waiting = ", ".join(entry["sink"] for entry in state.pending)
    lines = {
        "id": state.id,
        "format": FORMAT,
        "source": _as_json(state.origin),
        "segments": f"{state.segments:,}",
        "rows": f"{state.rows:,}",
        "position": _as_json(state.position),
        "pending": f"a commit to {waiting}, which the next run finishes" if waiting else "nothing",
        "saved": state.saved_at,
    }
    print("\n".join(f"{name:<10}{value}" for name, value in lines.items()))


def _as_json(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _SHOWN_CHARACTERS else text[:_SHOWN_CHARACTERS] + " ..."
