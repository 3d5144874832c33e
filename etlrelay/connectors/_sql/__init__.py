"""SQL databases, through SQLAlchemy."""

from etlrelay.core._errors import needs_extra

with needs_extra("sql"):
    import sqlalchemy  # noqa: F401
