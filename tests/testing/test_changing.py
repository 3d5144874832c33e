"""A source changes between runs, some of which are killed, and the target follows its model."""

import os
from collections import Counter
from random import Random

import pytest

from etlrelay import FolderSink, SqlSink, step
from etlrelay.testing.doomed import Moment
from etlrelay.testing.processes import Program
from tests.testing.changing import ChangingFolder, ChangingTable, UpdatedTable
from tests.testing.generated import rows_of_folder, rows_of_table

pytestmark = pytest.mark.timeout(400)

ROUNDS = 16 if os.environ.get("ETLRELAY_TEST_LONG") else 8
SEED = os.environ.get("ETLRELAY_TEST_SEEDS", "0")
STEPS = ["begin", "prepare", "decide", "commit", "settle"]


@pytest.fixture
def random(request):
    return Random(f"{SEED} {request.node.name}")


def counted(rows):
    return Counter((row["id"], row["day"], row["state"]) for row in rows)


def follow(model, launchers, random, **upsert):
    """Gives the rejected records. Each run is the first of a process, as in a nightly job."""
    folder, source = launchers.new_folder(), model.source()
    url = f"sqlite:///{folder}/a.db"

    def build(folder):
        rejects = step(lambda record: {"text": str(record["item"])})
        return source(rejects | FolderSink(folder / "bad", mode="append")) | SqlSink(
            url, "copy", **upsert
        )

    program = Program(launchers, build, rows=2)
    segment, is_loaded, kills = 1, False, 0
    for turn in range(ROUNDS):
        first = random.choice(model.once_loaded if is_loaded else model.changes)
        for change in [first, *random.choices(model.changes, k=2)]:
            change()
            print(change.__name__)
        may_die = turn < ROUNDS - 1 and turn % 3 != 2
        die_at = Moment(random.choice(STEPS), segment + random.randrange(2), 1)
        life = program.run(folder, turn, die_at if may_die else None)
        assert life.error is None, life.error
        print(f"killed at {die_at}" if life.was_killed else "ran to the end")
        segment = max(moment.segment for moment in life.moments)
        is_loaded, kills = not life.was_killed, kills + life.was_killed
        stored = counted(rows_of_table(url, "copy"))
        if is_loaded:
            assert stored == counted(model.expected)
        elif not upsert:
            assert stored <= counted(model.expected)
    assert kills
    return rows_of_folder(folder / "bad", ".parquet")


def lag_for(url, lag):
    """MySQL cannot show which transactions are open, so it wants to be told."""
    return lag or (0 if "mysql" in str(url) else None)


@pytest.mark.parametrize("lag", [None, 2])
def test_a_table_that_gains_rows(url, lag, launchers, random):
    follow(ChangingTable(random, url, lag_for(url, lag)), launchers, random)


def test_a_table_whose_rows_change(url, launchers, random):
    model = UpdatedTable(random, url, lag_for(url, random.choice([None, 2])))
    follow(model, launchers, random, mode="upsert", key="id")


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_a_folder_whose_files_come_move_and_go(suffix, tmp_path, launchers, random):
    model = ChangingFolder(random, tmp_path, suffix)
    rejected = follow(model, launchers, random)
    assert sorted(row["text"] for row in rejected) == sorted(model.rejected)
