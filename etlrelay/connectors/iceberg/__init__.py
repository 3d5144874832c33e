"""Apache Iceberg tables, through pyiceberg."""

from etlrelay.core.errors import needs_extra

with needs_extra("iceberg"):
    import pyiceberg  # noqa: F401
