"""Delta Lake tables."""

from etlrelay.ext import needs_extra

with needs_extra("delta"):
    import deltalake  # noqa: F401
