"""`Catch`: a substitute for an item that fails."""

from collections.abc import Callable
from typing import Any

from etlrelay.concurrency._side import snapshot
from etlrelay.core._arguments import require_function
from etlrelay.core._contracts import Traits
from etlrelay.core._describe import Described, describe
from etlrelay.core._errors import require_exceptions
from etlrelay.core._extension import RunProcessor
from etlrelay.core._lift import lift_step
from etlrelay.core._operator import chain_of
from etlrelay.core._plan import Role
from etlrelay.core._protocols import In, Out, Processor
from etlrelay.core._run import Run


class Catch(Described, RunProcessor[In, Out]):
    """Apply `step` to each item. If it raises one of `on`, pass on `replace(item, error)`.

    `replace` gets a copy of the item from before the call.

    >>> list(Catch(int, on=ValueError, replace=lambda item, error: -1).stream(["1", "x"]))
    [1, -1]
    """

    def __init__(
        self,
        step: Callable[[In], Out] | Processor[In, Out],
        on: type[Exception] | tuple[type[Exception], ...] = Exception,
        *,
        replace: Callable[[In, Any], Out],
    ) -> None:
        plan = lift_step(step, as_written=True)
        if any(node.role is Role.STAGE for node in plan):
            raise TypeError(
                f"Catch takes a function of one item, a processor or a chain of them, and "
                f"{describe(step)} works on a whole stream. Put Catch inside it, around the "
                "function that may fail, as in Pipe(Catch(fn, ...))."
            )
        self._step = chain_of(plan)
        self._on = require_exceptions("on", on)
        self._replace = require_function(replace, "replace", "the item", "the error")

    def traits(self) -> Traits:
        return Traits(inner=[self._step])

    def bind(self, run: Run, /) -> Callable[[In], Out]:
        process: Callable[[In], Out] = run.bind(self._step)

        def caught(item: In) -> Out:
            original = snapshot(item)
            try:
                return process(item)
            except self._on as error:
                return self._replace(original, error)

        return caught
