"""What later steps want of a source, so that it can read less."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Condition:
    """A test of one column against a constant. For `in`, the value is a tuple."""

    column: str
    operator: Literal["==", "!=", "<", "<=", ">", ">=", "in", "is null", "is not null"]
    value: Any = None


@dataclass(frozen=True)
class Wanted:
    """Hints that a source may ignore, since every step still does its work.

    It may leave out the columns that are not in `columns` and the rows that fail one of
    `conditions`, and may stop after `rows` rows. None stands for all. If a later step counts
    the items, `counted` is true, and a batch whose rows are all left out must still come, empty.
    """

    columns: frozenset[str] | None = None
    conditions: tuple[Condition, ...] = ()
    rows: int | None = None
    counted: bool = field(default=False, kw_only=True, repr=False, compare=False)

    def every_row(self, also: Iterable[str] = ()) -> "Wanted":
        """Every row, of these columns and of those in `also`.

        >>> Wanted(frozenset("a"), rows=5).every_row(also=["a"])
        Wanted(columns=frozenset({'a'}), conditions=(), rows=None)
        """
        return Wanted(None if self.columns is None else self.columns.union(also))


EVERYTHING = Wanted()
