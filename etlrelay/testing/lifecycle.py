"""Laws about how a step's run goes: what it pulls, how it ends, and what it leaves."""

import time
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import cycle, islice, takewhile
from typing import Any

from more_itertools import consume

from etlrelay.core import clock
from etlrelay.core.functions import as_step, source
from etlrelay.core.kinds import has_method
from etlrelay.testing import traces
from etlrelay.testing.compare import Items
from etlrelay.testing.examples import Long
from etlrelay.testing.probes import Feed, UpstreamError, raised_by, require_tidy
from etlrelay.testing.subject import Subject
from etlrelay.testing.verdict import Broken

# A step that holds its output back until it has had this many items is taken to drain its input.
ENDLESS = 20_000
_SECONDS_OF_INPUT = 5
_READ_AHEAD = 32
_FEW = 8


def _take(step: object, items: Iterator[Any], count: int) -> None:
    with (source(items) | as_step(step)).open() as output:
        consume(output, count)


def starts_afresh(subject: Subject, items: Items) -> None:
    expected, step, examples = subject.output(items), subject.fresh(), subject.examples
    earlier_runs = {
        "an earlier run": lambda: subject.attempt(examples.accepted[-1], step),
        "an earlier run on the same input": lambda: None,  # the one that followed the last
        "a run that failed upstream": lambda: subject.run(Feed(items, UpstreamError()), step),
        "a run that stopped early": lambda: _take(step, Feed(items), 1),
    }
    if examples.refused:
        earlier_runs["a run that raised"] = lambda: subject.attempt(examples.refused[-1], step)
    cause = (
        "it keeps a buffer, a count or what it has seen on itself. Keep that in local variables "
        "of stream(), or of a RunProcessor's bind()."
    )
    for earlier, run in earlier_runs.items():
        raised_by(run)
        if isinstance(output := subject.attempt(items, step), Exception):
            raise Broken(f"after {earlier}, it raised {output!r}", cause) from output
        outputs = {"Output when new": expected, "Output afterwards": output}
        subject.require_same(items, f"{earlier} changed its output", cause, outputs)


def lazy(subject: Subject, items: Items) -> None:
    step, feed = subject.fresh(), Feed(items)
    raised_by(lambda: (step if has_method(step, "stream") else as_step(step)).stream(feed))
    cause = "it calls list(items), sorted(items) or the like, and does not yield as it goes."
    if feed.pulled:
        raise Broken("it pulled items before its output was asked for", cause)
    subject.output(items)
    if isinstance(items, Long):
        is_suspect = _yields(subject, items)[1] > _READ_AHEAD
        if is_suspect and subject.once("stalls", partial(_stalls, subject)):
            raise Broken("partway through a long stream, it stopped yielding until the end", cause)
    elif subject.once("drains", partial(_drains, subject)):
        raise Broken("it read all of a long stream before it yielded anything", cause)


def endless(subject: Subject, count: int = ENDLESS, *, few: bool = False) -> Iterator[Any]:
    """Of many values, since equal ones are a single run to a step that groups them."""
    deadline = time.monotonic() + _SECONDS_OF_INPUT
    items = islice(cycle(subject.examples.values.items[: _FEW if few else None]), count)
    virtual = clock.virtual()

    def is_in_time(_: object) -> bool:
        now = time.monotonic()
        if virtual is not None:  # or a step that yields on a timer never would
            virtual.advance(max(0, now - virtual.monotonic()))
        return now < deadline

    return takewhile(is_in_time, items)


def _yields(subject: Subject, items: Iterable[Any], most: int | None = None) -> tuple[int, int]:
    """How many of its first `most` results came before the end of `items`, and how many after."""
    feed = Feed(items)
    try:
        with (source(feed) | as_step(subject.fresh())).open() as output:
            were_late = [feed.drained for _ in islice(output, most)]
    except Exception:
        return 0, 0
    return were_late.count(False), were_late.count(True)


def _drains(subject: Subject) -> bool:
    inputs = (endless(subject, count) for count in (_READ_AHEAD, ENDLESS))
    return all(_yields(subject, items, 1) == (0, 1) for items in inputs)


def _stalls(subject: Subject) -> bool:
    early, late = _yields(subject, endless(subject))
    return early > 0 and late > max(4 * early, ENDLESS // 8)


def propagates_errors(subject: Subject, items: Items) -> None:
    subject.output(items)
    for given in (items, []):
        feed = Feed(given, error := UpstreamError("planted"))
        caught = raised_by(partial(subject.run, feed))
        if caught is error or not feed.drained:
            continue
        if caught is None and subject.once("stops", partial(_stops_reading, subject)):
            continue  # it had all that it wanted, and had only read ahead
        raise Broken(
            f"upstream raised {error!r}, and the caller got {caught or 'no error'!r}",
            "a `try` surrounds the loop over the items, and not just the work on one item.",
            {"Input": given},
        )


def _stops_reading(subject: Subject) -> bool:
    feed = Feed(endless(subject, ENDLESS // 4))
    return raised_by(partial(subject.run, feed)) is not None or not feed.drained


def cleans_up(subject: Subject, items: Items) -> None:
    longer = items if isinstance(items, Long) else [*items, *items, items[0], items[0]]
    results = len(subject.output(longer))

    def stop_after(count: int) -> None:
        _take(subject.fresh(), Feed(longer), count)

    def fail() -> None:
        raised_by(partial(subject.run, Feed(items, UpstreamError("planted"))))

    for count in sorted({1, max(1, results - 1)}):
        require_tidy(partial(stop_after, count), "when stopped early")
    require_tidy(fail, "after a failure")


def leaves_no_trace(found: dict[str, Any], subject: Subject) -> None:
    items = max(subject.examples.accepted, key=len)
    runs = {
        "after a run": lambda: subject.run(Feed(items)),
        "when stopped early": lambda: _take(subject.fresh(), Feed(items), 1),
        "after a failure": lambda: subject.run(Feed(items, UpstreamError("planted"))),
    }
    traces.leaves_no_trace(found, runs.items())


def gives_output(subject: Subject) -> None:
    if not subject.has_given:
        subject.attempt(subject.examples.long(_READ_AHEAD**2))
    if not subject.has_given:
        raise Broken(
            "it gave nothing for any input, so the other laws prove little",
            "a `yield` is missing or never reached, or no input is of the kind that it keeps. "
            "Give inputs that get through.",
        )
