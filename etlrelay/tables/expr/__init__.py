"""Expressions over the columns of a batch."""

from etlrelay.tables.expr.tree import col, row_count, when

__all__ = ["col", "row_count", "when"]
