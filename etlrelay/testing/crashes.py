"""`check_pipeline`: where to kill a run, and what to say if the rows come out wrong."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count, takewhile
from pathlib import Path
from typing import Any, TypeVar

from more_itertools import map_reduce, unique_everseen

from etlrelay.core.commit import Step
from etlrelay.core.describe import describe
from etlrelay.core.errors import require_count
from etlrelay.core.pipeline import Pipeline
from etlrelay.testing.doomed import Moment
from etlrelay.testing.processes import Launchers, Life, Program, launched
from etlrelay.testing.stored import Stored, differences, report, stored_in

T = TypeVar("T")
Kills = list[Moment]  # for one try: where each of its processes dies, in turn

_STORING = (Step.COMMIT_EARLY, Step.COMMIT, Step.PUBLISH, "recover")  # steps in which rows appear
_MOST_CHANGES = 6  # kills inside one of those
_MOST_RESTARTS = 30  # in the try that restarts after each segment
_CAUSES = {
    "lost": "a position that passes over rows, such as ties, or a handle that relies on memory",
    "doubled": "a recover() that repeats a commit, or a position that lags behind its item",
    "changed": "a step that keeps state from one item to the next, which a new process lacks",
    "misplaced": "handles that depend on the order in which sinks arrive",
    "unexpected": "a step that keeps state, or a sink that shows rows which it has not committed",
}


def check_pipeline(
    build: Callable[[Path], Pipeline], read_back: Callable[[Path], Any], *, rows: int = 3
) -> None:
    """Assert that a pipeline stores each row exactly once, wherever its process is killed.

    `build(folder)` gives a pipeline that stores under `folder`. Each try has an empty folder, and
    each of its processes calls `build`. `read_back(folder)` gives what is stored: a list, or a dict
    of lists by name. That must be what a run with no checkpoint stores, in any order. A segment has
    `rows` rows.

    The kills come at each step of the commit, in a first, a middle and a last segment; within the
    middle one, before files are written, renamed or removed and before SQL commits; a second time,
    during recovery; and past the decision of up to 30 segments. A pipeline that raises, stalls for
    a minute, or that a checkpoint refuses, is an `AssertionError` too.
    """
    __tracebackhide__ = True
    for name, function in {"build": build, "read_back": read_back}.items():
        if isinstance(function, Pipeline) or not callable(function):
            raise TypeError(f"{name} must be a function of a folder, not {describe(function)}")
    require_count("rows", rows)
    with launched() as launchers:
        Simulation(launchers, build, read_back, rows).check()


@dataclass
class _Try:
    """One folder, and the processes that ran on it in turn."""

    folder: Path
    kills: Kills | None  # None for a run with no checkpoint
    lives: list[Life] = field(default_factory=list)

    def __str__(self) -> str:
        deaths = [[*life.moments.values()][-1] for life in self.lives if life.was_killed]
        if not deaths:
            return "with no checkpoint" if self.kills is None else "in segments, with no kill"
        if len(deaths) > 2:
            return f"when killed {deaths[0]}, likewise in {len(deaths) - 1} more, and resumed"
        return f"when killed {', then again '.join(deaths)}, and resumed"

    def failure(self, what: str) -> AssertionError:
        text = f"the pipeline fails {self}: {what}"
        return AssertionError(text.replace(str(self.folder), "FOLDER"))


class Simulation:
    """The tries of one pipeline. Several may use the same launchers, one after another."""

    def __init__(
        self,
        launchers: Launchers,
        build: Callable[[Path], Pipeline],
        read_back: Callable[[Path], Any],
        rows: int,
    ) -> None:
        self._program = Program(launchers, build, rows)
        self._launchers, self._read_back = launchers, read_back
        self._seeds = count(step=_MOST_RESTARTS + 1)
        self._expected: Stored = {}
        self._unrecoverable: list[str] = []
        self._repeats: list[AssertionError] = []

    def check(self, choose: Callable[[list[Kills]], list[Kills]] = list) -> None:
        """`choose` may pick some of the tries, to save time."""
        __tracebackhide__ = True
        plain = self._play(None, next(self._seeds))
        if refusal := plain.lives[0].refusal:
            raise AssertionError(f"the pipeline cannot run under a checkpoint: {refusal}")
        self._expected, self._unrecoverable = self._read(plain), plain.lives[0].unrecoverable
        if not any(self._expected.values()):
            raise plain.failure(
                "read_back finds nothing stored, so there is nothing to check. The pipeline runs "
                "in another process, and must store its rows under the folder that build is given."
            )
        [traced] = self._judged([[]])
        segments = _by_segment(traced.lives[0].moments)
        tries = self._judged(choose([[moment] for moment in _in_the_commit(segments)]))
        self._judged([*choose(_while_recovering(tries)), _past_each_decision(segments)])
        if self._repeats:
            raise self._repeats[0]

    def _play(self, kills: Kills | None, first_seed: int) -> _Try:
        attempt = _Try(self._launchers.new_folder(), kills)
        for seed, moment in enumerate([*(kills or ()), None], first_seed):
            life = self._program.run(attempt.folder, seed, moment, in_segments=kills is not None)
            attempt.lives.append(life)
            if not life.was_killed:
                break
        return attempt

    def _read(self, attempt: _Try) -> Stored:
        __tracebackhide__ = True
        if problem := attempt.lives[-1].error:
            raise attempt.failure(problem)
        try:
            return stored_in(self._read_back(attempt.folder), attempt.folder.name)
        except Exception as error:
            if attempt.kills is None:
                raise
            raise attempt.failure(f"read_back raised {error!r}") from error

    def _judged(self, plans: list[Kills]) -> list[_Try]:
        __tracebackhide__ = True
        judged = []
        for attempt in self._launchers.pool.map(self._play, plans, self._seeds):
            judged.append(attempt)
            wrong = differences(self._expected, self._read(attempt))
            if wrong.keys() == {"doubled"} and self._unrecoverable and attempt.kills:
                # Go on, since such a sink may have a worse fault too.
                sinks = ", ".join(self._unrecoverable)
                self._repeats.append(
                    attempt.failure(
                        f"{report(wrong)}\n\nIt stores each row at least once, which is all that "
                        f"these sinks promise: {sinks}. For exactly once, use an "
                        "etlrelay.ext.RecoverableSink. If that is fine, drop repeats in read_back."
                    )
                )
            elif wrong:
                raise attempt.failure(f"{report(wrong)}\n\n{self._cause_of(wrong, attempt)}")
        return judged

    def _cause_of(self, wrong: Iterable[str], attempt: _Try) -> str:
        if differences(self._expected, self._read(self._play(None, first_seed=1))):
            return (
                "Two runs with no checkpoint differ too. Have read_back leave out what varies, "
                "such as times and random values."
            )
        if not attempt.kills:
            return "Usual cause: a step or a sink whose result depends on where segments end."
        return f"Usual cause: {'; '.join(_CAUSES[kind] for kind in wrong)}."


def _by_segment(moments: Iterable[Moment]) -> list[list[Moment]]:
    """What comes before the first segment, or after the last, counts as part of it."""
    segments: dict[int, list[Moment]] = {}
    number = 1
    for moment in moments:
        number = max(number, moment.segment)
        segments.setdefault(number, []).append(moment)
    return list(segments.values())


def _spread(values: Sequence[T], most: int) -> list[T]:
    """At most so many, evenly from the first to the last.

    >>> _spread(range(9), 3), _spread("ab", 3)
    ([0, 4, 8], ['a', 'b'])
    """
    places = {index * (len(values) - 1) // (most - 1) for index in range(most)}
    return [value for index, value in enumerate(values) if index in places]


def _once_a_step(moments: Iterable[Moment]) -> list[Moment]:
    return list(unique_everseen(moments, key=lambda moment: (moment.step, moment.segment)))


def _closely(moments: list[Moment]) -> list[Moment]:
    """At each step's start and end. Where rows appear, at each sink's turn and inside it."""
    storing = [moment for moment in moments if moment.step in _STORING]
    turns = map_reduce(storing, lambda moment: (moment.step, moment.turn)).values()
    chosen = {
        *_once_a_step(moments),
        *_once_a_step(reversed(moments)),  # when the step is all but done
        *(moment for turn in turns for moment in _spread(turn, 1 + _MOST_CHANGES)),
    }
    return [moment for moment in moments if moment in chosen]


def _in_the_commit(segments: list[list[Moment]]) -> Iterator[Moment]:
    """Each step of three segments, and the middle one closely."""
    chosen = _spread(segments, 3)
    middle = chosen[(len(chosen) - 1) // 2]
    for segment in chosen:
        yield from _closely(segment) if segment is middle else _once_a_step(segment)


def _while_recovering(tries: list[_Try]) -> list[Kills]:
    """Second kills, after the first kill that leaves the most to recover."""

    def recovery(attempt: _Try) -> list[Moment]:
        moments = attempt.lives[-1].moments
        return _closely(list(takewhile(lambda each: each.step != "begin", moments)))

    def work(attempt: _Try) -> tuple[int, int]:
        moments = recovery(attempt)
        return sum(moment.step == "recover" for moment in moments), len(moments)

    attempt = max(tries, key=work)
    return [[*(attempt.kills or ()), moment] for moment in recovery(attempt)]


def _past_each_decision(segments: list[list[Moment]]) -> Kills:
    """Kills for one try, so that the source resumes from the end of every segment."""
    kills = []
    for segment in _spread(segments, _MOST_RESTARTS):
        firsts = _once_a_step(segment)
        kills.append(firsts[[moment.step for moment in firsts].index("decide") + 1])
    return kills
