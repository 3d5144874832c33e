"""Sources and sinks for the tests of checkpoints."""

from etlrelay.ext import RecoverableSink, ResumableSource, Transaction, TransactionalSink
from tests.helpers import Boom


class Kept(TransactionalSink):
    """Adds to `items` at each commit."""

    def __init__(self):
        self.items = []

    def begin(self, run):
        return _Keeping(self.items)


class _Keeping(Transaction):
    def __init__(self, kept):
        self.kept = kept

    def write(self, items):
        self.items = list(items)

    def commit(self):
        self.kept.extend(self.items)


class Pages(ResumableSource):
    def __init__(self, total, name="pages"):
        self.total, self.name, self.starts = total, name, []

    def origin(self):
        return self.name

    def read_from(self, position):
        self.starts.append(position and dict(position))
        place = position or {"next": 0}
        while place["next"] < self.total:
            place["next"] += 1
            yield place["next"] - 1, place


class Staged(RecoverableSink):
    def __init__(self, log, fails=False):
        self.log, self.fails = log, fails

    def begin(self, run):
        owner = self

        class Each(Transaction):
            def write(self, items):
                self.handle = [run.segment, list(items)]

            def prepare(self):
                return self.handle

            def commit(self):
                if owner.fails:
                    raise Boom
                owner.recover(self.handle)

            def abort(self):
                owner.log["aborted"] = True

        return Each()

    def recover(self, handle):
        self.log.setdefault(*handle)
