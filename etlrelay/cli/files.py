"""The arguments of the commands for data files: `head`, `schema` and `convert`."""

import argparse
import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from etlrelay.cli.flags import add_reader_flags, add_writer_flags, as_flags, format_name

_INPUT = "a file, a folder, a glob in quotes, or - for standard input"


def add_commands(add: Callable[[str, str], argparse.ArgumentParser]) -> None:
    head = add("head", "show the first rows of a data file")
    schema = add("schema", "show each column's type, nulls, least and greatest value")
    convert = add("convert", "write a data file in another format")
    for command in (head, schema, convert):
        command.add_argument("input", metavar="IN" if command is convert else "FILE", help=_INPUT)
        command.set_defaults(action=_act, reword=as_flags)
        add_reader_flags(command)
    head.add_argument("-n", type=int, default=10, help="how many rows (default: 10)")
    convert.add_argument("output", metavar="OUT", help="a file, or - for standard output")
    convert.add_argument(
        "--to", type=format_name, metavar="FORMAT", help="the format of OUT, if not its suffix's"
    )
    add_writer_flags(convert)


def _act(arguments: argparse.Namespace) -> None:
    from etlrelay.cli import looking  # which loads pyarrow, and so not for --help

    def show(message: Warning | str, *_: object, **__: object) -> None:
        print(f"etlrelay: warning: {as_flags(message)}", file=sys.stderr)

    with warnings.catch_warnings(), _choices() as choices:
        warnings.showwarning = show
        getattr(looking, arguments.command)(arguments)
    for choice in choices:
        if arguments.command == "schema":
            print(as_flags(choice))
        elif arguments.log_level in ("debug", "info"):
            print(f"etlrelay: note: {as_flags(choice)}", file=sys.stderr)


@contextmanager
def _choices() -> Iterator[list[object]]:
    """What the readers say that they chose, which is kept out of the log meanwhile."""
    choices: list[object] = []
    logger = logging.getLogger("etlrelay.reading")

    def keep(record: logging.LogRecord) -> bool:
        choices.append(record.msg)
        return False

    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addFilter(keep)
    try:
        yield choices
    finally:
        logger.removeFilter(keep)
        logger.setLevel(level)
