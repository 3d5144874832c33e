"""Joining a template's pieces into SQL, so that a value stays a value."""

import re
from collections.abc import Iterable

from more_itertools import peekable

from etlrelay.connectors.clickhouse.values import Typed, escape, literal
from etlrelay.declarative.template import Value

_QUOTES = ("'", '"', "`")
_find_opening = re.compile(r"""['"`;]|--|//|#[ !]|/\*|(?<![\w$])\$\w*\$""").search
_find_comment_mark = re.compile(r"/\*|\*/").search
_find_closing = {quote: re.compile(rf"\\.?|{quote}", re.S).search for quote in _QUOTES}
_starts_select = re.compile(r"\s*\(*\s*(select|with)\b", re.I).match
_find_format = re.compile(r"\bformat\s+(JSON|CSV|TSV|Tab)\w*(?=\s*$|\s+settings\b)", re.I).search
_wants_a_name = re.compile(r"\b(from|join|into|table|exists|rename|to|by)\s+$", re.I).search
_is_name = re.compile(r"[A-Za-z_]\w*(\.\w+)?").fullmatch
_is_in_a_word = re.compile(r"[\w.]").match


class _Scanner:
    """Follows ClickHouse's quotes and comments through text that comes in pieces."""

    def __init__(self) -> None:
        self.open: list[str] = []  # only block comments nest
        self.statements = [""]  # the code outside quotes and comments

    def scan(self, text: str) -> None:
        at = 0
        while at < len(text):
            at = self._inside(text, at) if self.open else self._code(text, at)

    def _code(self, text: str, at: int) -> int:
        match = _find_opening(text, at)
        self.statements[-1] += text[at : match.start() if match else None] + " "
        if match is None:
            return len(text)
        if match[0] == ";":
            self.statements.append("")
        else:
            self.open.append("\n" if match[0] in ("--", "//", "# ", "#!") else match[0])
        return match.end()

    def _inside(self, text: str, at: int) -> int:
        mark = self.open[-1]
        if mark in _QUOTES or mark == "/*":
            match = (_find_comment_mark if mark == "/*" else _find_closing[mark])(text, at)
        else:
            match = re.compile(re.escape(mark)).search(text, at)
        if match is None:
            return len(text)
        if match[0] == "\\":
            raise ValueError(
                "a backslash stands right before an action, and would escape its value"
            )
        if match[0] == "/*":
            self.open.append(mark)
        elif not match[0].startswith("\\"):
            self.open.pop()
        return match.end()

    def protect(self, value: str) -> str:
        """`value` in a form that cannot end the quote or comment that is open."""
        mark = self.open[-1] if self.open else None
        if mark is None:
            return value
        if mark in _QUOTES:
            return escape(value, mark)
        if mark in ("\n", "/*"):
            return re.sub(r"[\r\n*/]", " ", value)
        if "$" in value:
            raise ValueError(f"a value with $ in it could end the string {mark}; use quotes there")
        return value


def _outside_quotes(value: Value, code: str, touches_a_word: bool) -> str:
    """A returned value as a literal; or, where SQL has a name, as no more than a name."""
    if touches_a_word:
        if re.fullmatch(r"\w*", value.text):
            return value.text
    elif not (keyword := _wants_a_name(code.rstrip()[-8:] + " ")):
        return literal(value.returned)
    elif _is_name(value.text):
        return value.text
    elif keyword[1].lower() == "from" and isinstance(value.returned, Typed):  # as in extract()
        return literal(value.returned)
    raise ValueError(
        f"a query's result has {value.text[:50]!r}, which is no name, and an action puts it where "
        "a name belongs. For an odd name, put the action in backticks; for a value, add `| toCH`; "
        "for SQL that the query built, add `| raw`."
    )


def join_sql(pieces: Iterable[str | Value]) -> str:
    """The query. Outside quotes, the user's own vars are raw SQL.

    >>> print(join_sql(["SELECT '", Value("O'Brien"), "' ORDER BY ", Value("id DESC")]))
    SELECT 'O\\'Brien' ORDER BY id DESC
    """
    scanner, sql = _Scanner(), ""
    waiting = peekable(piece for piece in pieces if piece != "")
    for piece in waiting:
        if isinstance(piece, str):
            text = piece
        elif scanner.open or piece.returned is None:
            text = scanner.protect(piece.text)
        else:
            after = waiting.peek("")
            neighbours = sql[-1:], after if isinstance(after, str) else "_"
            touches_a_word = any(map(_is_in_a_word, neighbours))
            text = _outside_quotes(piece, scanner.statements[-1], touches_a_word)
        if not scanner.open and sql[-1:] + text[:1] in ("--", "//", "/*"):
            text = " " + text  # or 1-{{.N}} with a negative N would start a comment
        scanner.scan(text)
        sql += text
    if len(scanner.statements) > 1 and sum(bool(_starts_select(s)) for s in scanner.statements) > 1:
        raise ValueError("it has more than one SELECT statement; define a query for each")
    for statement in filter(_starts_select, scanner.statements):
        if clause := _find_format(statement):  # its first rows could pass for names and types
            raise ValueError(f"it has {clause[0]}; give the query no FORMAT clause")
    return sql
