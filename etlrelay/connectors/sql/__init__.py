"""SQL databases, through SQLAlchemy."""

from etlrelay.ext import needs_extra

with needs_extra("sql"):
    import sqlalchemy  # noqa: F401
