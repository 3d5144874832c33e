"""What a pipeline has stored, and how that differs from what it should have."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from reprlib import Repr
from typing import Any

from etlrelay.core.describe import describe
from etlrelay.core.kinds import is_frame
from etlrelay.testing.compare import rows_in, surplus, unbatched

_SHOWN = 6
_MOST_COMPARED = 100  # to find what a changed row should be
_brief = Repr()
_brief.maxdict = _brief.maxlist = _brief.maxtuple = 20
_brief.maxstring = _brief.maxother = 100


@dataclass(frozen=True)
class Row:
    key: Any  # compares by value
    value: Any = field(compare=False)

    def __str__(self) -> str:
        return _brief.repr(self.value)


# Rows by the name of where they are. A plain list has the name None.
Stored = dict[Any, list[Row]]


def stored_in(result: Any, folder_name: str) -> Stored:
    """`result` is what `read_back` gave."""
    stored: Stored = {}
    for name, items in (result if isinstance(result, Mapping) else {None: result}).items():
        if is_frame(items):
            items = [items]
        if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
            raise TypeError(
                f"read_back must give a list, or a dict of lists by name, not {describe(result)}"
            )
        values = [_anywhere(value, folder_name) for value in unbatched(items)]
        stored[_anywhere(name, folder_name)] = list(
            map(Row, rows_in(values, as_table=True), values)
        )
    return stored


def _anywhere(value: Any, folder_name: str) -> Any:
    """Each try has another folder, which a row may name, as a reject names its file."""
    if type(value) is str:
        return value.replace(folder_name, "FOLDER")
    if type(value) is dict:
        return {key: _anywhere(each, folder_name) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_anywhere(each, folder_name) for each in value)
    return value


def differences(expected: Stored, found: Stored) -> dict[str, list[str]]:
    """A line for each wrong row, under what is wrong with it."""
    names = list({**expected, **found})
    missing = {name: surplus(expected.get(name, []), found.get(name, [])) for name in names}
    wrong: dict[str, list[str]] = {}
    strangers: list[tuple[Any, Row]] = []

    def note(kind: str, name: Any, text: object) -> None:
        wrong.setdefault(kind, []).append(f"{text}" if name is None else f"in {name!r}: {text}")

    for name in names:
        for row in surplus(found.get(name, []), expected.get(name, [])):
            homes = [other for other in expected if row in expected[other]]
            if name in homes:
                note("doubled", name, row)
            elif homes:
                home = next((other for other in homes if row in missing[other]), homes[0])
                missing[home] = surplus(missing[home], [row])
                note("misplaced", name, f"{row}, which belongs in {home!r}")
            else:
                strangers.append((name, row))
    for name, row in strangers:
        if missing[name]:
            missing[name].remove(original := _most_like(row, missing[name]))
            note("changed", name, f"{row}, which should be {original}")
        else:
            note("unexpected", name, row)
    for name in names:
        for row in missing[name]:
            note("lost", name, row)
    return wrong


def _most_like(row: Row, others: list[Row]) -> Row:
    """Of equally like rows, the one whose first columns agree, as those tend to identify it."""

    def cells(value: Any) -> dict[Any, str]:
        if isinstance(value, Mapping):
            return {name: repr(cell) for name, cell in value.items()}
        return dict(enumerate(map(repr, value if isinstance(value, Sequence) else [value])))

    def distance(other: Row) -> tuple[int, list[bool]]:
        theirs = cells(other.value)
        unlike = [theirs.get(name) != cell for name, cell in ours.items()]
        return sum(unlike), unlike

    ours = cells(row.value)
    return min(others[:_MOST_COMPARED], key=distance)


def report(wrong: dict[str, list[str]]) -> str:
    counts = [f"{len(rows):,} row{'s' * (len(rows) > 1)} {kind}" for kind, rows in wrong.items()]
    parts = [f"{', '.join(counts)}."]
    for kind, rows in wrong.items():
        more = [f"... {len(rows) - _SHOWN:,} more"] if len(rows) > _SHOWN else []
        parts.append("\n    ".join([f"Rows {kind}:", *rows[:_SHOWN], *more]))
    return "\n\n".join(parts)
