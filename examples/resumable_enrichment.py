"""Call a paid API for each row, fail midway, and go on without paying for everything again."""

import shutil
from pathlib import Path

from etlrelay import Checkpoint, FileSource, FolderSink, Pipe, source

OUTPUT = Path("output/enrichment")
calls = []


def look_up(user_id):
    """Stands in for the API, which is down at the 66th call."""
    calls.append(user_id)
    if len(calls) == 66:
        raise ConnectionError("the service is down")
    return {"id": user_id, "plan": "pro" if user_id % 3 else "free"}


shutil.rmtree(OUTPUT, ignore_errors=True)
job = source(range(100)) | Pipe(look_up) | FolderSink(OUTPUT / "users", mode="append")
checkpoint = Checkpoint(OUTPUT / "state", rows=20)
try:
    job.run(checkpoint=checkpoint)
except ConnectionError as error:
    print(f"Failed, since {error}. Three segments of 20 are safe.")
job.run(checkpoint=checkpoint)
print(f"{len(FileSource(OUTPUT / 'users').to_batch())} users enriched in {len(calls)} calls")
