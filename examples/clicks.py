"""An endless stream of clicks, to counts for each minute and to sessions, exactly once.

Usage: python examples/clicks.py [DATABASE_URL] [--clicks N]     (needs the extra `sql`)

Pass a URL such as postgresql+psycopg://user@127.0.0.1/shop; with none it writes to SQLite.
Stop it with Ctrl-C, or with kill -9, and start it again.
"""

import argparse
import signal
import time
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path
from random import Random

from etlrelay import (
    Checkpoint,
    Rejects,
    SqlSink,
    Summary,
    Tee,
    ToBatches,
    Window,
    col,
    row_count,
)
from etlrelay.ext import ResumableSource

OUTPUT = Path("output/clicks")
SECOND, MINUTE = timedelta(seconds=1), timedelta(minutes=1)
OPENING = datetime(2024, 5, 1, tzinfo=UTC)


class Clicks(ResumableSource):
    """Stands in for a queue. Clicks come a little out of order, and one in 100 an hour late."""

    def __init__(self, stop=None):
        self.stop = stop

    def read_from(self, position):
        for number in count(position or 0):
            if self.stop is not None and number >= self.stop:
                return
            chance = Random(number)
            delay = chance.uniform(0, 8) + 3600 * (number % 100 == 99)
            click = {
                "click": number,
                "at": OPENING + (number - delay) * SECOND,
                "user": f"user {chance.randrange(100)}",
                "page": chance.choice(["home", "search", "cart"]),
            }
            yield click, number + 1
            time.sleep(0.001 if self.stop is None else 0)


def job(clicks, url):
    def window(table, **length):
        late = (lambda record: record["item"]) | SqlSink(url, f"late_for_{table}")
        return Window("at", wait=10 * SECOND, rejects=Rejects(late), name=table, **length)

    minutes = window("minutes", size=MINUTE).group_by("page", clicks=row_count())
    sessions = window("sessions", gap=2 * MINUTE).group_by(
        "user", clicks=row_count(), first_page=col("page").first()
    )
    return (
        clicks
        | ToBatches(1000)
        | Tee(minutes | SqlSink(url, "minutes"))
        | sessions
        | SqlSink(url, "sessions")
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", nargs="?", default=f"sqlite:///{OUTPUT}/clicks.db")
    parser.add_argument("--clicks", type=int, help="end the stream there, and close all windows")
    options = parser.parse_args()
    OUTPUT.mkdir(parents=True, exist_ok=True)
    checkpoint = Checkpoint(OUTPUT / "state", seconds=1, final=options.clicks is not None)
    signal.signal(signal.SIGINT, lambda *_: checkpoint.stop())
    job(Clicks(options.clicks), options.url).run(checkpoint=checkpoint, summary=(done := Summary()))
    print(done)
