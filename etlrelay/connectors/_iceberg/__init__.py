"""Apache Iceberg tables, through pyiceberg."""

from etlrelay.core._errors import needs_extra

with needs_extra("iceberg"):
    import pyiceberg  # noqa: F401
