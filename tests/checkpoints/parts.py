"""Sinks for the tests of checkpoints."""

from etlrelay.ext import Transaction, TransactionalSink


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
