"""The commands for YAML pipelines: `run`, `validate` and `render`."""

import argparse
import logging
import signal
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from etlrelay.declarative.file import PipelineFile

_logger = logging.getLogger("etlrelay")
_COMMANDS = {
    "run": "run a YAML pipeline of SQL on ClickHouse",
    "validate": "check the YAML, the query names and the templates, and run nothing",
    "render": "print the pipeline and its queries with the vars filled in",
}


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise argparse.ArgumentTypeError("write it as NAME=VALUE")
    return name, value


def add_commands(add: Callable[[str, str], argparse.ArgumentParser]) -> None:
    for name, summary in _COMMANDS.items():
        command = add(name, summary)
        command.set_defaults(action=_act)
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
        if name == "render":
            command.add_argument("--query", help="print only this query; all its vars must be set")


def _act(arguments: argparse.Namespace) -> None:
    from etlrelay.declarative.file import PipelineFile
    from etlrelay.declarative.secrets import Secrets

    secrets = Secrets()
    arguments.reword = lambda message: secrets.hide(str(message))
    path = arguments.file or arguments.config
    file = PipelineFile(path, dict(arguments.var), arguments.template_path, secrets)
    if arguments.command == "run":
        _run(file)
    elif arguments.command == "render":
        print(secrets.hide(_render(file, arguments.query)))
    else:
        print(f"{path} is valid")


def _run(file: "PipelineFile") -> None:
    from etlrelay.declarative.compile import compile_file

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

    from etlrelay.declarative.queries import find
    from etlrelay.declarative.sql_text import join_sql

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
