"""Steps, sources and sinks as users write them, with faults and without."""

import json
import os
import sqlite3
from contextlib import closing
from itertools import count

from etlrelay.ext import RecoverableSink, ResumableSource, Transaction


class Posting(Transaction):
    def __init__(self, outbox, name):
        self.outbox, self.name = outbox, name

    def write(self, items):
        self.name = self.outbox.prepared(self.name, items)

    def prepare(self):
        return self.name

    def commit(self):
        self.outbox.publish(self.name)


class Outbox(RecoverableSink):
    """A correct sink. Each subclass changes one thing."""

    def __init__(self, folder, box="out"):
        self.folder, self.box = folder, box

    def begin(self, run):
        return Posting(self, f"{self.box}-{run.segment}")

    def prepared(self, name, items):
        (self.folder / f"{name}.draft").write_text(json.dumps(list(items)))
        return name

    def publish(self, name):
        if (draft := self.folder / f"{name}.draft").exists():
            draft.rename(draft.with_suffix(".json"))

    def recover(self, handle):
        self.publish(handle)


def posted(folder, box="out"):
    return [item for path in folder.glob(f"{box}-*.json") for item in json.loads(path.read_text())]


class Numbering:
    def __init__(self):
        self.seen = 0

    def process(self, item):
        self.seen += 1
        return {"item": item, "number": self.seen}


class ByTime(ResumableSource):
    def __init__(self, times):
        self.events = [[time, index] for index, time in enumerate(times)]

    def position_of(self, event):
        return event[:1]

    def read_from(self, position):
        for event in self.events:
            if position is None or self.position_of(event) > position:
                yield event, self.position_of(event)


class ByTimeAndIndex(ByTime):
    def position_of(self, event):
        return event


HELD = {}


class Remembering(Outbox):
    def prepared(self, name, items):
        HELD[name] = list(items)
        return name

    def publish(self, name):
        if name in HELD:
            super().publish(super().prepared(name, HELD[name]))


class Hashing(Outbox):
    """A string's hash differs from process to process, but not from fork to fork."""

    def prepared(self, name, items):
        super().prepared(f"out-{hash(name)}", items)
        return name

    def publish(self, name):
        super().publish(f"out-{hash(name)}")


class Repeating(Outbox):
    def publish(self, name):
        copies = len(list(self.folder.glob(f"{name}*.json")))
        os.link(self.folder / f"{name}.draft", self.folder / f"{name}-{copies}.json")


class RepeatingItself(Repeating):
    def publish(self, name):
        Outbox.publish(self, name)

    def recover(self, handle):
        if (self.folder / f"{handle}.draft").exists():
            Repeating.publish(self, handle)


class CopyingThenRemoving(Repeating):
    def publish(self, name):
        if (draft := self.folder / f"{name}.draft").exists():
            super().publish(name)
            draft.unlink()


class Inserting(Outbox):
    def __init__(self, folder, *, at_once):
        super().__init__(folder)
        self.at_once = at_once

    def publish(self, name):
        items = json.loads((self.folder / f"{name}.draft").read_text())
        with closing(sqlite3.connect(self.folder / "a.db")) as db, db:
            db.executescript("CREATE TABLE IF NOT EXISTS t(v); CREATE TABLE IF NOT EXISTS done(v)")
            if not db.execute("SELECT 1 FROM done WHERE v = ?", [name]).fetchall():
                db.executemany("INSERT INTO t VALUES (?)", zip(items))
                if not self.at_once:
                    db.commit()
                db.execute("INSERT INTO done VALUES (?)", [name])


def inserted(folder):
    with closing(sqlite3.connect(folder / "a.db")) as db:
        return db.execute("SELECT v FROM t").fetchall()


class Appending(Outbox):
    def prepared(self, name, items):
        draft = self.folder / f"{name}.draft"
        left = json.loads(draft.read_text() or "[]") if draft.exists() else []
        return super().prepared(name, [*left, *items])


ARRIVALS = count()


class ByArrival(Outbox):
    """Takes the box that was first to be written for the one that was first in the pipeline."""

    def prepared(self, name, items):
        return ["ab"[next(ARRIVALS) % 2], super().prepared(name, items)]

    def publish(self, handle):
        super().publish(handle[1])

    def recover(self, handle):
        box, name = handle
        if (draft := self.folder / f"{name}.draft").exists():
            draft.rename(self.folder / f"{box}-{name}.json")
