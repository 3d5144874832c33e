"""The part of Go's template language that pipelines use."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from etlrelay.connectors.clickhouse.values import FieldTuple, Returned, Typed, literal
from etlrelay.core.errors import did_you_mean

Vars = Mapping[str, Any]

_STRING = r'"(?:[^"\\\n]|\\.)*"|`[^`]*`'
_match_action = re.compile(
    r"\{\{(?P<left>-\s)?(?:\s*/\*.*?\*/|(?P<code>(?:" + _STRING + r'|[^"`])*?))'
    r"(?:\s*(?P<right>\s-)|\s*)\}\}",
    re.S,
).match
_tokens = re.compile(_STRING + r"|[|()]|[^\s|()]+").findall
_KEYWORDS = {"true": True, "false": False, "nil": None}
_MOST_NESTING = 50


class Missing(NamedTuple):
    name: str
    known: Vars


def _known(value: Any) -> Any:
    if isinstance(value, Missing):
        close = did_you_mean(value.name.split(".")[-1], value.known)
        raise LookupError(
            f"the var {value.name} is not set.{close} "
            "Set it with --var, or give it a fallback with `| default`."
        )
    return value


def _default(fallback: Any, value: Any = None) -> Any:
    absent = isinstance(value, Missing | None) or (
        isinstance(value, str | list | dict) and not value
    )
    return fallback if absent else value


def _to_clickhouse(value: Any) -> str:
    return literal(None if isinstance(value, Missing) else value)


# Each with the least and the most arguments that it takes.
_FUNCTIONS: dict[str, tuple[Callable[..., Any], int, float]] = {
    "default": (_default, 1, 2),
    "toCH": (_to_clickhouse, 1, 1),
    "toClickHouseLiteral": (_to_clickhouse, 1, 1),
    "raw": (lambda value: _text(_known(value)), 1, 1),
    "list": (lambda *values: list(map(_known, values)), 0, float("inf")),
}


@dataclass(frozen=True)
class _Expression:
    """A call, a var by its path, or else a constant."""

    function: str | None = None
    arguments: tuple["_Expression", ...] = ()
    path: tuple[str, ...] = ()
    constant: Any = None

    def evaluate(self, variables: Vars) -> Any:
        if self.function is not None:
            return _FUNCTIONS[self.function][0](*(a.evaluate(variables) for a in self.arguments))
        value: Any = variables if self.path else self.constant
        for name in self.path:
            scope = value.fields if isinstance(value, FieldTuple) else value
            if not isinstance(scope, Mapping) or name not in scope:
                return Missing(".".join(self.path), scope if isinstance(scope, Mapping) else {})
            value = scope[name]
        return value


@dataclass
class _Action:
    line: int
    source: str
    expression: _Expression
    branches: list[list["_Node"]] = field(default_factory=list)  # of an `if`: then, and else


_Node = str | _Action


class Value(NamedTuple):
    """What an action gave, as text. `returned` is the value, if its text would not do as SQL."""

    text: str
    returned: Returned | Typed | None = None


@dataclass
class Template:
    file: str
    nodes: list[_Node]

    def is_blank(self) -> bool:
        return all(isinstance(node, str) and not node.strip() for node in self.nodes)

    def render(self, variables: Vars, *, keep_missing: bool = False) -> Iterator[str | Value]:
        """The template's own text, and between it, the values for the caller to escape."""
        return self._render(self.nodes, variables, keep_missing)

    def _render(self, nodes: list[_Node], variables: Vars, keep: bool) -> Iterator[str | Value]:
        for node in nodes:
            if isinstance(node, str):
                yield node
                continue
            try:
                value = node.expression.evaluate(variables)
                text = "" if node.branches else _text(_known(value))
            except (LookupError, ValueError) as error:
                if not keep:
                    raise ValueError(f"{self.file}, line {node.line}: {error}") from None
                yield node.source
                continue
            if not node.branches:
                yield Value(text, value if isinstance(value, Returned | Typed) else None)
            elif not isinstance(value, Missing) and value:
                yield from self._render(node.branches[0], variables, keep)
            elif len(node.branches) > 1:
                yield from self._render(node.branches[1], variables, keep)


def _text(value: Any) -> str:
    if value is None:
        raise ValueError("the value is NULL, which has no text. Add `| toCH` or `| default`.")
    if isinstance(value, Typed):
        return value.exact()
    return literal(value) if isinstance(value, bool | list | tuple | dict) else str(value)


def parse(text: str, file: str) -> tuple[Template, list[tuple[str, Template]]]:
    """The file's own template, and those that it defines."""
    parser = _Parser(file)
    try:
        parser.feed(text)
    except ValueError as error:
        raise ValueError(f"{file}, line {parser.line}: {error}") from None
    return Template(file, parser.nodes), parser.defined


class _Block(NamedTuple):
    line: int
    outer: list[_Node]
    action: _Action | None  # None for a `define`
    chained: bool  # an `else if`, which ends with the block around it


class _Parser:
    def __init__(self, file: str) -> None:
        self.file, self.line = file, 1
        self.nodes: list[_Node] = []
        self.defined: list[tuple[str, Template]] = []
        self._open: list[_Block] = []

    def feed(self, text: str) -> None:
        position, trim = 0, False
        while (start := text.find("{{", position)) >= 0:
            self.line += text.count("\n", position, start)
            if (match := _match_action(text, start)) is None:
                raise ValueError(
                    'this {{ is never closed. For the braces themselves, write {{"{{"}}.'
                )
            before = text[position:start].lstrip() if trim else text[position:start]
            self.nodes.append(before.rstrip() if match["left"] else before)
            if match["code"] is not None:
                self._action(_tokens(match["code"]), match[0])
            self.line += match[0].count("\n")
            position, trim = match.end(), bool(match["right"])
        self.nodes.append(text[position:].lstrip() if trim else text[position:])
        if self._open:
            self.line = self._open[-1].line
            raise ValueError("this block has no {{end}}")

    def _action(self, tokens: list[str], source: str) -> None:
        if max(len(self._open), tokens.count("("), tokens.count("|")) > _MOST_NESTING:
            raise ValueError(f"the nesting is deeper than the limit of {_MOST_NESTING}")
        match tokens:
            case ["define", name] if not self._open and name[0] in '"`':
                self._enter(None, [])
                self.defined.append((_constant(name), Template(self.file, self.nodes)))
            case ["if", *condition]:
                self._if(condition, source, chained=False)
            case ["else", *rest] if not rest or rest[0] == "if":
                action = self._open[-1].action if self._open else None
                if action is None or len(action.branches) > 1:
                    raise ValueError("this {{else}} belongs to no {{if}}")
                self.nodes = []
                action.branches.append(self.nodes)
                if rest:
                    self._if(rest[1:], source, chained=True)
            case ["end"]:
                if not self._open:
                    raise ValueError("this {{end}} closes no block")
                while (block := self._open.pop()).chained:
                    pass
                self.nodes = block.outer
            case _:
                self.nodes.append(_Action(self.line, source, _whole(tokens)))

    def _if(self, condition: list[str], source: str, *, chained: bool) -> None:
        action = _Action(self.line, source, _whole(condition), [[]])
        self.nodes.append(action)
        self._enter(action, action.branches[0], chained)

    def _enter(self, action: _Action | None, body: list[_Node], chained: bool = False) -> None:
        self._open.append(_Block(self.line, self.nodes, action, chained))
        self.nodes = body


def _whole(tokens: list[str]) -> _Expression:
    stack = [")", *reversed(tokens)]
    expression = _pipeline(stack)
    if stack:
        raise ValueError("a ) has no (")
    return expression


def _pipeline(stack: list[str]) -> _Expression:
    """Commands joined by |, up to and including the closing parenthesis."""
    piped: tuple[_Expression, ...] = ()
    while True:
        function = stack.pop() if stack and stack[-1] in _FUNCTIONS else None
        operands: list[_Expression] = []
        while stack and stack[-1] not in ("|", ")"):
            token = stack.pop()
            operands.append(_pipeline(stack) if token == "(" else _operand(token))
        if not stack:
            raise ValueError("a ( has no )")
        arguments = (*operands, *piped)
        _, least, most = _FUNCTIONS.get(function or "", (None, 1, 1))
        if not least <= len(arguments) <= most or not (function or operands):
            raise ValueError(f"{function or 'an action'} cannot take {len(arguments)} values")
        piped = (_Expression(function, arguments) if function else arguments[0],)
        if stack.pop() == ")":
            return piped[0]


def _operand(token: str) -> _Expression:
    if re.fullmatch(r"(\.[^\W\d]\w*)+", token):
        return _Expression(path=tuple(token.split(".")[1:]))
    return _Expression("list") if token == "list" else _Expression(constant=_constant(token))


def _constant(token: str) -> Any:
    if token in _KEYWORDS:
        return _KEYWORDS[token]
    if token.startswith("`"):
        return token[1:-1]
    if re.match(r'"|-?\d', token):
        with suppress(ValueError):
            return json.loads(token)
    raise ValueError(
        f"{token} is not supported. Templates have .NAME, constants, define, if, else, end, "
        f"and the functions {', '.join(_FUNCTIONS)}."
    )
