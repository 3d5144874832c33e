"""The files that a snapshot adds to a table."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from pyiceberg.io import FileIO
from pyiceberg.table.snapshots import Snapshot

from etlrelay.ext import sync


def files_added_by(snapshot: Snapshot, io: FileIO) -> Iterator[str]:
    """Data files, manifests and the manifest list."""
    for manifest in snapshot.manifests(io):
        if manifest.added_snapshot_id == snapshot.snapshot_id:
            entries = manifest.fetch_manifest_entry(io)
            yield from (e.data_file.file_path for e in entries if e.status.name == "ADDED")
            yield manifest.manifest_path
    yield snapshot.manifest_list


def sync_local(locations: Iterable[str]) -> None:
    """Put the local files among `locations` on the disk, which pyiceberg leaves to chance."""
    local = (location.removeprefix("file://") for location in locations)
    paths = [Path(location) for location in local if "://" not in location]
    sync(*paths, *{folder for path in paths for folder in path.parents[:2]})
