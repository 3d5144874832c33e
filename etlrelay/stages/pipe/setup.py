"""`Pipe(setup=)` for an op that blocks: a value for each thread, which lasts as long as the run."""

from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from functools import partial
from threading import get_ident
from typing import Any

from etlrelay.core.describe import describe
from etlrelay.core.extension import RunProcessor
from etlrelay.core.kinds import refuse_coroutine
from etlrelay.core.run import Run
from etlrelay.runtime.retry import Fatal


def outcome_of(run: Run) -> tuple[Any, Any, Any]:
    """The arguments of `__exit__`."""
    error = run.error
    return (None, None, None) if error is None else (type(error), error, error.__traceback__)


class WithSetup(RunProcessor[Any, Any]):
    def __init__(self, op: Callable[[Any, Any], Any], setup: Callable[[], Any]) -> None:
        self._op, self._setup = op, setup

    def __repr__(self) -> str:
        return describe(self._op)

    def bind(self, run: Run, /) -> Callable[[Any], Any]:
        return lambda item: self._op(item, self.value_in(run))

    def values(self, run: Run, item: Any) -> Iterator[Any]:
        """For a generator function, which may be started on one thread and run on another."""
        yield from self._op(item, self.value_in(run))

    def value_in(self, run: Run) -> Any:
        return run.resource((self, run.place, get_ident()), partial(self._set_up, run))

    def _set_up(self, run: Run) -> Any:
        try:
            value = refuse_coroutine(self._setup(), f"setup={describe(self._setup)}")
            if not isinstance(value, AbstractContextManager):
                if isinstance(value, AbstractAsyncContextManager):
                    raise TypeError(
                        f"setup={describe(self._setup)} gives an async context manager, which "
                        f"only an async op can enter. Make {self!r} an `async def` function."
                    )
                return value
            entered = value.__enter__()
        except Exception as error:
            raise Fatal(error) from None
        run.cleanup(lambda: value.__exit__(*outcome_of(run)))
        return entered
