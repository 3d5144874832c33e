"""Queries of information_schema, about the table `:name` in the database `:schema`."""

from etlrelay.connectors.sql.query import ESCAPED_STRING, QUOTED_NAME, STRING, Syntax

_COMMENT = r"(?:#|--(?=\s|$))[^\n]*"
SYNTAX = Syntax(ESCAPED_STRING, r'"(?:[^"\\]|\\.)*"', "`[^`]*`", comment=_COMMENT)
SYNTAX_WITHOUT_ESCAPES = Syntax(STRING, QUOTED_NAME, "`[^`]*`", comment=_COMMENT)

_OURS = "table_schema = :schema AND table_name = :name"

COLUMNS = f"""
SELECT column_name, data_type, column_type, character_maximum_length, character_octet_length,
       numeric_precision, numeric_scale, datetime_precision, column_comment, is_nullable = 'YES',
       coalesce(column_default, 'NULL') <> 'NULL' OR extra <> ''
FROM information_schema.columns WHERE {_OURS} ORDER BY ordinal_position
"""

IS_IN_UTC = (
    "SELECT IF(@@time_zone = 'SYSTEM', @@system_time_zone, @@time_zone) IN ('UTC', '+00:00')"
)

SESSION = """
SELECT CONCAT_WS(' ', @@hostname, @@port, @@datadir), DATABASE(), CURRENT_USER(),
       @@time_zone, @@sql_mode, @@foreign_key_checks, @@unique_checks, @@sql_log_bin
"""
VARIABLES = "SELECT variable_name, variable_value FROM information_schema.user_variables"

PARENTS = """
SELECT unique_constraint_schema, referenced_table_name
FROM information_schema.referential_constraints
WHERE constraint_schema = :schema AND table_name = :name
"""

ENGINE = f"""
SELECT t.engine, e.transactions FROM information_schema.tables t
LEFT JOIN information_schema.engines e ON e.engine = t.engine WHERE {_OURS}
"""

UNIQUE_KEYS = f"""
SELECT index_name, column_name FROM information_schema.statistics
WHERE {_OURS} AND non_unique = 0 ORDER BY seq_in_index
"""

CHILDREN = """
SELECT k.table_schema, k.table_name, k.column_name, r.delete_rule
FROM information_schema.referential_constraints r JOIN information_schema.key_column_usage k
ON k.constraint_schema = r.constraint_schema AND k.constraint_name = r.constraint_name
AND k.table_name = r.table_name
WHERE r.unique_constraint_schema = :schema AND r.referenced_table_name = :name
AND NOT (k.table_schema = :schema AND k.table_name = :name) AND @@foreign_key_checks
"""

# A row for each thing that a new table would lack. Grants go by name, and so survive.
EXTRAS = f"""
SELECT 1 FROM information_schema.tables WHERE {_OURS}
  AND (table_type <> 'BASE TABLE' OR table_comment <> '' OR create_options <> '')
UNION ALL SELECT 1 FROM information_schema.columns WHERE {_OURS} AND (
  (is_nullable = 'NO' AND column_key <> 'PRI') OR column_default <> 'NULL' OR extra <> ''
  OR data_type IN ('enum', 'set') OR (column_comment <> '' AND column_comment NOT LIKE 'etlrelay%'))
UNION ALL SELECT 1 FROM information_schema.statistics WHERE {_OURS} AND index_name <> 'PRIMARY'
UNION ALL SELECT 1 FROM information_schema.triggers
  WHERE event_object_schema = :schema AND event_object_table = :name
UNION ALL SELECT 1 FROM information_schema.referential_constraints
  WHERE (constraint_schema = :schema AND table_name = :name)
  OR (unique_constraint_schema = :schema AND referenced_table_name = :name)
"""
