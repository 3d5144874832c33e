"""The text of a query: which parts are code, and which are strings, quoted names or comments."""

import re
from collections.abc import Iterator

STRING = r"'[^']*'"
ESCAPED_STRING = r"'(?:[^'\\]|\\.)*'"
QUOTED_NAME = r'"[^"]*"'

# In code, a backslash keeps a colon from starting a mark, as it does in SQLAlchemy.
_colons = re.compile(r"(?P<mark>(?<![:\w]):(?!\d)\w+)|\\?:").sub
_comment_marks = re.compile(r"/\*|\*/").finditer


class Syntax:
    """How one database quotes and comments, as regular expressions."""

    def __init__(self, *quotes: str, comment: str = r"--[^\n]*", nesting: bool = False) -> None:
        pattern = rf"(?P<comment>{comment})|(?P<block>/\*)|(?P<quote>{'|'.join(quotes)})"
        self._search, self._nesting = re.compile(pattern, re.S).search, nesting

    def pieces(self, sql: str) -> Iterator[tuple[str, str]]:
        """`sql` in pieces, each with its kind: "code", "quote" or "comment"."""
        at = 0
        while match := self._search(sql, at):
            yield "code", sql[at : match.start()]
            at = self._block_end(sql, match.end()) if match["block"] else match.end()
            yield "quote" if match["quote"] else "comment", sql[match.start() : at]
        yield "code", sql[at:]

    def _block_end(self, sql: str, at: int) -> int:
        if not self._nesting:
            return end + 2 if (end := sql.find("*/", at)) >= 0 else len(sql)
        depth = 1
        for mark in _comment_marks(sql, at):
            depth += 1 if mark[0] == "/*" else -1
            if not depth:
                return mark.end()
        return len(sql)

    def enclosable(self, sql: str) -> str:
        r"""`sql` in a form that can stand in parentheses.

        >>> Syntax(STRING).enclosable("SELECT ';'; -- all")
        "SELECT ';' -- all\n"
        """
        pieces = list(self.pieces(sql))
        for index, (kind, text) in reversed(list(enumerate(pieces))):
            if kind == "code" and ";" in text[len(kept := text.rstrip("; \t\r\n")) :]:
                pieces[index] = kind, kept + text[len(kept) :].replace(";", "")
            if kind != "comment" and text.strip("; \t\r\n"):
                break
        return "".join(text for _, text in pieces) + "\n"

    def for_sqlalchemy(self, sql: str, names: frozenset[str] = frozenset()) -> str:
        r"""`sql` with each colon escaped, unless it starts a mark.

        A number is a mark only if it is among `names`, since `a[:2]` is a slice.

        >>> print(Syntax(STRING).for_sqlalchemy("SELECT ':a', :d::date"))
        SELECT '\:a', :d\:\:date
        """

        def escape(match: re.Match[str]) -> str:
            number = re.compile(r"\d\w*").match(match.string, match.end())
            is_mark = match["mark"] or (match[0] == ":" and number and number[0] in names)
            return match[0] if is_mark else "\\:"

        return "".join(
            _colons(escape, text) if kind == "code" else text.replace(":", "\\:")
            for kind, text in self.pieces(sql)
        )

    def code(self, sql: str) -> str:
        return " ".join(text for kind, text in self.pieces(sql) if kind == "code")
