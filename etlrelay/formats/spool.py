"""Names that have moved."""

from etlrelay.formats.writing import row_groups
from etlrelay.tables.values.spool import Spool

__all__ = ["Spool", "row_groups"]
