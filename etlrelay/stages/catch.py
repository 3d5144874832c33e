"""`Catch`: a substitute for an item that fails."""

from collections.abc import Callable
from typing import Any

from etlrelay.core.contracts import Traits
from etlrelay.core.describe import Described, describe
from etlrelay.core.errors import require_exceptions
from etlrelay.core.extension import RunProcessor
from etlrelay.core.lift import lift_step, require_function
from etlrelay.core.operator import chain_of
from etlrelay.core.plan import Role
from etlrelay.core.protocols import In, Out, Processor
from etlrelay.core.run import Run
from etlrelay.runtime.copies import snapshot


class Catch(Described, RunProcessor[In, Out]):
    """Apply `step` to each item. If it raises one of `on`, pass on `replace(item, error)`.

    `replace` gets a copy of the item from before the call.

    `step` is a processor, or a chain of them.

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
        return Traits(inner=[self._step], stateless=True, parallel=True)

    def bind(self, run: Run, /) -> Callable[[In], Out]:
        process: Callable[[In], Out] = run.bind(self._step)

        def caught(item: In) -> Out:
            original = snapshot(item)
            try:
                return process(item)
            except self._on as error:
                return self._replace(original, error)

        return caught
