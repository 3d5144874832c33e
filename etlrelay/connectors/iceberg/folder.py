"""Iceberg tables with no catalog: the newest metadata file is the current one.

To create that file is to commit. `metadata/version-hint.text` then gets its number, for other
readers, and so may lag.
"""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow.fs import FileSelector
from pyiceberg.catalog import Catalog
from pyiceberg.catalog.noop import NoopCatalog
from pyiceberg.conversions import from_bytes
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC
from pyiceberg.table import CommitTableResponse, StaticTable, Table
from pyiceberg.table.metadata import new_table_metadata
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.table.update import update_table_metadata
from pyiceberg.utils.datetime import to_human_day, to_human_timestamp, to_human_timestamptz

from etlrelay.connectors.iceberg.snapshots import files_added_by, sync_local
from etlrelay.ext import sync

_READABLE_BOUNDS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(["int", "long", "float", "double", "boolean"], lambda bound: bound),
    "decimal": "{:f}".format,  # as text, since ClickHouse would read a JSON number as a float
    "date": to_human_day,
    "timestamp": to_human_timestamp,
    "timestamptz": to_human_timestamptz,
}
_is_metadata = re.compile(r"[^.].*\.metadata\.json(\.gz)?").fullmatch


def _s3_properties() -> dict[str, str]:
    env = os.environ.get
    found = {
        "s3.endpoint": env("AWS_ENDPOINT_URL_S3") or env("AWS_ENDPOINT_URL"),
        "s3.region": env("AWS_REGION") or env("AWS_DEFAULT_REGION"),
    }
    return {name: value for name, value in found.items() if value}


def _version_of(name: str) -> int:
    """Of `v3.metadata.json`, or of `00003-uuid.metadata.json`, as catalogs name it."""
    return int(number[1]) if (number := re.match(r"v?(\d+)", name)) else 0


def _move_to_new(draft: Path, path: str) -> None:
    try:
        os.link(draft, path)  # unlike a rename, it never replaces
    except OSError:  # or else this disk has no links
        if os.path.exists(path):
            raise FileExistsError(path) from None
        draft.rename(path)


class FolderTable(NoopCatalog):
    """The table at `location`. `may_commit` is asked at the last moment."""

    def __init__(self, location: str, may_commit: Callable[[], bool] = lambda: True) -> None:
        super().__init__("folder", **_s3_properties())
        location = location.removeprefix("file://").rstrip("/")
        self._is_local = "://" not in location
        self._location = os.path.abspath(location) if self._is_local else location
        self._hint = f"{self._location}/metadata/version-hint.text"
        self._io = PyArrowFileIO(self.properties)
        self._may_commit = may_commit

    def _current_name(self) -> str | None:
        scheme, host, folder = self._io.parse_location(f"{self._location}/metadata")
        listing = FileSelector(folder, allow_not_found=True)
        names = [
            info.base_name for info in self._io.fs_by_scheme(scheme, host).get_file_info(listing)
        ]
        found = [name for name in names if _is_metadata(name)]
        hint = ""
        if os.path.basename(self._hint) in names:
            with self._io.new_input(self._hint).open() as stream:
                hint = stream.read().decode(errors="replace").strip()
        version = max(map(_version_of, found), default=-1)
        hinted = [
            n for n in found if n in (f"v{hint}.metadata.json", f"{hint}.metadata.json", hint)
        ]
        if hint and not hinted and not (hint.isdecimal() and int(hint) <= version):
            raise ValueError(
                f"{self._hint} names {hint!r}, for which there is no metadata file. Restore that "
                "file, or delete the hint to go on from the newest that there is."
            )
        newest = sorted(name for name in found if _version_of(name) == version)
        newest = [name for name in newest if name in hinted] or newest
        if len(newest) > 1:
            raise ValueError(
                f"{newest[0]} and {newest[1]} are both the table's newest version. Write the name "
                f"of the one that was committed to {self._hint}."
            )
        if newest == [f"v{version}.metadata.json"] and newest != hinted:
            with suppress(OSError):  # a crash left it behind, and a reader may lack the right
                self._write(self._hint, str(version), overwrite=True)
        return newest[0] if newest else None

    def _current(self) -> Table | None:
        if (name := self._current_name()) is None:
            return None
        found = StaticTable.from_metadata(f"{self._location}/metadata/{name}", self.properties)
        return Table(("folder",), found.metadata, found.metadata_location, self._io, self)

    def add(self, files: Sequence[str]) -> None:
        """Commit `files`, Parquet files under `data/`, as one snapshot."""
        paths = [f"{self._location}/data/{file}" for file in files]
        schemas = list(map(self._checked_schema, paths))
        if paths:
            (self._current() or self._new(schemas[0])).add_files(paths)

    def _checked_schema(self, path: str) -> pa.Schema:
        with self._io.new_input(path).open() as stream:
            file = pq.ParquetFile(stream)
            for index, leaf in enumerate(file.schema):
                if leaf.converted_type not in ("UINT_32", "UINT_64"):
                    continue
                bits = int(leaf.converted_type[-2:]) - 1  # Iceberg would call these signed
                for group in map(file.metadata.row_group, range(file.num_row_groups)):
                    known = group.column(index).statistics
                    if known is None or (known.max or 0) >> bits:
                        raise ValueError(
                            f"{path}: column {leaf.path!r} is unsigned, and may be too large for "
                            "Iceberg's signed integers. Write it as Int64 or Decimal."
                        )
            return file.schema_arrow

    def _new(self, schema: pa.Schema) -> Table:
        metadata = new_table_metadata(
            Catalog._convert_schema_if_needed(schema),
            UNPARTITIONED_PARTITION_SPEC,
            UNSORTED_SORT_ORDER,
            self._location,
            {"format-version": "2"},
        )
        return Table(("folder",), metadata, "", self._io, self)

    def commit_table(self, table: Table, requirements: Any, updates: Any) -> CommitTableResponse:
        previous = table.metadata_location or None
        metadata = update_table_metadata(table.metadata, updates, metadata_location=previous)
        version = _version_of(os.path.basename(previous or "")) + 1
        if (snapshot := metadata.current_snapshot()) is not None:
            sync_local(files_added_by(snapshot, self._io))
        path = f"{self._location}/metadata/v{version}.metadata.json"
        try:
            self._write(path, metadata.model_dump_json(exclude_none=True), overwrite=False)
        except FileExistsError:
            raise RuntimeError(
                f"another writer has committed {path} meanwhile, so nothing was added. Run again."
            ) from None
        self._write(self._hint, str(version), overwrite=True)
        return CommitTableResponse(metadata=metadata, metadata_location=path)  # type: ignore[call-arg]

    def _write(self, path: str, text: str, *, overwrite: bool) -> None:
        if not self._may_commit():
            raise RuntimeError("the pipeline that asked for this commit has gone")
        if not self._is_local:
            with self._io.new_output(path).create(overwrite=overwrite) as stream:
                stream.write(text.encode())
            return
        draft = Path(path).with_name(f".{uuid4().hex}.tmp")
        try:
            draft.write_bytes(text.encode())
            sync(draft)
            (os.replace if overwrite else _move_to_new)(draft, path)
        finally:
            draft.unlink(missing_ok=True)
        sync(draft.parent)

    def bounds(self, column: str) -> dict[str, Any]:
        """The least and the greatest value of `column` in each data file."""
        if (table := self._current()) is None:
            return {"error": "table does not exist"}
        if column not in (names := table.schema().column_names):
            raise ValueError(f"there is no column {column!r}. The columns are: {', '.join(names)}")
        field: Any = table.schema().find_field(column)
        if (readable := _READABLE_BOUNDS.get(str(field.field_type).split("(")[0])) is None:
            raise ValueError(
                f"column {column!r} is {field.field_type}, whose bounds Iceberg may truncate. "
                "Use a number, date or timestamp column."
            )
        found = []
        for file in (task.file for task in table.scan().plan_files()):
            ends: list[Any] = [
                (side or {}).get(field.field_id) for side in (file.lower_bounds, file.upper_bounds)
            ]
            if None not in ends:
                lower, upper = (readable(from_bytes(field.field_type, end)) for end in ends)
                found.append({"lower": lower, "upper": upper, "file_path": file.file_path})
            elif (file.null_value_counts or {}).get(field.field_id, 0) != file.record_count:
                raise ValueError(f"{file.file_path} has values in {column!r}, but no statistics")
        return {"value": found}
