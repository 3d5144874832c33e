"""The shape of an expression. Nothing here recurses, so a tree may have any depth."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Self

from more_itertools import interleave_longest

from etlrelay.core.describe import Described, describe, is_secret
from etlrelay.tables.values.convert import to_scalar
from etlrelay.tables.values.detach import detached

AGGREGATES = frozenset(
    ["sum", "mean", "min", "max", "count", "count_distinct", "median", "first", "last", "row_count"]
)
_BARE = frozenset(
    ["+", "-", "*", "/", "//", "%", "**", "&", "|", "==", "!=", "<", "<=", ">", ">=", "neg", "~"]
)
_LONGEST_IN_A_MESSAGE = 300


class Node(Described):
    """One operation. `text` is what is printed before, between and after its operands."""

    def __init__(
        self,
        operator: str,
        operands: Iterable[Self],
        arguments: Iterable[Any],
        text: Iterable[str],
    ) -> None:
        self._operator, self._operands = operator, tuple(operands)
        self._arguments, self._text = tuple(arguments), tuple(text)
        self._reads_secret: bool = (operator == "col" and is_secret(self._arguments[0])) or any(
            operand._reads_secret for operand in self._operands
        )
        self._summarises: bool = operator in AGGREGATES or any(
            operand._summarises for operand in self._operands
        )
        # Made now, so that a value that no column can hold is refused where it is written.
        self._scalar = to_scalar(self._arguments[0]) if operator == "literal" else None

    @property
    def operator(self) -> str:
        """What is done: "col", "literal", a symbol such as "<", or a method's name."""
        return self._operator

    @property
    def operands(self) -> tuple[Self, ...]:
        """The expressions that it is done to."""
        return self._operands

    @property
    def arguments(self) -> tuple[Any, ...]:
        """Whatever else it takes: the name for "col", the value for "literal"."""
        return self._arguments

    @property
    def columns(self) -> frozenset[str]:
        """The names of all the columns that it reads."""
        return frozenset(node.arguments[0] for node in walk(self) if node.operator == "col")

    @classmethod
    def _of(cls, value: Any) -> Self:
        if isinstance(value, cls):
            return value
        if callable(value):
            raise TypeError(
                f"{describe(value)} is a function, where an expression or a constant belongs. "
                "Call it if it is a method, as in col('name').strip()."
            )
        return cls("literal", (), [detached(value)], [describe(value)])

    def _brackets(self) -> tuple[str, str]:
        return ("(", ")") if self._operator in _BARE else ("", "")

    def _method(self, name: str, *arguments: Any, shown: str | None = None) -> Self:
        """The node for `self.name(*arguments)`."""
        before, after = self._brackets()
        shown = ", ".join(map(describe, arguments)) if shown is None else shown
        if self._reads_secret and arguments and name != "cast":
            shown = "..."
        return type(self)(name, [self], arguments, [before, f"{after}.{name}({shown})"])

    def _method_with(self, name: str, *others: Any) -> Self:
        """The node for `self.name(*others)`, where each may be an expression."""
        before, after = self._brackets()
        text = [before, f"{after}.{name}(", *[", "] * (len(others) - 1), ")"]
        return type(self)(name, [self, *map(self._of, others)], (), text)

    def __repr__(self) -> str:
        return "".join(_pieces(self))

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        nodes = list(walk(self))
        place = {id(node): index for index, node in enumerate(nodes)}
        flat = [
            (n.operator, [place[id(o)] for o in n.operands], n.arguments, n._text) for n in nodes
        ]
        return _unpickle, (type(self), flat)


def _unpickle(kind: type[Node], flat: list[Any]) -> Node:
    nodes: list[Node] = []
    for operator, places, arguments, text in flat:
        nodes.append(kind(operator, [nodes[place] for place in places], arguments, text))
    return nodes[-1]


def walk(root: Node) -> Iterator[Node]:
    """Each node once, after its operands."""
    seen = {id(root)}
    path = [(root, iter(root.operands))]
    while path:
        node, operands = path[-1]
        operand = next(operands, None)
        if operand is None:
            path.pop()
            yield node
        elif id(operand) not in seen:
            seen.add(id(operand))
            path.append((operand, iter(operand.operands)))


def _pieces(root: Node) -> Iterator[str]:
    waiting: list[Any] = [root]
    while waiting:
        if isinstance(top := waiting.pop(), str):
            yield top
        else:
            operands = (
                "..." if top._reads_secret and each.operator == "literal" else each
                for each in top.operands
            )
            waiting += reversed(list(interleave_longest(top._text, operands)))


def brief(node: Node) -> str:
    """As much of `node`'s repr as suits a message."""
    text = ""
    for piece in _pieces(node):
        if len(text := text + piece) > _LONGEST_IN_A_MESSAGE:
            return text[:_LONGEST_IN_A_MESSAGE] + "..."
    return text


def aggregates_in(root: Node) -> list[Node]:
    return [node for node in walk(root) if node.operator in AGGREGATES]


def refuse_aggregates(root: Node, where: str) -> None:
    if root._summarises:
        aggregate = brief(aggregates_in(root)[0])
        raise TypeError(
            f"{where} needs a value for each row, but {aggregate} is one value for many rows. "
            f"Compute it in GroupBy(*keys, name={aggregate})."
        )
