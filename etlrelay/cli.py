"""The `etlrelay` command."""

import argparse
import logging
import os
import re
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import TYPE_CHECKING, NoReturn

from etlrelay import __version__

if TYPE_CHECKING:
    from etlrelay.declarative._file import PipelineFile

_logger = logging.getLogger("etlrelay")
_COMMANDS = {
    "run": "run a pipeline",
    "validate": "check the YAML, the query names and the templates, and run nothing",
    "render": "print the pipeline and its queries with the vars filled in",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        # A misplaced NAME=VALUE, or the rest of an unquoted value, may be a secret.
        message = re.sub(r"(?<=\w=)(?!VALUE).*", "...", message)
        if message.startswith("unrecognized arguments: "):
            message = re.sub(r"(?<= )[^-\s]\S*(?<!arguments:)(?!\S)", "...", message)
        super().error(message)


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError("write it as NAME=VALUE")
    return name, value


def _arguments(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = _Parser("etlrelay", description="YAML pipelines of SQL on ClickHouse.")
    parser.add_argument("--version", action="version", version=f"etlrelay {__version__}")
    levels = ["debug", "info", "warn", "warning", "error"]
    parser.add_argument("--log-level", type=str.lower, choices=levels, default="info")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        where = command.add_mutually_exclusive_group(required=True)
        where.add_argument("file", nargs="?", help="the pipeline's YAML file")
        where.add_argument("--config", metavar="FILE", help="the same, as an option")
        command.add_argument(
            "--var",
            type=_variable,
            action="append",
            default=[],
            metavar="NAME=VALUE",
            help="set a var, over AGT__VAR__NAME in the environment",
        )
        command.add_argument(
            "--template-path", metavar="FOLDER", help="the .sql files (default: beside the YAML)"
        )
        command.add_argument(
            "--log-level", type=str.lower, choices=levels, default=argparse.SUPPRESS
        )
        if name == "render":
            command.add_argument("--query", help="print only this query; all its vars must be set")
    return parser.parse_args(argv)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status."""
    arguments = _arguments(argv)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", level=logging.ERROR)
    _logger.setLevel(arguments.log_level.upper())
    hide = str
    try:
        from etlrelay.declarative._file import PipelineFile
        from etlrelay.declarative._secrets import Secrets

        secrets = Secrets()
        hide = secrets.hide  # type: ignore[assignment]
        path = arguments.file or arguments.config
        file = PipelineFile(path, dict(arguments.var), arguments.template_path, secrets)
        if arguments.command == "run":
            _run(file)
        elif arguments.command == "render":
            print(hide(_render(file, arguments.query)))
        else:
            print(f"{path} is valid")
    except KeyboardInterrupt:
        print("etlrelay: aborted", file=sys.stderr)
        return 130
    except Exception as error:
        details = traceback.format_exc() if arguments.log_level == "debug" else ""
        print(hide(f"{details}etlrelay: error: {error}"), file=sys.stderr)
        return 1
    return 0


def console() -> None:
    """The installed command."""
    status = main()
    if status:
        # A query that was left behind would hold up, or crash, the engine's own shutdown.
        sys.stdout.flush()
        os._exit(status)


def _run(file: "PipelineFile") -> None:
    from etlrelay.declarative._compile import compile_file

    pipeline, source = compile_file(file)
    signals = (signal.SIGINT, signal.SIGTERM)

    def drain(*_: object) -> None:
        for number in signals:
            signal.signal(number, signal.default_int_handler)
        source.drain()
        _logger.warning("finishing the tasks under way; signal again to abort")

    previous = [signal.signal(number, drain) for number in signals]
    try:
        pipeline.run()
    finally:
        for number, handler in zip(signals, previous, strict=True):
            signal.signal(number, handler)


def _render(file: "PipelineFile", query: str | None) -> str:
    import yaml

    from etlrelay.declarative._queries import find
    from etlrelay.declarative._sql_text import join_sql

    if query is not None:
        return join_sql(find(query, file.templates).render(file.variables)).strip()
    parts = [
        yaml.safe_dump(file.secrets.hidden(file.data), sort_keys=False, allow_unicode=True).strip()
    ]
    for name, template in file.templates.items():
        if not name.lower().endswith(".sql"):
            sql = join_sql(template.render(file.variables, keep_missing=True))
            parts.append(f"-- {name}\n{sql.strip()}")
    return "\n\n".join(parts)
