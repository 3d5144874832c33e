"""Laws about how much a step takes in and holds on to."""

import gc
import sys
import threading
import time
from collections.abc import Iterable
from logging import Logger
from types import FunctionType, ModuleType

from etlrelay.core.functions import as_step, source
from etlrelay.core.inspect import sinks_of
from etlrelay.testing.lifecycle import ENDLESS, endless
from etlrelay.testing.probes import Feed, raised_by
from etlrelay.testing.subject import Subject
from etlrelay.testing.verdict import Broken

_QUIET_SECONDS = 0.03
_STALL_SECONDS = 3
# The long trial is only for a step that grew during the short one.
_TRIALS = (600, ENDLESS)
_SAMPLES = 8
_BYTES_PER_ITEM = 2


def bounded_read_ahead(subject: Subject) -> None:
    feed, threads = Feed(endless(subject)), set(threading.enumerate())
    counts: list[int] = []

    def stall() -> None:
        with (source(feed) | as_step(subject.fresh())).open() as output:
            next(output)
            counts.append(feed.pulled)
            until = time.monotonic() + _STALL_SECONDS
            while set(threading.enumerate()) - threads and time.monotonic() < until:
                time.sleep(_QUIET_SECONDS)
                if feed.pulled == counts[-1]:
                    break
                counts.append(feed.pulled)

    # Only a thread can read while the consumer waits.
    if subject.has_used_threads and not subject.may_drain:
        raised_by(stall)
    if counts and counts[-1] == ENDLESS and not subject.is_given_at_least(ENDLESS):
        raise Broken(
            f"while its consumer held the first result, it read all {ENDLESS:,} items",
            "a thread fills a queue that has no maxsize, or submits every item to a pool at once.",
        )


def _bytes_held_by(root: object, apart_from: Iterable[object]) -> int:
    """Of all that `root` refers to, without going into what the whole process shares."""
    seen, waiting, total = {id(each): each for each in apart_from}, [root], 0
    seen |= {id(names): names for m in list(sys.modules.values()) for names in _namespace(m)}
    while waiting:
        value = waiting.pop()
        if id(value) in seen or issubclass(type(value), type | ModuleType | Logger):
            continue
        seen[id(value)] = value
        total += sys.getsizeof(value, 0)
        if type(value) is FunctionType:
            waiting += (value.__closure__, value.__defaults__)
        else:
            waiting += gc.get_referents(value)
    return total


def _namespace(module: object) -> list[object]:
    return [vars(module)] if type(module) is ModuleType else []


def _growth(subject: Subject, length: int) -> float:
    """The bytes that it keeps for each further item, late in a stream of a few repeated values."""
    feed, step = Feed(endless(subject, length, few=True)), subject.fresh()
    sizes: dict[int, int] = {}

    def run() -> None:
        with (source(feed) | as_step(step)).open() as output:
            for _ in output:
                if (part := feed.pulled * _SAMPLES // length) not in sizes and not feed.drained:
                    sizes[part] = _bytes_held_by((output, step), [feed, subject])

    raised_by(run)
    # A buffer fills and empties, and a window or a cache levels off. A leak does neither.
    thirds = [[sizes[n] for n in part if n in sizes] for part in ((1, 2), (3, 4, 5), (6, 7))]
    if not all(thirds):
        return 0
    early, middle, late = thirds
    rise = min(min(middle) - min(early), min(late) - min(middle), max(late) - max(middle))
    return rise / (length / 4)


def bounded_memory(subject: Subject) -> None:
    if subject.may_drain or any(sinks_of(as_step(subject.step).__plan__())):
        return  # it holds all its input, or a sink of its may
    if subject.is_given_at_least(ENDLESS // 2) or not subject.examples.lengths(_TRIALS[:1]):
        return
    if all(_growth(subject, length) >= _BYTES_PER_ITEM for length in _TRIALS):
        raise Broken(
            f"over {ENDLESS:,} items, of only a few values, it held more and more memory",
            "a list of past items, results or futures is added to and never trimmed.",
        )
