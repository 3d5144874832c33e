"""`Query`: DuckDB's SQL over the stream."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import pyarrow as pa
from more_itertools import duplicates_everseen

from etlrelay.core.contracts import Traits
from etlrelay.core.describe import HIDDEN, Described, describe, describe_call
from etlrelay.core.extension import RunStage
from etlrelay.core.protocols import Source
from etlrelay.core.run import Run
from etlrelay.tables.engine.exact import require_parameter, require_readable, result_of
from etlrelay.tables.engine.pile import BLOCK_ROWS, Pile
from etlrelay.tables.engine.sources import table_source
from etlrelay.tables.engine.workspace import UNDER_A_CHECKPOINT, WHOLE_TABLE, Workspace
from etlrelay.tables.values.batch import Batch, TableLike

_QUERIES = ("SELECT", "MULTI")  # DuckDB turns a PIVOT into several statements
_UNKNOWN_COLUMN = re.compile(r'column (?:named )?"(.+?)"', re.I)


class Query(Described, RunStage[TableLike, Batch]):
    """The result of a SELECT, in which the stream is `input` and each of `sources` has its name.

    `parameters` is a list for `?`, or a dict for `$name`.

    Each table is read once, however often the query uses it. What DuckDB would change is refused:
    names that differ only in case, durations with nanoseconds, decimal256 and float16. A sum of
    integers is an int64, or a decimal if it is too large. An interval is a duration, unless one has
    months. An empty stream with no columns counts as having those that the query names. DuckDB
    loads no extension, so pass a remote file as a source.

    >>> query = Query("SELECT max(n) + ? AS top FROM input", [10])
    >>> [part.rows() for part in query.stream([Batch.from_rows([{"n": 1}, {"n": 2}])])]
    [[{'top': 12}]]
    """

    _under_a_checkpoint = UNDER_A_CHECKPOINT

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
        require_parameter(self._parameters)
        self._sources = {name: table_source(given) for name, given in sources.items()}

    def __repr__(self) -> str:
        parameters = [HIDDEN] if self._parameters else []
        return describe_call(type(self).__name__, (self._sql, *parameters), self._sources)

    def traits(self) -> Traits:
        return Traits(inner=list(self._sources.values()), exempt_from=WHOLE_TABLE)

    def stream_in(self, run: Run, items: Iterable[TableLike], /) -> Iterator[Batch]:
        with Workspace(run) as work:
            statements = work.database.extract_statements(self._sql)
            if len(statements) != 1 or statements[0].type.name not in _QUERIES:
                raise ValueError("Query takes one SELECT statement. Use WITH to name its parts.")
            work.database.execute("SET TimeZone = 'UTC'")
            piles = {}
            for name, source in self._sources.items():
                with closing(run.read(source)) as their_items:
                    piles[name] = work.drain(their_items)
            piles["input"] = work.drain(items)
            sizes = [work.room.rows_in_block(p.rows, p.nbytes) for p in piles.values() if p.rows]
            if (relation := self._relation(work, piles)) is not None:
                yield from map(Batch, result_of(work, relation, min(sizes, default=BLOCK_ROWS)))

    def _relation(self, work: Workspace, piles: Mapping[str, Pile]) -> Any:
        """An empty table that brought no columns may have had any, so it gets those asked for."""
        from duckdb import BinderException

        bare = {name: pile for name, pile in piles.items() if not pile.schema}
        has_rows = any(pile.rows for pile in piles.values())
        unregistered = piles
        asked: list[str] = []
        while True:
            for pile in bare.values():
                pile.schema = pa.schema((name, pa.null()) for name in asked or ["no_columns"])
            for name, pile in unregistered.items():
                require_readable(name, pile)
                work.register(name, pile)
            try:
                bind = partial(work.database.sql, self._sql, params=self._parameters or None)
                return work.interruptibly(bind)
            except BinderException as error:
                unknown = _UNKNOWN_COLUMN.search(str(error))
                if bare and unknown and unknown[1].lower() not in map(str.lower, asked):
                    asked.append(unknown[1])
                    unregistered = bare
                elif bare and not has_rows:  # its columns' types would be needed too
                    return None
                else:
                    raise
