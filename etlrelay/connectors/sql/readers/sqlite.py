"""Reading SQLite, whose columns take any value."""

import os
import pickle
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, time
from typing import Any
from uuid import UUID

import pyarrow as pa
import sqlalchemy as sa
from more_itertools import ilen

from etlrelay.connectors.sql.dialects.sqlite import as_stored
from etlrelay.connectors.sql.readers.general import Parameters, Place, Reader
from etlrelay.connectors.sql.results import Result
from etlrelay.tables.values.convert import to_array
from etlrelay.tables.values.types import decimal_type

_BY_NAME = {
    "INT|BOOL": pa.int64(),
    "CHAR|CLOB|TEXT|DATE|TIME|JSON|UUID": pa.string(),
    "BLOB": pa.binary(),
    "REAL|FLOA|DOUB|NUM|DEC": pa.float64(),
}


class SqliteReader(Reader):
    commits_in_order = True  # it has one writer at a time

    def place(self) -> Place:
        """A file is the same if it kept its path, or if it was renamed."""
        path = self.dialect.execute("PRAGMA database_list").all()[0].file
        if not path:
            return Place(["in memory"])
        status = os.stat(path)
        return Place([os.path.realpath(path), f"inode {status.st_dev}:{status.st_ino}"])

    def text(self, sql: str, parameters: Parameters) -> sa.TextClause:
        # SQLAlchemy takes "%(a)s" for a mark of its own, even in a string, unless it is disguised.
        def undisguise(_connection: Any, _cursor: Any, sent: str, values: Any, *_: Any) -> Any:
            return sent.replace("%\0(", "%("), values

        sa.event.listen(self.connection, "before_cursor_execute", undisguise, retval=True)
        return super().text(sql.replace("%(", "%\0("), parameters)

    def parameter(self, value: Any) -> Any:
        if not isinstance(value, date | time | UUID):
            return value
        return as_stored(to_array([value]), "a parameter")[0].as_py()

    @contextmanager
    def read(self, query: sa.Executable, parameters: Parameters) -> Iterator[Result]:
        """While SQLite reads, no segment could commit to the same file, so it reads ahead."""
        if not self.in_segments:
            with super().read(query, parameters) as result:
                yield result
            return
        # Not a `Spool`: a column may mix types, or hold what a SQLAlchemy type has made.
        with tempfile.TemporaryFile() as file:
            with super().read(query, parameters) as result:
                chunks = ilen(pickle.dump(chunk, file) for chunk in result.chunks)  # type: ignore[func-returns-value]
            file.seek(0)
            yield Result(result.fields, (pickle.load(file) for _ in range(chunks)))

    def release(self) -> None:
        if self.in_segments:
            self.dialect.close()

    def declared_types(self, query: sa.Executable, parameters: Parameters) -> dict[str, Any]:
        """The driver does not pass them on, but a view of the query shows them."""
        pieces = self.dialect.syntax.pieces(self.for_driver(query, parameters)[0])
        sql = "".join(
            text.replace("?", "NULL") if kind == "code" else text for kind, text in pieces
        )
        try:
            self.dialect.execute(f"CREATE TEMP VIEW _etlrelay_types AS {sql}")
            try:
                found = self.dialect.ask(
                    "SELECT name, type FROM pragma_table_info('_etlrelay_types')"
                )
            finally:
                self.dialect.execute("DROP VIEW _etlrelay_types")
        except sa.exc.DBAPIError:  # a PRAGMA, say. A faulty query fails again when it runs.
            found = []
        kinds = {name: _arrow_type(declared.upper()) for name, declared in found}
        return kinds | super().declared_types(query, parameters)


def _arrow_type(declared: str) -> pa.DataType | None:
    if digits := re.fullmatch(r"(?:NUMERIC|DECIMAL) *\( *(\d+) *(?:, *(\d+) *)?\)", declared):
        scale = int(digits[2] or 0)
        return decimal_type(max(int(digits[1]) - scale, 0), scale)
    return next((kind for names, kind in _BY_NAME.items() if re.search(names, declared)), None)
