"""What can be told about an expression before it meets a row."""

from collections.abc import Iterator
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

from etlrelay.core.contracts import Condition
from etlrelay.tables.expr.node import Node, walk

_COMPARISONS = {"==", "!=", "<", "<=", ">", ">="}
_TESTS = {*_COMPARISONS, "&", "|", "~", "is_null", "isin", "between"}
_TEXT_TESTS = {"startswith", "endswith", "contains", "matches"}
_MAY_BE_TRUE = {*_TESTS, *_TEXT_TESTS, "col", "[]", "when", "fill_null", "cast", "apply", "map"}
# These fail for the type of a column, if at all, and so also on a table with no rows.
_FAIL_ON_NO_VALUE = {
    *_TESTS,
    *_TEXT_TESTS,
    *("col", "literal", "[]", "len", "lower", "upper", "title", "strip", "lstrip", "rstrip"),
    *("replace", "removeprefix", "removesuffix", "split", "zfill", "extract", "sha256"),
}
_PLAIN = (int, float, Decimal, str, bytes, date, time, timedelta)


def may_be_true(expression: Node) -> bool:
    return expression.operator in _MAY_BE_TRUE


def may_fail_on_a_row(expression: Node) -> bool:
    return any(node.operator not in _FAIL_ON_NO_VALUE for node in walk(expression))


def conditions_of(expression: Node) -> tuple[Condition, ...]:
    """Simple conditions that every row meets on which `expression` is true."""
    found: list[Condition] = []
    waiting, seen = [expression], set()
    while waiting:
        if id(node := waiting.pop()) in seen:
            continue
        seen.add(id(node))
        if node.operator == "&":
            waiting += reversed(node.operands)
        else:
            found += _simple(node)
    return tuple(found)


def _simple(node: Node) -> Iterator[Condition]:
    is_negated = node.operator == "~" and node.operands[0].operator == "is_null"
    test = node.operands[0] if is_negated else node
    if not test.operands or test.operands[0].operator != "col":
        return
    column = test.operands[0].arguments[0]
    if test.operator == "is_null":
        yield Condition(column, "is not null" if is_negated else "is null")
    elif test.operator == "isin" and all(map(_is_plain, test.arguments[0])):
        yield Condition(column, "in", test.arguments[0])
    elif test.operator == "between" or test.operator in _COMPARISONS:
        operators: Any = [">=", "<="] if test.operator == "between" else [test.operator]
        for operator, other in zip(operators, test.operands[1:], strict=True):
            if other.operator == "literal" and _is_plain(other.arguments[0]):
                yield Condition(column, operator, other.arguments[0])


def _is_plain(value: object) -> bool:
    """Not None or NaN, which `isin` finds although they equal nothing."""
    return isinstance(value, _PLAIN) and value == value
