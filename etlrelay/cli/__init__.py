"""The `etlrelay` command."""

import argparse
import io
import logging
import os
import re
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from etlrelay import __version__
from etlrelay.cli import checkpoint, files, pipelines

_LEVELS = ["debug", "info", "warn", "warning", "error"]


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # A misplaced NAME=VALUE, or the rest of an unquoted value, may be a secret.
        message = re.sub(r"(?<=\w=)(?!VALUE).*", "...", message)
        if message.startswith("unrecognized arguments: "):
            message = re.sub(r"(?<= )[^-\s]\S*(?<!arguments:)(?!\S)", "...", message)
        super().error(message)


def _arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser("etlrelay", description="Look at data files, convert them, or run a pipeline.")
    parser.add_argument("--version", action="version", version=f"etlrelay {__version__}")
    parser.add_argument("--log-level", type=str.lower, choices=_LEVELS, default="info")
    # A command may set `reword`, which every message to the user then goes through.
    parser.set_defaults(reword=str)
    commands = parser.add_subparsers(dest="command", required=True)

    def add(name: str, summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.add_argument(
            "--log-level", type=str.lower, choices=_LEVELS, default=argparse.SUPPRESS
        )
        return command

    for module in (files, checkpoint, pipelines):
        module.add_commands(add)
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    arguments = _arguments(argv)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.ERROR)
    logging.getLogger("etlrelay").setLevel(arguments.log_level.upper())
    is_quiet = arguments.command != "run" and arguments.log_level == "info"  # it prints its result
    logging.getLogger("etlrelay.run").setLevel(logging.WARNING if is_quiet else logging.NOTSET)
    try:
        arguments.action(arguments)
        sys.stdout.flush()
    except KeyboardInterrupt:
        print("etlrelay: aborted", file=sys.stderr)
        return 130
    except Exception as error:
        if isinstance(error, BrokenPipeError) and arguments.command != "run":
            return 141  # as for any program whose reader, such as `head`, has had enough
        details = traceback.format_exc() if arguments.log_level == "debug" else ""
        print(f"{details}etlrelay: error: {arguments.reword(error)}", file=sys.stderr)
        return 1
    return 0


def console() -> None:
    """The installed command."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    status = main()
    if status:
        # A query that was left behind would hold up, or crash, the engine's own shutdown.
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(status)
