"""`Query`: DuckDB's SQL over the stream."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import pyarrow as pa
from more_itertools import duplicates_everseen

from etlrelay.core.contracts import Traits
from etlrelay.core.describe import Described, describe
from etlrelay.core.errors import warn
from etlrelay.core.extension import RunStage
from etlrelay.core.protocols import Source
from etlrelay.core.run import Run
from etlrelay.tables.engine.pile import Pile
from etlrelay.tables.engine.sources import table_source
from etlrelay.tables.engine.workspace import WHOLE_TABLE, Workspace
from etlrelay.tables.values.batch import Batch, TableLike

_QUERIES = ("SELECT", "MULTI")  # DuckDB turns a PIVOT into several statements


class Query(Described, RunStage[TableLike, Batch]):
    """The result of a SELECT, in which the stream is `input` and each of `sources` has its name.

    `parameters` is a list for `?`, or a dict for `$name`.

    >>> query = Query("SELECT max(n) + ? AS top FROM input", [10])
    >>> [part.rows() for part in query.stream([Batch.from_rows([{"n": 1}, {"n": 2}])])]
    [[{'top': 12}]]
    """

    def __init__(
        self,
        sql: str,
        parameters: Sequence[Any] | Mapping[str, Any] | None = None,
        **sources: Source[Any] | TableLike,
    ) -> None:
        if not isinstance(sql, str):
            raise TypeError(f"Query takes a SELECT statement as text, not {describe(sql)}")
        if isinstance(parameters, str | bytes) or not isinstance(
            parameters, Sequence | Mapping | None
        ):
            raise TypeError("parameters must be a list, for ?, or a dict, for $name")
        for name in duplicates_everseen(["input", *sources], key=str.lower):
            raise ValueError(
                f"a source cannot be named {name!r}: the stream is 'input', and SQL ignores case"
            )
        self._sql = sql
        self._parameters = (
            dict(parameters) if isinstance(parameters, Mapping) else list(parameters or ())
        )
        self._sources = {name: table_source(given) for name, given in sources.items()}

    def traits(self) -> Traits:
        return Traits(inner=list(self._sources.values()), exempt_from=WHOLE_TABLE)

    def stream_in(self, run: Run, items: Iterable[TableLike], /) -> Iterator[Batch]:
        with Workspace(run) as work:
            from duckdb import BinderException

            statements = work.database.extract_statements(self._sql)
            if len(statements) != 1 or statements[0].type.name not in _QUERIES:
                raise ValueError("Query takes one SELECT statement. Use WITH to name its parts.")
            work.database.execute("SET TimeZone = 'UTC'")
            for name, source in self._sources.items():
                with closing(run.read(source)) as their_items:
                    _register(work, name, work.drain(their_items))
            rows = work.drain(items)
            has_columns = bool(rows.schema)
            _register(work, "input", rows)
            try:
                yield from map(Batch, work.stream(self._sql, self._parameters or None))
            except BinderException:
                if has_columns:  # an empty stream that brought no columns may have had any
                    raise


def _register(work: Workspace, name: str, pile: Pile) -> None:
    pile.schema = pile.schema or pa.schema([("no_columns", pa.null())])  # DuckDB needs one
    for column in duplicates_everseen(pile.schema.names, key=str.lower):
        warn(
            f"SQL ignores case, so in this Query {column!r} means an earlier column of {name}. "
            f"Put Rename({{{column!r}: ...}}) before it."
        )
    for field in pile.schema:
        if "decimal256" in str(field.type) or "halffloat" in str(field.type):
            raise TypeError(
                f"column {field.name!r} of {name} is {field.type}, which DuckDB cannot read. "
                "Cast or Drop it before the Query."
            )
    work.register(name, pile)
