"""Mermaid flowcharts."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable

from etlrelay.core.inspect import sides_of
from etlrelay.core.plan import Plan, Role

_DIRECTIONS = ("TD", "TB", "BT", "LR", "RL")
_CLASSES = {Role.SOURCE: "read", Role.SINK: "write"}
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


def chain_diagram(plan: Plan, direction: str) -> str:
    boxes: list[str] = []
    edges: list[str] = []

    def draw(chain: Plan, previous: str | None) -> None:
        for node in chain:
            box = f"n{len(boxes)}"
            boxes.append(f"{box}[{quote(node.label)}]:::{_CLASSES.get(node.role, 'transform')}")
            if previous is not None:
                edges.append(f"{previous} --> {box}")
            for side in sides_of((node,)):
                draw(side._plan, box)
            previous = box

    draw(plan, None)
    return flowchart(direction, boxes + edges)
