"""Keeping secret-looking values out of messages."""

import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, unquote

from etlrelay.connectors.clickhouse.values import escape

MASK = "***"
_looks_secret = re.compile(
    r"passw|passphrase|secret|token(?!s)|credential|(?:api|access|private)_?key"
    r"|(?<![a-z])(?:(?:pg|db)?pass|pwd?|auth|authorization)(?![a-z])"
    r"|(?<![a-z])(?<!order_)(?<!sort_)(?<!primary_)(?<!partition_)(?<!join_)key$",
    re.I,
).search
_url_password = re.compile(r"(://[^/:@\s]*:|\bpassword=)((?<=:)\S*(?=@)|(?<==)[^&\s]*)", re.I)
# ClickHouse quotes a query only in part, so the ends of a secret are hidden too.
_SHORTEST_PART = 6


class Secrets:
    def __init__(self) -> None:
        self._values: set[str] = set()

    def note(self, variables: Mapping[str, Any]) -> None:
        for name, value in variables.items():
            if isinstance(value, Mapping):
                self.note(value)
            elif value is not None and _looks_secret(str(name)):
                self._add(str(value))
            if isinstance(value, str):
                for _, password in _url_password.findall(value):
                    self._add(password)

    def _add(self, value: str) -> None:
        self._values |= {value, escape(value), repr(value)[1:-1], quote(value), unquote(value)} - {
            ""
        }

    def hide(self, text: str, *, in_part: bool = False) -> str:
        """`text` without any value that has been noted, or the password of any URL.

        >>> secrets = Secrets()
        >>> secrets.note({"API_TOKEN": "opensesame", "ORDER_BY": "id"})
        >>> secrets.hide("near 'openses, by id, at http://me:pw@host", in_part=True)
        "near '***, by id, at http://me:***@host"
        """
        values = self._values.copy()
        ends = {
            end
            for value in (values if in_part else ())
            for size in range(_SHORTEST_PART, len(value))
            for end in (value[:size], value[-size:])
        }
        for part in sorted(values | ends, key=len, reverse=True):
            if len(part) >= _SHORTEST_PART:
                text = text.replace(part, MASK)
            else:  # too short to hide inside other words
                text = re.sub(rf"(?<![^\W_]){re.escape(part)}(?![^\W_])", MASK, text)
        return _url_password.sub(rf"\1{MASK}", text)

    def hidden(self, value: Any) -> Any:
        """`value` as plain data with its secrets hidden, before any format can escape them."""
        if isinstance(value, Mapping):
            return {str(key): self.hidden(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self.hidden, value))
        text = self.hide(str(value))
        return value if isinstance(value, int | float | None) and text == str(value) else text
