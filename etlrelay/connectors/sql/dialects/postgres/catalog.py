"""Queries of PostgreSQL's catalog. In each, `:table` is a quoted name."""

from etlrelay.connectors.sql.query import ESCAPED_STRING, QUOTED_NAME, STRING, Syntax
from etlrelay.connectors.sql.tables import UNTYPED

_QUOTES = (
    rf"(?<![\w$])[eE](?:{ESCAPED_STRING})+",
    r"(?<![\w$])(?P<tag>\$(?:(?!\d)\w+)?\$).*?(?P=tag)",
)
SYNTAX = Syntax(*_QUOTES, STRING, QUOTED_NAME, nesting=True)

# Each column's type, and below it the types that it is a domain over or an array of.
COLUMNS = """
WITH RECURSIVE chain (number, name, type, modifier, depth) AS (
    SELECT attnum, attname, atttypid, atttypmod, 0 FROM pg_attribute
    WHERE attrelid = to_regclass(:table) AND attnum > 0 AND NOT attisdropped
  UNION ALL
    SELECT number, name, CASE typtype WHEN 'd' THEN typbasetype ELSE typelem END,
           CASE typtype WHEN 'd' THEN typtypmod ELSE modifier END, depth + 1
    FROM chain JOIN pg_type t ON t.oid = type
    WHERE typtype = 'd' OR typcategory = 'A' AND typelem <> 0
)
SELECT name, CASE typtype WHEN 'e' THEN 'anyenum' ELSE typname END,  -- it may be called interval
       modifier, format_type(type, modifier), format_type(type, -1), typtype = 'c'
FROM chain JOIN pg_type t ON t.oid = type WHERE typtype <> 'd' ORDER BY number, depth DESC
"""

# Whether each column may have a default, as a view's or a domain's may, and its comment.
NOTES = """
SELECT attname, atthasdef OR attidentity <> '' OR typdefault IS NOT NULL OR relkind = 'v',
       col_description(attrelid, attnum)
FROM pg_attribute JOIN pg_type t ON t.oid = atttypid JOIN pg_class c ON c.oid = attrelid
WHERE attrelid = to_regclass(:table) AND attnum > 0 ORDER BY attnum
"""

SESSION = """
SELECT current_database(), CAST(current_schemas(false) AS text[]),
       has_function_privilege('pg_control_system()', 'EXECUTE')
"""
SERVER = "SELECT system_identifier, current_setting('port') FROM pg_control_system()"
SERVER_BY_ADDRESS = "SELECT inet_server_addr(), current_setting('port')"

# The server lists no setting of an application's own, so they are found where they are used:
# in users' functions, in policies, and in defaults that call current_setting, by its oids.
SETTINGS = r"""
WITH code (text) AS (
    SELECT prosrc FROM pg_proc WHERE oid >= 16384
    UNION ALL SELECT concat(pg_get_expr(polqual, polrelid), pg_get_expr(polwithcheck, polrelid))
      FROM pg_policy
    UNION ALL SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
      WHERE CAST(adbin AS text) ~ 'funcid (2077|3294) '
), names (name) AS (
    SELECT (regexp_matches(text, $$current_setting\s*\(\s*'([\w.]+)$$, 'gi'))[1] FROM code
    UNION SELECT name FROM pg_settings
      WHERE source IN ('client', 'session') AND name NOT IN ('application_name', 'search_path')
    UNION SELECT 'transaction_isolation'
)
SELECT name, current_setting(name, true) FROM names WHERE current_setting(name, true) <> ''
UNION ALL SELECT 'user', current_user
"""

SCHEMA = """
SELECT coalesce(
    (SELECT nspname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
     WHERE pg_class.oid = to_regclass(:table)),
    current_schema())
"""

PARENTS = """
SELECT nspname, relname FROM pg_constraint
JOIN pg_class c ON c.oid = confrelid JOIN pg_namespace n ON n.oid = relnamespace
WHERE contype = 'f' AND conrelid = to_regclass(:table)
"""

# A row if other tables inherit from it. True if a rule or a trigger may send new rows to them.
ROUTES_TO_HEIRS = """
SELECT relhasrules OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgtype & 7 = 7)
FROM pg_class c WHERE oid = to_regclass(:table) AND relkind = 'r'
AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid)
"""

KIND = "SELECT CAST(relkind AS text) FROM pg_class WHERE oid = to_regclass(:table)"

# Whatever the transaction's snapshot. Opening pg_class makes the server refresh its names.
EXISTS_NOW = "SELECT to_regclass(:table) IS NOT NULL FROM pg_class LIMIT 1"

# COPY and MERGE cannot be used with views, rules or row security.
IS_PLAIN = """
SELECT relkind IN ('r', 'p') AND NOT relhasrules AND NOT row_security_active(oid)
FROM pg_class WHERE oid = to_regclass(:table)
"""

# No trigger would notice if a row that stays the same were not written, and the snapshot is fresh.
MAY_SKIP_ROWS = """
SELECT NOT relhassubclass AND current_setting('transaction_isolation') = 'read committed'
  AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal)
FROM pg_class c WHERE oid = to_regclass(:table)
"""

WAIT_FOR_TURN = """
SELECT pg_advisory_xact_lock(hashtext(coalesce(:schema, current_schema(), '')), hashtext(:name))
"""

HIDES_ROWS = "SELECT row_security_active(to_regclass(:table))"

IS_BARE = f"""
SELECT relkind = 'r' AND relpersistence = 'p' AND relreplident = 'd' AND reltablespace = 0
  AND NOT (relrowsecurity OR relispartition) AND reloptions IS NULL
  AND pg_get_userbyid(relowner) = current_user
  AND (relacl IS NULL OR relacl = acldefault('r', relowner))
  AND NOT EXISTS (SELECT FROM pg_description WHERE objoid = c.oid AND description <> '{UNTYPED}')
  AND NOT EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid)
  AND NOT EXISTS (
    SELECT FROM pg_attribute JOIN pg_type t ON t.oid = atttypid
    LEFT JOIN pg_constraint k ON conrelid = c.oid AND contype = 'p' AND attnum = ANY (conkey)
    WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped AND (
      attacl IS NOT NULL OR attidentity <> '' OR attcollation <> typcollation
      OR typtype IN ('d', 'e') OR (k.oid IS NULL AND attnotnull)
      OR (k.oid IS NOT NULL AND NOT attname = ANY (CAST(:keys AS name[])))))
  AND NOT EXISTS (
    SELECT FROM pg_depend
    WHERE refclassid = CAST('pg_class' AS regclass) AND refobjid = c.oid AND deptype <> 'i'
    AND objid NOT IN (
      SELECT oid FROM pg_constraint WHERE conrelid = c.oid AND contype IN ('p', 'n')))
FROM pg_class c WHERE oid = to_regclass(:table)
"""

CHILDREN = """
WITH own AS (
    SELECT to_regclass(:table) AS relid
    UNION SELECT relid FROM pg_partition_tree(to_regclass(:table))
)
SELECT nspname, relname, attname FROM pg_constraint
JOIN pg_class c ON c.oid = conrelid JOIN pg_namespace n ON n.oid = relnamespace
JOIN pg_attribute ON attrelid = conrelid AND attnum = conkey[1]
WHERE contype = 'f' AND confdeltype IN ('c', 'n', 'd')
AND confrelid IN (SELECT relid FROM own) AND conrelid NOT IN (SELECT relid FROM own)
"""

# The sequences that fill serial and identity columns, or that a default draws on.
SEQUENCES = """
SELECT attname, CAST(CAST(seqrelid AS regclass) AS text), seqincrement > 0, seqmin, seqmax,
       has_sequence_privilege(seqrelid, 'UPDATE') AND has_sequence_privilege(seqrelid, 'SELECT')
FROM pg_attribute a, LATERAL (
    SELECT objid AS id FROM pg_depend
    WHERE refclassid = CAST('pg_class' AS regclass) AND refobjid = attrelid
    AND refobjsubid = attnum AND deptype = 'i'
  UNION
    SELECT refobjid FROM pg_attrdef d
    JOIN pg_depend ON classid = CAST('pg_attrdef' AS regclass) AND objid = d.oid
    WHERE adrelid = attrelid AND adnum = attnum
) used JOIN pg_sequence ON seqrelid = used.id
WHERE attrelid = to_regclass(:table) AND (atthasdef OR attidentity <> '')
AND atttypid IN (20, 21, 23)
"""

FIXED_COLUMNS = """
SELECT attname FROM pg_attribute WHERE attrelid = to_regclass(:table) AND attidentity = 'a'
"""
