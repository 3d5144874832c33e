"""`check_source`."""

from collections.abc import Generator, Iterable
from functools import partial
from itertools import islice
from typing import Any

from more_itertools import consume

from etlrelay.core.functions import as_source
from etlrelay.core.operator import BaseSource
from etlrelay.core.protocols import Source
from etlrelay.runtime.copies import clone
from etlrelay.testing.compare import Items, rows_in, same
from etlrelay.testing.deadline import PATIENCE, deadline, progress
from etlrelay.testing.hints import honours_wanted
from etlrelay.testing.probes import (
    UpstreamError,
    label_of,
    raised_by,
    require_outputs_kept,
    require_tidy,
    unwrapped,
)
from etlrelay.testing.resuming import resumable_part, resumes
from etlrelay.testing.traces import leaves_no_trace, settings_now
from etlrelay.testing.verdict import SOURCE_LAWS, Broken, require_each, waived


def check_source(
    source: Source[Any], *, skip: Iterable[str] = (), timeout: float | None = PATIENCE
) -> None:
    """Read `source` several times, and raise `AssertionError` if it breaks a law.

    The laws are `cleans_up`, `reads_twice`, `output_unchanged`, `propagates_errors`,
    `resumes`, `honours_wanted` and `leaves_no_trace`. A read must end within `timeout` seconds.

    The source must be finite and not empty. `resumes` tries every position if there are up to 200,
    and otherwise both ends, the usual ends of pages, and others for three seconds. It passes over a
    source that is not set up to resume.

    >>> import etlrelay
    >>> check_source(etlrelay.source([1, 2]))
    """
    __tracebackhide__ = True
    lifted = as_source(source)
    left_out = waived(lifted, (*SOURCE_LAWS, "keeps_order"), skip)
    label, in_order = label_of(lifted), "keeps_order" not in left_out
    resumable, settings = resumable_part(lifted), settings_now()
    unread = clone(resumable)
    with deadline(label, timeout):
        if not (first := list(map(clone, lifted))):
            raise AssertionError(f"{label} gave no items, so no law was tested. Give it some.")
        runs = {
            "after a read": partial(_take, lifted, len(first) + 1),
            "when stopped early": partial(_take, lifted, 1),
        }
        laws = {
            "cleans_up": partial(_cleans_up, lifted, len(first)),
            "reads_twice": partial(_reads_twice, lifted, first, in_order),
            "output_unchanged": partial(require_outputs_kept, lifted),
            "propagates_errors": partial(_propagates_errors, lifted),
            "resumes": partial(resumes, resumable, unread),
            "honours_wanted": partial(honours_wanted, lifted, first, in_order),
            "leaves_no_trace": partial(leaves_no_trace, settings, runs.items()),
        }
        require_each(label, laws, left_out)


def _take(source: BaseSource[Any], count: int) -> None:
    progress()
    with source.open() as items:
        consume(items, count)


def _cleans_up(source: BaseSource[Any], length: int) -> None:
    if raised_by(partial(_take, source, length + 1)):  # for `reads_twice` to judge
        return
    for count in sorted({1, (length + 1) // 2, length}):
        require_tidy(partial(_take, source, count), "when stopped early")


def _reads_twice(source: BaseSource[Any], first: Items, in_order: bool) -> None:
    for what in ("two reads differ", "a read that stopped early changed the next"):
        cause = "it opens its file or iterator, or keeps its place, outside read()."
        try:
            second = list(map(clone, source))
            _take(source, 1)
        except Exception as error:
            raise Broken(f"a second read raised {error!r}", cause) from error
        if not same(rows_in(first), rows_in(second), in_order=in_order):
            differing = {"First read": first, "Second read": second}
            raise Broken(what, cause, differing=differing, in_order=in_order)


def _propagates_errors(source: BaseSource[Any]) -> None:
    """A run never throws a step's error into a source, so this does, to see how it is handled."""
    items, error = iter(unwrapped(source).read()), UpstreamError("planted")
    if isinstance(items, Generator) and list(islice(items, 1)):
        caught = raised_by(partial(items.throw, error))
        items.close()
        if caught is not error and getattr(caught, "__cause__", None) is not error:
            raise Broken(
                f"{error!r} arose in mid-read, and the caller did not get it",
                "an `except` around its loop ends the stream, as if the data were complete.",
            )
