"""`check_sink`."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from etlrelay.core.functions import as_sink
from etlrelay.core.protocols import Sink, Source
from etlrelay.testing import traces
from etlrelay.testing.compare import Items
from etlrelay.testing.deadline import PATIENCE, deadline
from etlrelay.testing.examples import Examples
from etlrelay.testing.probes import UpstreamError, label_of, require_tidy, unwrapped
from etlrelay.testing.search import Search
from etlrelay.testing.storage import Storage
from etlrelay.testing.strategies import AnyInputs
from etlrelay.testing.subject import with_empty_batch
from etlrelay.testing.transactions import TransactionLaws
from etlrelay.testing.upserts import KeyedStorage
from etlrelay.testing.verdict import SINK_LAWS, Broken, require_each, waived

_NEED_READ_BACK = ("keeps_rows", "commits_nothing_on_failure")


def check_sink(
    sink: Sink[Any],
    inputs: AnyInputs | None = None,
    *,
    read_back: Source[Any] | Callable[[], Iterable[Any]] | None = None,
    key: str | Sequence[str] | Callable[[Any], object] | None = None,
    skip: Iterable[str] = (),
    max_examples: int = 25,
    timeout: float | None = PATIENCE,
) -> None:
    """Write short and long input to `sink`, and raise `AssertionError` if it breaks a law.

    The laws are `no_crash`, `accepts_empty`, `keeps_rows`, `propagates_errors`,
    `commits_nothing_on_failure`, `cleans_up` and `leaves_no_trace`. A `TransactionalSink` also has
    `hidden_until_commit` and `aborts_cleanly`, and a `RecoverableSink` has `recovers`.
    `read_back` gives what the sink has stored, as items, batches or row dicts. With `key`, a
    column, several or a function, it must keep the last row of each key, as an upsert does.

    Skipping `commits_nothing_on_failure` also skips the three laws of transactions.
    `hidden_until_commit` takes a read that waits or raises to have seen nothing. Only
    `check_pipeline` can tell if a handle relies on a global.

    >>> from etlrelay import Collect
    >>> kept = Collect()
    >>> check_sink(kept, int, read_back=lambda: kept.items, skip=["commits_nothing_on_failure"])
    """
    __tracebackhide__ = True
    left_out = waived(as_sink(sink), (*SINK_LAWS, "keeps_order"), skip)
    storage = (
        Storage(as_sink(sink), read_back, in_order="keeps_order" not in left_out)
        if key is None
        else KeyedStorage(as_sink(sink), read_back, key)
    )
    if read_back is None and (blind := [name for name in _NEED_READ_BACK if name not in left_out]):
        raise ValueError(
            "pass read_back=, a source or a function that gives what the sink has stored, "
            f"or skip={blind}"
        )
    if "commits_nothing_on_failure" in left_out:  # which these two only look at more closely
        left_out |= {"hidden_until_commit", "aborts_cleanly"}
    if left_out.intersection(_NEED_READ_BACK):
        left_out.add("recovers")
    plain = (no_crash, accepts_empty, keeps_rows, propagates_errors, commits_nothing_on_failure)
    laws = TransactionLaws(storage).that_apply()
    laws |= {law.__name__: partial(law, storage) for law in (*plain, cleans_up)}
    chosen = {name: laws[name] for name in SINK_LAWS if name in laws and name not in left_out}
    inputs = {"id": int, "name": str} if inputs is None else inputs
    label, settings = label_of(storage.sink), traces.settings_now()
    with deadline(label, timeout):
        examples = Examples(storage.suited(inputs), max_examples, lambda items: True)
        if error := Search(chosen, examples).failure(label):
            raise error
        is_atomic = "commits_nothing_on_failure" not in left_out
        law = partial(leaves_no_trace, storage, max(examples.short, key=len), settings, is_atomic)
        require_each(label, {"leaves_no_trace": law}, left_out)


def no_crash(storage: Storage, items: Items) -> None:
    if (error := storage.write(items)) is not None:
        cause = "a null, an extreme number or odd text was not expected, or a second run."
        raise Broken(f"it raised {error!r}", cause) from error


def accepts_empty(storage: Storage, items: Items) -> None:
    for variant in (with_empty_batch(items)[: -len(items)], []):
        if (error := storage.write(variant)) is not None:
            cause = "it takes its columns from a first row or item that is not there."
            raise Broken(f"it raised {error!r}", cause, {"Input": variant}) from error


def keeps_rows(storage: Storage, items: Items) -> None:
    before = storage.settled(items)
    storage.require_added_once(before, storage.after(items), items)


def propagates_errors(storage: Storage, items: Items) -> None:
    if (caught := storage.write(items, error := UpstreamError("planted"))) is not error:
        raise Broken(
            f"upstream raised {error!r}, and the caller got {caught or 'no error'!r}",
            "a `try` surrounds the loop over the items, or it returns before their end.",
        )


def commits_nothing_on_failure(storage: Storage, items: Items) -> None:
    before = storage.settled(items)
    storage.write(items + items, UpstreamError("planted"))
    storage.require_unchanged(
        before,
        "a failed run changed what is stored",
        "it writes in place, and not to a draft or a transaction that it commits last.",
    )
    storage.require_no_carry_over(before, items, "a failed run")


def cleans_up(storage: Storage, items: Items) -> None:
    storage.write(items[:1])  # so that what a library opens once is not taken for a leak
    require_tidy(lambda: bool(storage.write(items, UpstreamError("planted"))), "after a failure")


def leaves_no_trace(
    storage: Storage, items: Items, settings: dict[str, Any], is_atomic: bool
) -> None:
    fail = partial(storage.write, items, UpstreamError("planted"))
    runs = [("after a run", partial(storage.write, items)), ("after a failure", fail)]
    traces.leaves_no_trace(settings, runs)
    if is_atomic:
        storage.write(items[:1])  # which may take away a draft that has a fixed name
        before = traces.files_near(part := unwrapped(storage.sink))
        fail()
        if left := traces.files_near(part) - before:
            cause = "a draft is removed only after a run that succeeds."
            raise Broken(f"after a failure, it left {min(left)}", cause)
