"""`check_processor`."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from etlrelay.core.clock import virtual_time
from etlrelay.core.describe import describe
from etlrelay.core.errors import require_exceptions
from etlrelay.core.functions import as_step
from etlrelay.testing import bounds, forms, laws, lifecycle, order, promises, tail, traces
from etlrelay.testing.annotations import inputs_of
from etlrelay.testing.compare import Items
from etlrelay.testing.deadline import PATIENCE, deadline
from etlrelay.testing.probes import label_of
from etlrelay.testing.search import Search
from etlrelay.testing.strategies import AnyInputs
from etlrelay.testing.subject import Subject
from etlrelay.testing.verdict import (
    OPTIONAL_LAWS,
    STEP_LAWS,
    WHOLE_LAWS,
    known_names,
    require_each,
    waived,
)

_NAMED_LAWS: dict[str, Callable[[Subject, Items], None]] = {
    law.__name__: law
    for law in (
        laws.no_crash,
        laws.accepts_empty,
        laws.input_unchanged,
        laws.output_unchanged,
        laws.deterministic,
        laws.stable_schema,
        laws.split_invariant,
        laws.keeps_row_count,
        laws.idempotent,
        laws.picklable,
        laws.concurrent_safe,
        lifecycle.starts_afresh,
        lifecycle.lazy,
        lifecycle.propagates_errors,
        lifecycle.cleans_up,
        order.keeps_order,
        tail.keeps_tail,
        forms.falsy_items,
        promises.stateless,
    )
}


def check_processor(
    step: object,
    inputs: AnyInputs | None = None,
    *,
    like: laws.Reference | None = None,
    also: Iterable[str | Callable[[Any, Any], object]] = (),
    skip: Iterable[str] = (),
    allow: type[Exception] | Iterable[type[Exception]] = (),
    max_examples: int = 100,
    timeout: float | None = PATIENCE,
) -> None:
    """Feed `step` short and long input, and raise `AssertionError` if it breaks a law.

    `inputs` gives the items: a type, a list of examples or a strategy. For batches, it is a mapping
    of column to type or strategy, an Arrow schema or a sample batch. `like` is a function from a
    list of inputs, or of rows, to the right outputs. `allow` names exceptions that are the right
    answer to some input. Without `inputs`, the annotations of the step tell them. It runs in
    virtual time, and fails if it gets no further for `timeout` real seconds.

    It runs deep copies of `step`, on `max_examples` short inputs and then on long ones of up to
    2,503 items or rows. A slow step gets shorter ones. Under 25 examples, long inputs are smaller,
    and `same_in_any_process` is left out. A column with a plain type has nulls; a strategy or a
    field that is not nullable rules them out.

    Without `keeps_order`, the other laws ignore order. Skipping `deterministic` also skips
    `starts_afresh` and `keeps_tail`, and skipping `lazy` the two bounds. A function in `also` gets
    two batches, or two lists, and fails if it raises or gives a false value other than None. A rare
    race can escape `concurrent_safe`.

    >>> from etlrelay import Filter, Where, col
    >>> check_processor(Filter(bool), int, like=lambda xs: [x for x in xs if x], max_examples=9)
    >>> check_processor(Where(col("age") > 17), {"age": int}, also=["idempotent"], max_examples=9)
    """
    __tracebackhide__ = True
    lifted = as_step(step)
    allowed = require_exceptions("allow", allow if isinstance(allow, type) else tuple(allow))
    named = {name: _NAMED_LAWS[name] for name in STEP_LAWS}
    if like is not None:
        if not callable(like):
            raise TypeError(f"like must be a function of a list of inputs, not {describe(like)}")
        named["like"] = partial(laws.like, like)
    for law in [also] if isinstance(also, str) or callable(also) else also:
        if isinstance(law, str):
            named[law] = _NAMED_LAWS[known_names(law, OPTIONAL_LAWS, "also")[0]]
        else:
            name = describe(law)
            named[f"{name} #{len(named)}" if name in named else name] = partial(laws.users_law, law)
    left_out = waived(lifted, (*named, *WHOLE_LAWS), skip)
    if "deterministic" in left_out:  # its runs differ anyway
        left_out.add("starts_afresh")
    inputs = inputs_of(lifted.__plan__()[0]) if inputs is None else inputs
    label, settings = label_of(lifted), traces.settings_now()
    with deadline(label, timeout), virtual_time():
        subject = Subject(step, inputs, max_examples, allowed, left_out)
        chosen = {name: partial(named[name], subject) for name in named if name not in left_out}
        if error := Search(chosen, subject.examples).failure(label):
            raise error
        if not subject.examples.accepted:
            raise AssertionError(
                f"{label} raised on every example, so no law was tested. "
                "Give its columns strategies that make input which it accepts."
            )
        whole: dict[str, Callable[[Subject], None]] = {
            "gives_output": lifecycle.gives_output,
            "leaves_no_trace": partial(lifecycle.leaves_no_trace, settings),
            "layout_invariant": forms.layout_invariant,
            "needs": promises.needs,
            "restarts": promises.restarts,
            "bounded_read_ahead": bounds.bounded_read_ahead,
            "bounded_memory": bounds.bounded_memory,
            "same_in_any_process": forms.same_in_any_process,
        }
        require_each(label, {name: partial(whole[name], subject) for name in WHOLE_LAWS}, left_out)
