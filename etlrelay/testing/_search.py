"""Looking for the first broken law, and for the smallest input that breaks it."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from hypothesis import HealthCheck, Phase, Verbosity, given, seed, settings
from hypothesis import strategies as st

from etlrelay.core._errors import did_you_mean
from etlrelay.testing._compare import show

Law = Callable[[list[Any]], None]


class Broken(Exception):
    """A law does not hold. `shown` has the streams to display, by title."""

    def __init__(self, what: str, cause: str, shown: Mapping[str, list[Any]] | None = None) -> None:
        self.what, self.cause, self.shown = what, cause, dict(shown or {})


class Inconclusive(Exception):
    """The step raised on this input, which is for another law to judge, or is allowed."""


def chosen(laws: Mapping[str, Any], skip: Iterable[str]) -> dict[str, Any]:
    skipped = known_names([skip] if isinstance(skip, str) else list(skip), laws, "skip")
    return {name: law for name, law in laws.items() if name not in skipped}


def known_names(names: list[str], laws: Collection[str], option: str) -> list[str]:
    for name in names:
        if name not in laws:
            raise ValueError(
                f"{option}= has no law {name!r}.{did_you_mean(name, laws)} "
                f"It takes: {', '.join(laws)}"
            )
    return names


def failure(subject: str, law: str, broken: Broken, example: list[Any] | None) -> AssertionError:
    shown = {**({} if example is None else {"Input": example}), **broken.shown}
    parts = [
        f"{subject} breaks the law {law.partition(':')[0]!r}: {broken.what}",
        *(show(title, items) for title, items in shown.items()),
        f"Usual cause: {broken.cause}",
    ]
    error = AssertionError("\n\n".join(parts))
    error.__cause__ = broken.__cause__
    return error


def _explore(test: Law, examples: st.SearchStrategy[list[Any]], max_examples: int) -> None:
    # Seeded, and without a database, so that a check gives the same verdict everywhere.
    @seed(0)
    @settings(
        settings.get_profile("default"),
        max_examples=max_examples,
        database=None,
        deadline=None,
        phases=[Phase.generate, Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    @given(examples)
    def explore(example: list[Any]) -> None:
        test(example)

    explore()


def search(
    subject: str,
    laws: Mapping[str, Law],
    examples: st.SearchStrategy[list[Any]],
    max_examples: int,
) -> AssertionError | None:
    """The failure of the earliest law that any example breaks. One bug often breaks several,
    and the earliest is the most telling."""
    candidates = list(laws)
    found: list[tuple[str, Broken, list[Any]]] = []

    def holds(name: str, example: list[Any]) -> bool:
        try:
            with suppress(Inconclusive):
                laws[name](example)
        except Broken as broken:
            found.append((name, broken, example))
            return False
        return True

    def survey(example: list[Any]) -> None:
        for index, name in enumerate(candidates):
            if not holds(name, example):
                del candidates[index:]

    def shrink(example: list[Any]) -> None:
        if not holds(found[-1][0], example):
            raise found[-1][1]

    _explore(survey, examples, max_examples)
    if not found:
        return None
    with suppress(Exception):  # the failure itself, or Hypothesis finding that the step is flaky
        _explore(shrink, examples, max_examples)
    return failure(subject, *found[-1])
