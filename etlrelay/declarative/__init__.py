"""YAML pipelines of SQL on ClickHouse."""

from etlrelay.core.errors import needs_extra

with needs_extra("clickhouse"):
    import pydantic  # noqa: F401
    import yaml  # noqa: F401
