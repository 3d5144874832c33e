"""`check_processor`."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from etlrelay.core._describe import describe
from etlrelay.core._errors import require_count, require_exceptions
from etlrelay.core._functions import as_step
from etlrelay.testing._laws import Laws
from etlrelay.testing._probes import label_of
from etlrelay.testing._search import Law, chosen, known_names, search
from etlrelay.testing._strategies import Inputs, Strategy, nonempty_streams

# One bug often breaks several laws. It is reported under the first in this order.
DEFAULT_LAWS = (
    "no_crash",
    "accepts_empty",
    "input_unchanged",
    "deterministic",
    "stable_schema",
    "split_invariant",
    "keeps_order",
    "lazy",
    "propagates_errors",
    "cleans_up",
)
OPTIONAL_LAWS = ("keeps_row_count", "idempotent", "picklable", "concurrent_safe")


def check_processor(
    step: object,
    inputs: Inputs | Strategy,
    *,
    also: Iterable[str | Callable[[Any, Any], object]] = (),
    skip: Iterable[str] = (),
    allow: type[Exception] | Iterable[type[Exception]] = (),
    max_examples: int = 100,
) -> None:
    """Feed `step` generated input, and raise `AssertionError` if it breaks a law.

    `inputs` is a mapping of column to type or strategy, an Arrow schema, a sample batch, or a
    strategy of any items. `allow` names exceptions that are the right answer to some input.

    >>> from etlrelay import Where, col
    >>> check_processor(Where(col("age") > 17), {"age": int}, also=["idempotent"], max_examples=9)
    """
    __tracebackhide__ = True
    subject = label_of(as_step(step))
    allowed = require_exceptions("allow", allow if isinstance(allow, type) else tuple(allow))
    checks = Laws(step, allowed)
    laws: dict[str, Law] = chosen({name: getattr(checks, name) for name in DEFAULT_LAWS}, skip)
    checks.order_matters = "keeps_order" in laws
    if "split_invariant" in laws:  # last, since a small input tells more
        laws["split_invariant:large"] = checks.split_invariant_when_large
    for law in [also] if isinstance(also, str) or callable(also) else also:
        if isinstance(law, str):
            laws[law] = getattr(checks, *known_names([law], OPTIONAL_LAWS, "also"))
        else:
            name = describe(law)
            laws[f"{name} #{len(laws)}" if name in laws else name] = partial(checks.users_law, law)
    laws = {"": checks.run_first, **laws}
    examples = nonempty_streams(inputs)
    if error := search(subject, laws, examples, require_count("max_examples", max_examples)):
        raise error
    if not checks.got_through:
        raise AssertionError(
            f"{subject} raised on every example, so no law was tested. "
            "Give its columns strategies that make input which it accepts."
        )
