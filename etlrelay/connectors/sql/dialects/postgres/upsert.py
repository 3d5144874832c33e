"""The statements that move an upsert's rows from a temporary table into their own."""

from etlrelay.connectors.sql.dialects.general import Dialect
from etlrelay.connectors.sql.tables import Destination

STAGE = Destination("pg_temp", "_etlrelay_stage")
NUMBER = "_etlrelay_row"


class Upsert:
    """`fixed` are key columns that no statement may set."""

    def __init__(self, sql: Dialect, table: Destination, names: list[str], fixed: set[str]) -> None:
        self._table, self._stage = sql.qualified(table), sql.qualified(STAGE)
        self._own_rows = sql.own_rows(table)
        self._keys, self._names = sql.listed(table.keys), sql.listed(names)
        self._fresh_values = sql.listed(names, "fresh.")
        self._stored_values = sql.listed(names, "stored.")
        self._settable = [sql.quote(name) for name in names if name not in fixed]
        self._newer = table.newer and sql.quote(table.newer)
        self._same = " AND ".join(f"stored.{k} = fresh.{k}" for k in map(sql.quote, table.keys))

    def create_stage(self) -> str:
        columns = f"{self._names}, CAST(0 AS bigint) AS {NUMBER}"
        return (
            f"CREATE TEMP TABLE {self._stage} AS SELECT {columns} FROM {self._table} WITH NO DATA"
        )

    def has_repeats(self) -> str:
        return f"SELECT count(*) > count(DISTINCT ({self._keys})) FROM {self._stage}"

    def merge(self, *, has_repeats: bool, skips_unchanged: bool) -> str:
        """The fastest, but it fails if another transaction inserts one of the keys meanwhile."""
        rows = f"({self._winners()})" if has_repeats else self._stage
        action = f"UPDATE {self._changes('fresh')}" if self._settable else "DO NOTHING"
        wanted = self._is_allowed("fresh")
        if skips_unchanged:  # by their bytes, so that 1.0 is not 1.00, and json can be compared
            old, new = (
                f"CAST(ROW({v}) AS record)" for v in (self._stored_values, self._fresh_values)
            )
            wanted += f" AND {old} *<> {new}"
        return (
            f"MERGE INTO {self._own_rows} stored USING {rows} fresh ON {self._same} "
            f"WHEN MATCHED AND {wanted} THEN {action} "
            f"WHEN NOT MATCHED THEN INSERT ({self._names}) OVERRIDING SYSTEM VALUE "
            f"VALUES ({self._fresh_values})"
        )

    def update_and_insert(self) -> str:
        """ON CONFLICT alone checks each row as a new one, which needs each NOT NULL column."""
        updated, action = "", "NOTHING"
        if self._settable:
            updated = (
                f", updated AS (UPDATE {self._own_rows} stored {self._changes('fresh')} FROM fresh "
                f"WHERE {self._same} AND {self._is_allowed('fresh')})"
            )
            action = f"UPDATE {self._changes('excluded')} WHERE {self._is_allowed('excluded')}"
        return (
            f"WITH fresh AS ({self._winners()}){updated} "
            f"INSERT INTO {self._table} AS stored ({self._names}) OVERRIDING SYSTEM VALUE "
            f"SELECT {self._names} FROM fresh "
            f"WHERE NOT EXISTS (SELECT FROM {self._own_rows} stored WHERE {self._same}) "
            f"ORDER BY {NUMBER} ON CONFLICT ({self._keys}) DO {action}"
        )

    def _winners(self) -> str:
        """One statement may not touch a row twice, so only one row for each key goes on."""
        newest = f"{self._newer} DESC NULLS LAST, " if self._newer else ""
        order = f"{self._keys}, {newest}{NUMBER} DESC"
        return f"SELECT DISTINCT ON ({self._keys}) * FROM {self._stage} ORDER BY {order}"

    def _changes(self, rows: str) -> str:
        return "SET " + ", ".join(f"{name} = {rows}.{name}" for name in self._settable)

    def _is_allowed(self, rows: str) -> str:
        newer = self._newer
        return f"(stored.{newer} IS NULL OR {rows}.{newer} >= stored.{newer})" if newer else "true"
