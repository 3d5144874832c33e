"""The table in which a database remembers the last segment that each checkpoint committed."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

import sqlalchemy as sa

VERSION = 1
_NAME = "_etlrelay_commits"
_NO_SEGMENT = -1


@dataclass(frozen=True)
class Token:
    """One segment's transaction. `connection` tells apart the transactions of one segment."""

    schema: str | None
    checkpoint: str
    connection: str
    segment: int

    def last(self, connection: sa.Connection) -> int | None:
        """The segment in this token's row, or None if the database has no such row."""
        table, found = _table(self.schema), None
        if self._exists(connection):
            found = connection.execute(table.select().where(*self._ours(table))).first()
        connection.rollback()
        if found is not None and found.version > VERSION:
            raise ValueError(
                f"{table.name} has a row of format {found.version}, and this etlrelay knows "
                f"format {VERSION}. Upgrade etlrelay."
            )
        return None if found is None else int(found.segment)

    def is_committed(self, connection: sa.Connection) -> bool:
        return (last := self.last(connection)) is not None and last >= self.segment

    def register(self, connection: sa.Connection, also: str | None = None) -> int | None:
        """Make the row that `claim` locks, in a transaction of its own, and give its segment.

        None if this segment is committed, under this token's `connection` or under `also`.
        """
        if (last := self.last(connection)) is None:
            if also is not None and replace(self, connection=also).is_committed(connection):
                return None
            self._add_row(connection)
            return _NO_SEGMENT
        return last if last < self.segment else None

    def _add_row(self, connection: sa.Connection) -> None:
        table = _table(self.schema)
        if not self._exists(connection):
            try:
                table.create(connection)
                connection.commit()
            except sa.exc.DBAPIError:
                connection.rollback()
                if not self._exists(connection):  # or another run was first
                    raise
        row = {"checkpoint": self.checkpoint, "connection": self.connection}
        with suppress(sa.exc.IntegrityError):  # a dead process got that far
            connection.execute(table.insert().values(**row, segment=_NO_SEGMENT, version=VERSION))
            connection.commit()
        connection.rollback()

    def claim(self, connection: sa.Connection) -> bool:
        """Record the token in the open transaction. False if another has committed it.

        The row's lock makes this wait for a transaction that a dead process left in flight.
        """
        table = _table(self.schema)
        update = table.update().where(*self._ours(table), table.c.segment < self.segment)
        return connection.execute(update.values(segment=self.segment)).rowcount == 1

    def _exists(self, connection: sa.Connection) -> bool:
        return connection.dialect.has_table(connection, _NAME, self.schema)

    def _ours(self, table: sa.Table) -> list[sa.ColumnElement[bool]]:
        return [table.c.checkpoint == self.checkpoint, table.c.connection == self.connection]


@cache
def _table(schema: str | None) -> sa.Table:
    return sa.Table(
        _NAME,
        sa.MetaData(),
        sa.Column("checkpoint", sa.String(128), primary_key=True),
        sa.Column("connection", sa.String(32), primary_key=True),
        sa.Column("segment", sa.BigInteger, nullable=False),
        sa.Column("version", sa.Integer, nullable=False),
        schema=schema,
        mysql_engine="InnoDB",
        mariadb_engine="InnoDB",
    )
