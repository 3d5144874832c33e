"""Folders in which a log says which of the files hold the table's rows."""

from dataclasses import dataclass
from posixpath import basename, dirname, join

from etlrelay.storage.folders import Folder


@dataclass(frozen=True)
class TableFormat:
    name: str
    log: str  # the folder, in the table's own
    suffixes: tuple[str, ...]  # of which the log holds at least one
    how_to_read: str


_FORMATS = (
    TableFormat(
        "a Delta table",
        "_delta_log",
        (".json", ".parquet"),
        "Read it with DeltaSource(path), and write it with DeltaSink(path).",
    ),
    TableFormat(
        "an Iceberg table",
        "metadata",
        (".metadata.json", ".metadata.json.gz"),
        "Read it through its catalog, with IcebergSource(catalog, 'namespace.table').",
    ),
    TableFormat("a Hudi table", ".hoodie", ("hoodie.properties",), "Read it with a Hudi library."),
)


def table_at(folder: Folder, inner: str = "") -> TableFormat | None:
    """The format of the table whose folder is `inner`, if it is a table's."""
    for each in _FORMATS:
        if any(name.endswith(each.suffixes) for name, _ in folder.entries(join(inner, each.log))):
            return each
    return None


def table_among(paths: list[str]) -> TableFormat | None:
    """The format of a table whose log is among `paths`."""
    for each in _FORMATS:
        if any(basename(dirname(p)) == each.log and p.endswith(each.suffixes) for p in paths):
            return each
    return None
