"""Workbooks: read by calamine, and written by XlsxWriter."""

from etlrelay.core.errors import needs_extra

with needs_extra("excel"):
    import python_calamine  # noqa: F401
