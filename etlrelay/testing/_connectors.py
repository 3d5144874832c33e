"""`check_source` and `check_sink`."""

from collections.abc import Callable, Generator, Iterable
from functools import partial
from itertools import islice
from typing import Any

from etlrelay.concurrency._side import snapshot
from etlrelay.core._errors import require_count
from etlrelay.core._functions import as_sink, as_source
from etlrelay.core._kinds import has_method
from etlrelay.core._operator import BaseSink, BaseSource
from etlrelay.core._protocols import Sink, Source
from etlrelay.tables._values.batch import Batch
from etlrelay.testing._compare import rows_in
from etlrelay.testing._probes import Feed, UpstreamError, label_of, raised_by, require_tidy
from etlrelay.testing._search import Broken, Inconclusive, chosen, failure, search
from etlrelay.testing._strategies import Inputs, Strategy, nonempty_streams


def check_source(source: Source[Any], *, skip: Iterable[str] = ()) -> None:
    """Read `source` several times, and raise `AssertionError` if it breaks a law.

    The laws are `reads_twice`, `propagates_errors` and `cleans_up`. It must be finite.

    >>> import etlrelay
    >>> check_source(etlrelay.source([1, 2]))
    """
    __tracebackhide__ = True
    lifted = as_source(source)
    laws = {"reads_twice": _reads_twice, "propagates_errors": _propagates, "cleans_up": _closes}
    laws = chosen(laws, skip)
    first = list(map(snapshot, lifted))
    if not first:
        raise AssertionError(
            f"{label_of(lifted)} gave no items, so no law was tested. Give it some."
        )
    for name, law in laws.items():
        try:
            law(lifted, first)
        except Broken as broken:
            raise failure(label_of(lifted), name, broken, None) from broken.__cause__


def _unwrapped(lifted: BaseSource[Any] | BaseSink[Any]) -> Any:
    """The user's own object, since a run would make up for an error that it swallows."""
    first, *rest = lifted.__plan__()
    return first.part if not rest and has_method(first.part, first.role.method) else lifted


def _reads_twice(source: BaseSource[Any], first: list[Any]) -> None:
    cause = "it opens its file or iterator when it is built, and not inside read()."
    try:
        second = list(map(snapshot, source))
    except Exception as error:
        raise Broken(f"a second read raised {error!r}", cause) from error
    if rows_in(first) != rows_in(second):
        raise Broken("two reads differ", cause, {"First read": first, "Second read": second})


def _propagates(source: BaseSource[Any], first: list[Any]) -> None:
    """A run never throws a step's error into a source, so this does, to see how it is handled."""
    items, error = iter(_unwrapped(source).read()), UpstreamError("planted")
    if isinstance(items, Generator) and list(islice(items, 1)):
        caught = raised_by(partial(items.throw, error))
        items.close()
        if caught is not error and getattr(caught, "__cause__", None) is not error:
            raise Broken(
                f"{error!r} arose in mid-read, and the caller did not get it",
                "an `except` around its loop ends the stream, as if the data were complete.",
            )


def _closes(source: BaseSource[Any], first: list[Any]) -> None:
    def take_one() -> None:
        with source.open() as items:
            next(items, None)

    require_tidy(take_one, "when stopped early")


def check_sink(
    sink: Sink[Any],
    inputs: Inputs | Strategy | None = None,
    *,
    read_back: Source[Any] | Callable[[], Iterable[Any]] | None = None,
    skip: Iterable[str] = (),
    max_examples: int = 25,
) -> None:
    """Write generated input to `sink`, and raise `AssertionError` if it breaks a law.

    The laws are `no_crash`, `accepts_empty`, `keeps_rows`, `propagates_errors`,
    `commits_nothing_on_failure` and `cleans_up`. `read_back` gives what the sink has stored.

    >>> from etlrelay import Collect
    >>> kept = Collect()
    >>> check_sink(kept, read_back=lambda: kept.items, skip=["commits_nothing_on_failure"])
    """
    __tracebackhide__ = True
    checks = _SinkLaws(as_sink(sink), read_back)
    laws = chosen({name: getattr(checks, name) for name in _SINK_LAWS}, skip)
    if read_back is None and (blind := [name for name in _NEED_READ_BACK if name in laws]):
        raise ValueError(
            "pass read_back=, a source or a function that gives what the sink has stored, "
            f"or skip={blind}"
        )
    examples = nonempty_streams({"id": int, "name": str} if inputs is None else inputs)
    count = require_count("max_examples", max_examples)
    if error := search(label_of(checks.sink), laws, examples, count):
        raise error


_SINK_LAWS = (
    "no_crash",
    "accepts_empty",
    "keeps_rows",
    "propagates_errors",
    "commits_nothing_on_failure",
    "cleans_up",
)
_NEED_READ_BACK = ("keeps_rows", "commits_nothing_on_failure")


class _SinkLaws:
    def __init__(self, sink: BaseSink[Any], read_back: Any) -> None:
        self.sink, self._read_back = sink, read_back

    def _write(self, items: list[Any], error: Exception | None = None) -> Exception | None:
        return raised_by(partial(_unwrapped(self.sink).write, Feed(items, error)))

    def _stored_after(self, items: list[Any]) -> list[Any]:
        if self._write(items) is not None:
            raise Inconclusive
        return self._stored()

    def _stored(self) -> list[Any]:
        read = self._read_back
        return list(map(snapshot, read() if callable(read) else as_source(read)))

    def no_crash(self, items: list[Any]) -> None:
        if (error := self._write(items)) is not None:
            cause = "a null, an extreme number or odd text was not expected, or a second run."
            raise Broken(f"it raised {error!r}", cause) from error

    def accepts_empty(self, items: list[Any]) -> None:
        empty = [Batch(items[0].table.slice(0, 0))] if isinstance(items[0], Batch) else []
        for variant in (empty, []):
            if (error := self._write(variant)) is not None:
                cause = "it takes its columns from a first row or item that is not there."
                raise Broken(f"it raised {error!r}", cause, {"Input": variant}) from error

    def keeps_rows(self, items: list[Any]) -> None:
        stored, written = self._stored_after(items), rows_in(items)
        if rows_in(stored)[-len(written) :] != written:
            cause = "a last buffer is not flushed, or a value changes on its way to storage."
            raise Broken("what it stored does not end with its input", cause, {"Stored": stored})

    def propagates_errors(self, items: list[Any]) -> None:
        if (caught := self._write(items, error := UpstreamError("planted"))) is not error:
            raise Broken(
                f"upstream raised {error!r}, and the caller got {caught or 'no error'!r}",
                "a `try` surrounds the loop over the items, or it returns before their end.",
            )

    def commits_nothing_on_failure(self, items: list[Any]) -> None:
        before = self._stored_after(items)
        self._write(items + items, UpstreamError("planted"))
        if rows_in(after := self._stored()) != rows_in(before):
            raise Broken(
                "a failed run changed what is stored",
                "it writes in place, and not to a draft or a transaction that it commits last.",
                {"Stored before": before, "Stored after": after},
            )

    def cleans_up(self, items: list[Any]) -> None:
        self._write(items)  # so that what a library opens once is not taken for a leak
        require_tidy(lambda: bool(self._write(items, UpstreamError("planted"))), "after a failure")
