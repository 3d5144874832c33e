"""Which laws a check applies, and what it says when one is broken."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from etlrelay.core.errors import did_you_mean
from etlrelay.core.inspect import main_nodes
from etlrelay.core.plan import Operand
from etlrelay.testing.compare import Items, show, show_difference
from etlrelay.testing.deadline import progress

# One bug often breaks several laws. It is reported under the first in this order.
STEP_LAWS = (
    "no_crash",
    "accepts_empty",
    "input_unchanged",
    "output_unchanged",
    "deterministic",
    "starts_afresh",
    "stable_schema",
    "split_invariant",
    "keeps_order",
    "keeps_tail",
    "lazy",
    "propagates_errors",
    "cleans_up",
    "falsy_items",
    "stateless",
)
# These choose their own input, and are tried once, after all the others.
WHOLE_LAWS = (
    "gives_output",
    "leaves_no_trace",
    "layout_invariant",
    "needs",
    "restarts",
    "bounded_read_ahead",
    "bounded_memory",
    "same_in_any_process",
)
OPTIONAL_LAWS = ("keeps_row_count", "idempotent", "picklable", "concurrent_safe")
SOURCE_LAWS = (
    "cleans_up",
    "reads_twice",
    "output_unchanged",
    "propagates_errors",
    "resumes",
    "honours_wanted",
    "leaves_no_trace",
)
SINK_LAWS = (
    "no_crash",
    "accepts_empty",
    "keeps_rows",
    "propagates_errors",
    "commits_nothing_on_failure",
    "hidden_until_commit",
    "aborts_cleanly",
    "recovers",
    "cleans_up",
    "leaves_no_trace",
)
_EVERY_LAW = dict.fromkeys((*STEP_LAWS, *WHOLE_LAWS, *OPTIONAL_LAWS, *SOURCE_LAWS, *SINK_LAWS))


class Broken(Exception):
    """A law does not hold.

    `shown` has streams to display, by title. `differing` has two more, which should be the same.
    """

    def __init__(
        self,
        what: str,
        cause: str,
        shown: Mapping[str, Items] | None = None,
        *,
        differing: Mapping[str, Items] | None = None,
        in_order: bool = True,
    ) -> None:
        self.what, self.cause, self.in_order = what, cause, in_order
        self.shown, self.differing = dict(shown or {}), dict(differing or {})


class Inconclusive(Exception):
    """It raised on this input, which is for another law to judge, or is allowed."""


def known_names(names: Iterable[str], laws: Collection[str], option: str) -> list[str]:
    names = [names] if isinstance(names, str) else list(names)
    for name in names:
        if name not in laws:
            raise ValueError(
                f"{option}= has no law {name!r}.{did_you_mean(name, laws)} "
                f"It takes: {', '.join(laws)}"
            )
    return names


def waived(part: Operand, laws: Collection[str], skip: Iterable[str]) -> set[str]:
    """The names in `skip`, and those that `part`, or anything inside it, is exempt from."""
    names = set(known_names(skip, laws, "skip"))
    for node in main_nodes(part.__plan__()):
        option = f"{node.label}'s exempt_from"
        names.update(known_names(node.traits.exempt_from, _EVERY_LAW, option))
    return names


def failure(
    subject: str, law: str, broken: Broken, example: list[Any] | None = None, scale: str = ""
) -> AssertionError:
    shown = {**({} if example is None else {"Input": example}), **broken.shown, **broken.differing}
    parts = [f"{subject} breaks the law {law!r}{scale}: {broken.what}"]
    parts += [show(title, items) for title, items in shown.items()]
    if broken.differing:
        parts.append(show_difference(broken.differing, in_order=broken.in_order))
    parts.append(f"Usual cause: {broken.cause}\nIf this is meant, pass skip=[{law!r}].")
    error = AssertionError("\n\n".join(parts))
    error.__cause__ = broken.__cause__
    return error


def require_each(subject: str, laws: Mapping[str, Callable[[], object]], skip: set[str]) -> None:
    """For laws that take no input."""
    __tracebackhide__ = True
    for name, law in laws.items():
        progress()
        try:
            with suppress(Inconclusive):
                if name not in skip:
                    law()
        except Broken as broken:
            raise failure(subject, name, broken) from broken.__cause__
