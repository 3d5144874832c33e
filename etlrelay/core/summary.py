"""`Summary`: what a run read, wrote and rejected."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import partial
from typing import Any

from etlrelay.core.describe import masked
from etlrelay.core.errors import warnings_of_run
from etlrelay.core.kinds import rows_in
from etlrelay.core.plan import Node

_counting = threading.Lock()


class Summary:
    """The counts of the latest run that was given it as `summary=`, in rows, or else in items.

    `read` came from the source, and `written` reached the main sink. `sinks` has what reached each
    sink, and `rules` what each rule or step rejected. `warnings` has each `DataWarning`'s text.
    `retries` counts the calls that were made again, and `held` the rows in windows that are still
    open. `error` is what ended a failed run.

    >>> from etlrelay import Collect, Take, source
    >>> (source("a b c".split()) | Take(2) | Collect()).run(summary=(summary := Summary()))
    >>> summary.read, summary.written, summary.rejected, summary.sinks
    (2, 2, 0, {'Collect()': 2})
    """

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self.read = self.written = self.rejected = self.retries = self.held = 0
        self.seconds = 0.0
        self.sinks: dict[str, int] = {}
        self.rules: dict[str, int] = {}
        self.warnings: list[str] = []
        self.error: BaseException | None = None
        self._names: dict[int, tuple[object, str]] = {}
        self._namesakes = Counter[str]()

    def to_dict(self) -> dict[str, Any]:
        """Its fields as JSON values. `error` is the exception's type and message."""
        fields = {name: copy(value) for name, value in vars(self).items() if name[0] != "_"}
        error = self.error
        return fields | {
            "error": None if error is None else masked(f"{type(error).__name__}: {error}")
        }

    @contextmanager
    def _filling(self) -> Iterator[None]:
        self._reset()
        started, outer = time.perf_counter(), warnings_of_run.set(self.warnings)
        try:
            yield
        except BaseException as error:
            self.error = error
            raise
        finally:
            warnings_of_run.reset(outer)
            self.seconds = time.perf_counter() - started

    def _source_counter(self) -> Callable[[Any], Any]:
        return partial(_counted, self._count_read, rows_in)

    def _sink_counter(
        self, sink: Node, rows_in: Callable[[Any], int], *, is_main: bool
    ) -> Callable[[Any], Any]:
        with _counting:
            if id(sink.part) not in self._names:
                self._namesakes[label := sink.label] += 1
                name = (
                    label if self._namesakes[label] == 1 else f"{label} #{self._namesakes[label]}"
                )
                self._names[id(sink.part)], self.sinks[name] = (sink.part, name), 0
        count = partial(self._count_written, self._names[id(sink.part)][1], is_main)
        return partial(_counted, count, rows_in)

    def _count_retry(self, retries: int = 1) -> None:
        with _counting:
            self.retries += retries

    def _count_held(self, more: int) -> None:
        with _counting:
            self.held += more

    def _count_read(self, rows: int) -> None:
        self.read += rows

    def _count_written(self, name: str, is_main: bool, rows: int) -> None:
        with _counting:
            self.sinks[name] += rows
            self.written += rows * is_main

    def _count_rejected(self, item: Any, rules: Sequence[str]) -> None:
        rows = rows_in(item)
        with _counting:
            self.rejected += rows
            for rule in rules:
                self.rules[rule] = self.rules.get(rule, 0) + rows

    def _lines(self) -> list[tuple[str, str]]:
        counts = [
            ("read", self.read),
            ("written", self.written),
            *((f"  to {name}", count) for name, count in self.sinks.items()),
            ("rejected", self.rejected),
            *((f"  by {name}", count) for name, count in self.rules.items()),
            *([("held", self.held)] if self.held else []),
            *([("retries", self.retries)] if self.retries else []),
            *([("warnings", len(self.warnings))] if self.warnings else []),
        ]
        failure = [] if self.error is None else [("failed with", type(self.error).__name__)]
        lines = [(name, f"{count:,}") for name, count in counts]
        return [*lines, ("seconds", f"{self.seconds:.2f}"), *failure]

    def __repr__(self) -> str:
        lines = self._lines()
        left, right = (max(map(len, column)) for column in zip(*lines, strict=True))
        return "\n".join(f"{name:<{left}}  {figure:>{right}}" for name, figure in lines)

    def _repr_html_(self) -> str:
        from html import escape

        row = '<tr><th style="text-align:left;white-space:pre">{}</th><td>{}</td></tr>'
        body = "".join(row.format(*map(escape, line)) for line in self._lines())
        return f'<table class="tex2jax_ignore mathjax_ignore">{body}</table>'


def _counted(add: Callable[[int], None], rows_in: Callable[[Any], int], item: Any) -> Any:
    add(rows_in(item))
    return item
