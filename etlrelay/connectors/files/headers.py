"""How the columns of a file fit those of the source's earlier files."""

import re
from collections.abc import Collection, Iterable, Sequence, Set
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc
from toolz import groupby

from etlrelay.core.contracts import Wanted
from etlrelay.core.inspect import main_nodes, sinks_of
from etlrelay.core.plan import Plan
from etlrelay.formats.contract import READ_APART, Reading

# Not at an end, as in `_id`, nor between digits, as in `q1_2`.
_without_joiners = re.compile(r"(?<=[^\W_])[_-]+(?=[^\W\d_])|(?<=[^\W\d_])[_-]+(?=\d)").sub
_IF_MEANT = "If the files are meant to have different columns, pass mixed_columns=True."


def _letters(name: str) -> str:
    """
    >>> {_letters(name) for name in ("unit price", "Unit_Price", "UnitPrice ", "unit - price")}
    {'unitprice'}
    """
    return _without_joiners("", "".join(name.casefold().split()))


def respellings(names: Iterable[str], earlier: Collection[str]) -> dict[str, str]:
    """For each new name that differs from just one `earlier` only in case or spacing, that one."""
    new = groupby(_letters, (name for name in names if name and name not in earlier))
    old = groupby(_letters, earlier if new else ())
    return {
        spellings[0]: old[letters][0]
        for letters, spellings in new.items()
        if len(spellings) == len(old.get(letters, ())) == 1
    }


@dataclass
class FileReading(Reading):
    """A reading that learns the file's `header`, which it spells as `earlier` files did."""

    earlier: frozenset[str] = frozenset()
    # These two are shared with the copies that a reader makes. JSON has no header.
    header: list[str] = field(default_factory=list)
    renames: dict[str, str] = field(default_factory=dict)
    # For a part of a log: the lines that stand before it, and whether they hold records.
    lines_left_out: int = 0
    is_later: bool = False

    def error(self, message: object, line: int | None = None) -> ValueError:
        return super().error(message, line and line + self.lines_left_out)

    def warn(self, message: str) -> None:
        if not self._part.start:  # each part reads the top of the file again
            super().warn(message)

    def respell(self, names: Sequence[str]) -> list[str]:
        present = set(names)
        found = respellings(names, self.earlier)
        self.renames.update((new, old) for new, old in found.items() if old not in present)
        return [self.renames.get(name, name) for name in names]

    def choose(self, names: Sequence[str]) -> list[str]:
        self.header[:] = self.respell(names)
        chosen = set(super().choose(self.header))
        return [name for name, spelled in zip(names, self.header, strict=True) if spelled in chosen]

    def respelled(self, table: pa.Table) -> pa.Table:
        """`table`, which the reader gave, with the earlier spellings."""
        if not self.header:
            self.renames.update(respellings(table.column_names, self.earlier))
        if not self.renames:
            return table
        present = set(table.column_names)
        for new, old in self.renames.items():
            if new in present and old in present:  # JSON's readers give the earlier columns too
                table = _merged(table, new, old)
        return table.rename_columns([self.renames.get(name, name) for name in table.column_names])


def _merged(table: pa.Table, new: str, old: str) -> pa.Table:
    """`table` with the values of `old` in `new`, where no row has both."""
    if table[old].null_count < len(table):
        both = pc.and_(table[old].is_valid(), table[new].is_valid())
        try:
            merged = None if pc.any(both).as_py() else pc.coalesce(table[new], table[old])
        except pa.ArrowException:  # their types differ
            merged = None
        if merged is None:
            raise ValueError(
                f"it has both {old!r} and {new!r}, which cannot be read as one column. If they "
                "are two, pass mixed_columns=True."
            )
        table = table.set_column(table.schema.get_field_index(new), new, merged)
    return table.drop_columns([old])


@dataclass(frozen=True)
class Needs:
    """The columns that a run would miss: those that steps name, and those that update a target."""

    named: frozenset[str]
    updated: frozenset[str] | None  # None stands for all

    @classmethod
    def of(cls, plan: Plan, wanted: Wanted) -> "Needs":
        named = set(wanted.columns or ())
        for node in main_nodes(plan):
            # A step with rejects= needs whole rows, and so does not say which columns it uses.
            named.update(node.needs(Wanted(frozenset())).columns or getattr(node.part, "_uses", ()))
        updates = any(node.traits.updates for node in sinks_of(plan))
        return cls(frozenset(named), wanted.columns if updates else frozenset())

    def refuse_misfit(self, earlier: Collection[str], has: Set[str], may_have: list[str]) -> None:
        """Refuse a file that `has` columns. Of those that it `may_have`, some are only nulls."""
        new = min((name for name in has if name not in earlier), default=None)
        absent = set(earlier).difference(has, may_have)
        for name in (name for name in earlier if name not in has):
            is_updated = self.updated is None or name in self.updated
            if new is not None and (is_updated or name in self.named):
                raise ValueError(
                    f"it lacks the column {name!r}, which earlier files have and the pipeline "
                    f"uses, and has a new column, {new!r}. If that is the same column, give it its "
                    f"old name in the file. {_IF_MEANT} {name!r} is then null in its rows."
                )
            if is_updated and name in absent:
                raise ValueError(
                    f"it lacks the column {name!r}, which earlier files have, so null would be "
                    f"written over the stored values. Select the other columns. {_IF_MEANT}"
                )


def refuse_stranger(earlier: Set[str], has: Set[str]) -> None:
    if earlier and has and has.isdisjoint(earlier):
        raise ValueError(
            f"it has none of the columns read so far, such as {min(earlier)!r}, and has "
            f"{min(has)!r} instead. A row of data may have been taken for a header, for want of "
            f"names= or through skip_rows=. {READ_APART} {_IF_MEANT}"
        )
