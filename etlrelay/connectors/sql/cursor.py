"""A user's query in the order of its cursor, and the statements that are built around it."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

import pyarrow as pa
import sqlalchemy as sa

from etlrelay.connectors.sql.readers.general import Parameters, Reader
from etlrelay.connectors.sql.results import Decoding, Field, Raw, as_list, decoded, surveyed
from etlrelay.formats.text.declared import Declared
from etlrelay.tables.cursors import Cursor, Marks, Rows, require_order, require_values, values_of
from etlrelay.tables.values.batch import Batch

TRUE, FALSE = sa.literal_column("1"), sa.literal_column("0")  # type: ignore[var-annotated]


class CursorQuery:
    def __init__(self, reader: Reader, query: Any, parameters: Parameters, cursor: Cursor) -> None:
        self.reader, self.cursor, self._parameters = reader, cursor, parameters
        columned = query.columns() if isinstance(query, sa.TextClause) else query
        self._rows = columned.subquery("etlrelay")
        self.column = self.column_named(cursor.name, typed=False)
        with reader.read(self.select().limit(0), parameters) as result:
            *self.fields, self.field = result.fields
            list(result.chunks)
        self.names = [field.name for field in self.fields]
        self.sortable = reader.sortable(self.column, self.field)
        if twice := [name for name in self.names if f"{name}:1" in self.names]:  # SQLite's renaming
            raise ValueError(f"the query has two columns named {twice[0]!r}; rename one with AS")
        if not self.field.comparable:
            raise ValueError(
                f"cursor={cursor.name!r} has a type that the database does not compare as it sorts "
                "and sends it. CAST it in the query, or choose another column."
            )

    def column_named(self, name: str, *, typed: bool = True) -> Any:
        if typed and name in self._rows.c:
            return self._rows.c[name]
        # Qualified, or SQLite would take a mistyped name for a string.
        return sa.column(sa.quoted_name(name, True), _selectable=self._rows)

    def select(self, *extras: Any) -> sa.Select[Any]:
        """The query's columns, then the cursor, then `extras`."""
        columns: list[Any] = list(self._rows.c) or [sa.text("etlrelay.*")]
        cursor = self.column.label("etlrelay_cursor")
        return sa.select(*columns, cursor, *extras).select_from(self._rows)

    def at_least(self, value: Any) -> Any:
        if value is None:
            return self.column.is_not(None)
        return self.reader.at_least(self.column, self.field, value)

    def flag(self, condition: Any, name: str) -> Any:
        return sa.case((condition, TRUE), else_=FALSE).label(f"etlrelay_{name}")

    def up_to(self, value: Any) -> Any:
        return TRUE == FALSE if value is None else self.sortable <= self.reader.literal(value)

    @property
    def order(self) -> Any:
        """Nulls come first, so that they are refused before any row is loaded."""
        return self.sortable.nulls_first() if self.reader.sorts_nulls_last else self.sortable

    @contextmanager
    def read(
        self, statement: Any, declared: Declared, verbatim: Collection[str] = ()
    ) -> Iterator[tuple[list[Field], Iterator[tuple[Rows, list[Raw]]]]]:
        """The query's fields, and chunks of a `select`: its rows, as yet unranked, and extras."""
        width = len(self.fields)

        def split(chunk: list[Raw]) -> tuple[Rows, list[Raw]]:
            values = self._values(chunk[width])
            return Rows(chunk[:width], values, values, len(values)), chunk[width + 1 :]

        with (
            self.reader.stream(statement, self._parameters) as sent,
            surveyed(sent, declared, verbatim) as result,
        ):
            yield result.fields[:width], map(split, result.chunks)

    def sample(self, statement: Any) -> list[tuple[Rows, list[Raw]]]:
        """The chunks of a `select` of a few rows."""
        with self.read(statement, Declared(str)) as (_, chunks):
            return list(chunks)

    def greatest(self) -> Any:
        statement = self.select().where(self.at_least(None)).order_by(self.sortable.desc())
        [(rows, _)] = self.sample(statement.limit(1))
        return rows.values[0] if rows.values else None

    def has_more_than(self, rows: int, since: Any) -> bool:
        [(found, _)] = self.sample(self.select().where(self.at_least(since)).offset(rows).limit(1))
        return bool(found.values)

    def _values(self, raw: Raw) -> Sequence[Any]:
        values = values_of(decoded(self.field, raw)) if isinstance(raw, pa.Array) else raw
        require_values(self.cursor, values)
        return values

    def mark(self, rows: Rows) -> Marks:
        cells = map(stable, self.fields, rows.cells)
        return Marks.of(rows.values, dict(zip(self.names, cells, strict=True)))

    def require_order(self, values: Iterable[Any]) -> None:
        cast = f"CAST({self.cursor.name} AS INTEGER)"
        require_order(self.cursor, values, f"Make the cursor a number in the query, as with {cast}")


def stable(field: Field, raw: Raw) -> Sequence[Any]:
    """Undecoded values, which no other row, no option and no session's zone can change."""
    return list(map(_in_utc, as_list(raw))) if field.zoned else as_list(raw)


def _in_utc(text: Any) -> Any:
    with suppress(TypeError, ValueError, OverflowError):
        return datetime.fromisoformat(text).astimezone(UTC).isoformat()
    return text


def in_order(query: CursorQuery, declared: Declared) -> Iterator[Batch]:
    """All the rows, for a run that saves no position."""
    with query.read(query.select().order_by(query.order), declared) as (fields, chunks):
        query.reader.release()
        decoding = Decoding(fields, declared)
        for number, (rows, _) in enumerate(chunks):
            if not number:
                query.require_order(rows.values)
            yield Batch(decoding.table(rows.cells))
