"""Named queries: finding their templates, and reading references to them."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qsl

from etlrelay.core.errors import did_you_mean
from etlrelay.declarative.sql_text import join_sql
from etlrelay.declarative.template import Template, Vars, parse

MAX_FILE_BYTES = 1 << 20
_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_OPTIONS = ("ignore-error-codes", "ignore-failure", "ignore-output")


def read_text(path: Path) -> str:
    with path.open(encoding="utf-8-sig") as file:
        try:
            text = file.read(MAX_FILE_BYTES + 1)
        except UnicodeError:
            raise ValueError(f"{path}: the file is not UTF-8; save it as UTF-8") from None
    if len(text) > MAX_FILE_BYTES:
        raise ValueError(f"{path}: the file is larger than the limit of 1 MiB")
    return text


def load_templates(folder: Path) -> dict[str, Template]:
    """The queries in `folder`: those that are defined, and whole files by their names."""
    defined: dict[str, Template] = {}
    files: dict[str, Template] = {}
    for path in sorted(folder.iterdir()):
        if path.suffix.lower() != ".sql" or path.name.startswith(".") or not path.is_file():
            continue
        whole, parts = parse(read_text(path), str(path))
        if not whole.is_blank():
            files[path.stem] = files[path.name] = whole
        for name, template in parts:
            if defined.setdefault(name, template) is not template:
                raise ValueError(
                    f"{path}: the query {name!r} is also defined in {defined[name].file}"
                )
    return files | defined


def find(name: str, templates: Mapping[str, Template]) -> Template:
    if name not in templates:
        raise ValueError(
            f"no .sql file defines the query {name!r}.{did_you_mean(name, templates)} "
            "They are looked for beside the pipeline file, or in --template-path."
        )
    return templates[name]


@dataclass(frozen=True)
class Query:
    name: str
    template: Template
    ignored_codes: frozenset[int]
    ignore_failure: bool
    ignore_output: bool

    @classmethod
    def parse(cls, reference: str, templates: Mapping[str, Template]) -> Self:
        name, _, text = reference.partition("#")
        options: dict[str, Any] = dict(parse_qsl(text, keep_blank_values=True))
        for option in options.keys() - _OPTIONS:
            raise ValueError(f"unknown option {option!r}.{did_you_mean(option, _OPTIONS)}")
        try:
            codes = frozenset(map(int, filter(None, options.get(_OPTIONS[0], "").split(","))))
            flags = [_FLAGS[options.get(option, "false").lower()] for option in _OPTIONS[1:]]
        except (ValueError, KeyError):
            raise ValueError(
                "write the options as in "
                "name#ignore-error-codes=1,2&ignore-failure=true&ignore-output=true"
            ) from None
        return cls(name, find(name, templates), codes, *flags)

    def sql(self, variables: Vars) -> str:
        return join_sql(self.template.render(variables))
