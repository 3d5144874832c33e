"""examples/clicks.py stores the same tables however often it is killed."""

import os
import runpy
import signal
import threading
from collections import Counter
from datetime import timedelta
from pathlib import Path
from random import Random

import pytest
import sqlalchemy as sa

from etlrelay.testing.processes import Program
from tests.long import long_only
from tests.testing.generated import rows_of_table

EXAMPLE = str(Path(__file__).parents[2] / "examples/clicks.py")
TABLES = "minutes", "sessions", "late_for_minutes", "late_for_sessions"
CLICKS, KILLS = 3100, 30 if os.environ.get("ETLRELAY_TEST_LONG") else 6


def clicks_job(url, kill_at=None, delay=0):
    """It dies `delay` seconds after it has read the click `kill_at`, and reads at most 100 more."""
    example = runpy.run_path(EXAMPLE)

    class Doomed(example["Clicks"]):
        def read_from(self, position):
            is_armed = False
            for click, after in super().read_from(position):
                if kill_at is not None and after > kill_at:
                    if not is_armed:
                        threading.Timer(delay, os.kill, (os.getpid(), signal.SIGKILL)).start()
                    is_armed = True
                    if after > kill_at + 100:
                        threading.Event().wait()
                yield click, after

    return example["job"](Doomed(CLICKS), url)


@pytest.mark.timeout(400)
@long_only
def test_kills_change_nothing(launchers, postgres, tmp_path):
    def stored(url):
        return {t: Counter(tuple(row.values()) for row in rows_of_table(url, t)) for t in TABLES}

    def life(folder, *args):
        return Program(launchers, lambda _: clicks_job(postgres, *args), rows=45).run(folder, 0)

    # A run that finishes gives the expected tables, and shows which libraries to load in advance.
    assert Program(launchers, lambda _: clicks_job(postgres), CLICKS).run(tmp_path, 0).error is None
    expected = stored(postgres)
    drop_tables(postgres)

    folder, moments = launchers.new_folder(), Random(23)
    for kill_at in sorted(moments.sample(range(CLICKS - 101), KILLS)):
        assert "with the code -9" in life(folder, kill_at, moments.uniform(0, 0.25)).error
    assert life(folder).error is None
    assert stored(postgres) == expected

    clicks = [click for click, _ in runpy.run_path(EXAMPLE)["Clicks"](CLICKS).read_from(None)]
    on_time = [click for click in clicks if click["click"] % 100 != 99]
    minutes = Counter((c["at"].replace(second=0, microsecond=0), c["page"]) for c in on_time)
    assert set(expected["minutes"]) == {
        (start, start + timedelta(minutes=1), page, n) for (start, page), n in minutes.items()
    }
    assert sum(row[3] for row in expected["sessions"]) == len(on_time)
    assert len(expected["late_for_minutes"]) == len(expected["late_for_sessions"]) == CLICKS // 100


def drop_tables(url):
    engine = sa.create_engine(url)
    with engine.begin() as connection:
        connection.exec_driver_sql(f"DROP TABLE {', '.join(TABLES)}")
    engine.dispose()
