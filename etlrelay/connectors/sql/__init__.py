"""SQL databases, through SQLAlchemy."""

from etlrelay.core.errors import needs_extra

with needs_extra("sql"):
    import sqlalchemy  # noqa: F401
