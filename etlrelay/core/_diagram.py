"""Mermaid flowcharts."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from etlrelay.core._base import BaseSink, BaseSource
from etlrelay.core._chains import split_sink

_DIRECTIONS = ("TD", "TB", "BT", "LR", "RL")
_STYLES = (
    "classDef read fill:#dbeafe,stroke:#2563eb,color:#0b2a5b;",
    "classDef transform fill:#e5e7eb,stroke:#4b5563,color:#111827;",
    "classDef write fill:#dcfce7,stroke:#16a34a,color:#052e16;",
    "classDef data fill:#fef3c7,stroke:#d97706,color:#451a03;",
)
# Whatever Mermaid could read as syntax, HTML or Markdown. An underscore inside a word is safe.
_SPECIAL = re.compile(r"[^\w ,.'=/()+-]|(?<![^\W_])_|_(?![^\W_])|^[ +-]|(?<=\d)[.)](?= )")


class Drawable(ABC):
    """Shows as a diagram in Jupyter."""

    @abstractmethod
    def to_mermaid(self) -> str: ...

    def _repr_markdown_(self) -> str:
        return f"```mermaid\n{self.to_mermaid()}\n```"


def quote(text: str) -> str:
    """`text` as a label that stays text.

    >>> print(quote('a_b "<i>"'))
    "a_b #34;#60;i#62;#34;"
    """
    return '"' + (_SPECIAL.sub(lambda match: f"#{ord(match[0])};", text) or " ") + '"'


def flowchart(direction: str, lines: Iterable[str]) -> str:
    if direction not in _DIRECTIONS:
        raise ValueError(f"direction must be one of {', '.join(_DIRECTIONS)}, not {direction!r}")
    return "\n    ".join([f"flowchart {direction}", *lines, *_STYLES])


def chain_diagram(parts: Sequence[Any], direction: str) -> str:
    nodes: list[str] = []
    edges: list[str] = []

    def draw(chain: Sequence[Any], previous: str | None) -> None:
        for part in chain:
            node = f"n{len(nodes)}"
            kind = "write" if isinstance(part, BaseSink) else "transform"
            kind = "read" if isinstance(part, BaseSource) else kind
            nodes.append(f"{node}[{quote(part._label())}]:::{kind}")
            if previous is not None:
                edges.append(f"{previous} --> {node}")
            for steps, sink in map(split_sink, part._branches()):
                draw((*steps, sink), node)
            previous = node

    draw(parts, None)
    return flowchart(direction, nodes + edges)
