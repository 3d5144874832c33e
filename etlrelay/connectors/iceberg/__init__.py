"""Apache Iceberg tables, through pyiceberg."""

from etlrelay.ext import needs_extra

with needs_extra("iceberg"):
    import pyiceberg  # noqa: F401
