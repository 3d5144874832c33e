"""The column names that users give to steps."""

from collections.abc import Iterable

from more_itertools import duplicates_everseen

from etlrelay.core._describe import describe


def require_names(step: str, names: Iterable[object]) -> tuple[str, ...]:
    checked = []
    for name in names:
        if not isinstance(name, str):
            raise TypeError(f"{step} takes column names, each as text, not {describe(name)}")
        checked.append(name)
    for name in duplicates_everseen(checked):
        raise ValueError(f"{step} names {name!r} twice")
    return tuple(checked)
