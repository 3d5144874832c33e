"""Reading a pipeline file: its template, its YAML and its keys."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import pydantic
import yaml
from more_itertools import duplicates_everseen

from etlrelay.declarative.queries import load_templates, read_text
from etlrelay.declarative.schema import Config
from etlrelay.declarative.secrets import Secrets
from etlrelay.declarative.template import Value, Vars, parse

_logger = logging.getLogger("etlrelay")

ENVIRONMENT_PREFIX = "AGT__VAR__"
_MOST_VALUES = 100_000
_MOST_NESTING = 50
# Safe to paste into YAML, where it then reads as a number or a boolean if it stands alone.
_is_plain = re.compile(r"|-?(?:0|[1-9]\d*)|true|false").fullmatch


class PipelineFile:
    """A checked pipeline file, with its queries and its starting vars."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        variables: Vars,
        template_path: str | os.PathLike[str] | None,
        secrets: Secrets,
    ) -> None:
        self.path, self.secrets = Path(path), secrets
        from_environment = {
            name.removeprefix(ENVIRONMENT_PREFIX): value
            for name, value in os.environ.items()
            if name.startswith(ENVIRONMENT_PREFIX)
        }
        self.variables = {**from_environment, **variables}
        self.uuid = str(uuid4())  # of the next run; the YAML itself sees that of the first
        secrets.note(self.variables)
        try:
            root = self._compose(read_text(self.path))
            self.templates = load_templates(Path(template_path or self.path.parent))
            self.config = self._validate(root)
        except yaml.YAMLError as error:
            # Not its own text, which quotes the line and any password on it.
            line = getattr(getattr(error, "problem_mark", None), "line", None)
            problem = getattr(error, "problem", None) or getattr(error, "reason", "")
            raise ValueError(secrets.hide(f"{self._at(line)}: not valid YAML: {problem}")) from None
        except ValueError as error:
            raise ValueError(secrets.hide(str(error))) from None

    def _at(self, line: int | None) -> str:
        return str(self.path) if line is None else f"{self.path}, line {line + 1}"

    def _compose(self, text: str) -> yaml.Node:
        """The YAML's nodes. Values go in after parsing, where they cannot become YAML."""
        token, values = f"v{uuid4().hex}", list[str]()

        def placeholder(piece: str | Value) -> str:
            if isinstance(piece, str) or _is_plain(piece.text):
                return piece if isinstance(piece, str) else piece.text
            values.append(piece.text)
            return f"{token}x{len(values) - 1}x"

        pieces = parse(text, str(self.path))[0].render({"UUID": self.uuid, **self.variables})
        try:
            root = yaml.compose("".join(map(placeholder, pieces)), yaml.SafeLoader)
        except RecursionError:
            raise ValueError(f"{self.path}: it is nested more than {_MOST_NESTING} deep") from None
        if not isinstance(root, yaml.MappingNode):
            raise ValueError(f"{self.path}: expected keys such as Source and Stages")
        fill = partial(re.compile(rf"{token}x(\d+)x").sub, lambda match: values[int(match[1])])
        for count, node in enumerate(self._walk(root, 0)):
            if count > _MOST_VALUES:
                raise ValueError(f"{self.path}: its aliases expand to over {_MOST_VALUES:,} values")
            if isinstance(node, yaml.ScalarNode):
                node.value = fill(node.value)
        return root

    def _walk(self, node: yaml.Node, depth: int) -> Iterator[yaml.Node]:
        if depth > _MOST_NESTING:
            raise ValueError(f"{self.path}: it is nested more than {_MOST_NESTING} deep")
        yield node
        children = node.value if isinstance(node, yaml.SequenceNode) else []
        if isinstance(node, yaml.MappingNode):
            children = [part for pair in node.value for part in pair]
            keys = (key for key, _ in node.value if isinstance(key, yaml.ScalarNode))
            for key in duplicates_everseen(keys, key=lambda key: key.value):
                raise ValueError(f"{self._at(key.start_mark.line)}: {key.value} is given twice")
        for child in children:
            yield from self._walk(child, depth + 1)

    def _validate(self, root: yaml.Node) -> Config:
        self.data = yaml.SafeLoader("").construct_document(root)
        self.secrets.note(self.data)
        context: dict[str, Any] = {"templates": self.templates, "ignored": []}
        try:
            config = Config.model_validate(self.data, context=context)
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            path = [*first["loc"], *filter(None, [first.get("ctx", {}).get("key")])]
            key = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in path).lstrip(".")
            reason = first["msg"].removeprefix("Value error, ")
            raise ValueError(f"{self._at(_line_of(root, path))}: {key}: {reason}") from None
        if ignored := ", ".join(dict.fromkeys(context["ignored"])):
            _logger.warning("%s: these keys have no effect here: %s", self.path, ignored)
        return config


def _line_of(node: yaml.Node, path: Sequence[str | int]) -> int:
    line = node.start_mark.line
    for part in path:
        if isinstance(node, yaml.SequenceNode) and isinstance(part, int):
            node = node.value[part]
            line = node.start_mark.line
        elif isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                if str(key.value).lower() == str(part).lower():
                    line, node = key.start_mark.line, value
    return int(line)
