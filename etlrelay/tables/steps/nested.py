"""The steps that turn objects into columns, and lists into rows."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import duplicates_everseen
from pyarrow import types as is_

from etlrelay.core.contracts import Wanted
from etlrelay.core.describe import describe
from etlrelay.tables.expr.mending import interleave
from etlrelay.tables.steps.base import TableStep, passing_on, put
from etlrelay.tables.values.cast import as_entries, whole
from etlrelay.tables.values.constants import integer, integers
from etlrelay.tables.values.types import is_list, require_names, spell


def _wrong_type(step: object, name: str, kind: pa.DataType, wanted: str) -> TypeError:
    fix = "Leave it out, or give it that type with types= on its reader."
    if is_.is_struct(kind):
        fix = f"Use Flatten({name!r})."
    elif is_list(kind) or is_.is_map(kind):
        fix = f"Put Explode({name!r}) first."
    elif wanted == "lists":
        fix = f"To split text, put Derive({name}=col({name!r}).split(',')) first."
    return TypeError(f"{step!r} takes {wanted}, but the column {name!r} is {spell(kind)}. {fix}")


class Flatten(TableStep):
    """Put a column for each key in the place of these objects, or of all, at any depth.

    With no names, it leaves out a column that has held only nulls, which may be for objects.
    Declare its type to keep it. Two columns of one name are an error.

    >>> from etlrelay import Batch
    >>> Flatten().process(Batch.from_rows([{"user": {"id": 1, "home": {"city": "Oslo"}}}])).rows()
    [{'user.id': 1, 'user.home.city': 'Oslo'}]
    """

    _usage = "names and a separator, as in Flatten('user', separator='_')"

    def __init__(self, *names: str, separator: str = ".") -> None:
        self._uses = require_names("Flatten", names)
        if not isinstance(separator, str):
            raise TypeError(f"separator must be text, such as '_', not {describe(separator)}")
        self._separator = separator

    def needs(self, later: Wanted, /) -> Wanted:
        # Any column may be the source of a wanted one, or clash with it.
        return passing_on(later, None, but={each.column for each in later.conditions})

    def _leaves(self, name: str, column: Any) -> Iterator[tuple[str, Any]]:
        if column.type == pa.null():  # a later batch may show that these are objects
            return
        if not is_.is_struct(column.type):
            yield name, column
            return
        for key, child in zip(column.type.names, column.flatten(), strict=True):
            yield from self._leaves(name + self._separator + key, child)

    def _apply_to_table(self, table: pa.Table) -> pa.Table:
        leaves: list[tuple[str, Any]] = []
        named = set(self._uses)
        for name, column in zip(table.column_names, table.columns, strict=True):
            if named and name not in named:
                leaves.append((name, column))
            elif not named or is_.is_struct(column.type) or column.type == pa.null():
                leaves += self._leaves(name, column)
            else:
                raise _wrong_type(self, name, column.type, "objects")
        for name in duplicates_everseen(name for name, _ in leaves):
            raise ValueError(
                f"{self!r} would give two columns the name {name!r}. "
                "Pass another separator=, or Rename or Drop one of them first."
            )
        if not leaves:  # something has to hold the rows
            leaves = [(name, pa.nulls(len(table))) for name in table.column_names]
        return pa.table(dict(leaves))


class Explode(TableStep):
    """Give a row for each element of the lists in `name`. An empty or null list gives one null.

    An Arrow map gives objects of `key` and `value`.

    >>> from etlrelay import Batch
    >>> Explode("tag").process(Batch.from_rows([{"n": 1, "tag": ["a", "b"]}, {"n": 2}])).rows()
    [{'n': 1, 'tag': 'a'}, {'n': 1, 'tag': 'b'}, {'n': 2, 'tag': None}]
    """

    _usage = "one name, as in Explode('tags'). For two lists, chain two steps"

    def __init__(self, name: str) -> None:
        if not isinstance(name, str):
            raise TypeError(f"Explode cannot take {describe(name)}. Write {self._usage}.")
        self._uses = (name,)

    def needs(self, later: Wanted, /) -> Wanted:
        return passing_on(later, later.every_row(also=self._uses).columns, but=self._uses)

    def _apply_to_table(self, table: pa.Table) -> pa.Table:
        [name] = self._uses
        lists = whole(table[name])
        lists = as_entries(lists) if is_.is_map(lists.type) else lists
        if lists.type == pa.null():
            return table
        if not is_list(lists.type):
            raise _wrong_type(self, name, lists.type, "lists")
        sizes = pc.coalesce(pc.list_value_length(lists), integer(0))
        ends = pc.cumulative_sum(pc.max_element_wise(sizes, integer(1)))
        offsets = pa.concat_arrays([integers([0]), ends])
        slots = pa.LargeListArray.from_arrays(offsets, pa.nulls(offsets[-1].as_py()))
        parents, elements = pc.list_parent_indices(slots), lists.flatten()
        nulls = pa.nulls(len(parents) - len(elements), elements.type)
        elements = interleave(sizes.cast(pa.bool_()).take(parents), elements, nulls)
        # Without the lists, which would be copied whole for each of their elements.
        return put(put(table, {name: pa.nulls(len(table))}).take(parents), {name: elements})
