"""`col`: expressions over the columns of a batch."""

from etlrelay.tables._expr.tree import col

__all__ = ["col"]
