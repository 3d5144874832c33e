"""`Pipeline`: a chain that is complete, and so can be run or drawn."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self

from more_itertools import flatten

from etlrelay.core.describe import describe
from etlrelay.core.errors import info_log
from etlrelay.core.inspect import sides_of
from etlrelay.core.lift import Adapter, Function, expression, lift_sink, lift_source, lift_step
from etlrelay.core.plan import Node, Plan, Role
from etlrelay.core.protocols import Processor, Sink, Source, Stage
from etlrelay.core.run import Run
from etlrelay.core.summary import Summary

if TYPE_CHECKING:
    from concurrent.futures import Executor

_DIRECTIONS = ("TD", "TB", "BT", "LR", "RL")
_CLASSES = {Role.SOURCE: "read", Role.SINK: "write"}
_STYLES = (
    "classDef read fill:#dbeafe,stroke:#2563eb,color:#0b2a5b;",
    "classDef transform fill:#e5e7eb,stroke:#4b5563,color:#111827;",
    "classDef write fill:#dcfce7,stroke:#16a34a,color:#052e16;",
    "classDef data fill:#fef3c7,stroke:#d97706,color:#451a03;",
)
# Whatever Mermaid could read as syntax, HTML or Markdown. An underscore inside a word is safe.
_SPECIAL = re.compile(r"[^\w ,.'=/()+-]|(?<![^\W_])_|_(?![^\W_])|^[ +-]|(?<=\d)[.)](?= )")


class Drawable(ABC):
    """Shows as a diagram in Jupyter."""

    @abstractmethod
    def to_mermaid(self) -> str: ...

    def _repr_markdown_(self) -> str:
        return f"```mermaid\n{self.to_mermaid()}\n```"


def quote(text: str) -> str:
    """`text` as a label that stays text.

    >>> print(quote('a_b "<i>"'))
    "a_b #34;#60;i#62;#34;"
    """
    return '"' + (_SPECIAL.sub(lambda match: f"#{ord(match[0])};", text) or " ") + '"'


def flowchart(direction: str, lines: Iterable[str]) -> str:
    if direction not in _DIRECTIONS:
        raise ValueError(f"direction must be one of {', '.join(_DIRECTIONS)}, not {direction!r}")
    return "\n    ".join([f"flowchart {direction}", *lines, *_STYLES])


def chain_diagram(plan: Plan, direction: str) -> str:
    boxes: list[str] = []
    edges: list[str] = []

    def draw(chain: Plan, previous: str | None) -> None:
        for node in chain:
            box = f"n{len(boxes)}"
            boxes.append(f"{box}[{quote(node.label)}]:::{_CLASSES.get(node.role, 'transform')}")
            if previous is not None:
                edges.append(f"{previous} --> {box}")
            for side in sides_of((node,)):
                draw(side._plan, box)
            previous = box

    draw(plan, None)
    return flowchart(direction, boxes + edges)


class Segmenter(ABC):
    """What the core knows of a `Checkpoint`."""

    @abstractmethod
    def _drain(self, run: Run, plan: Plan, driver: Callable[[float], Any] | None) -> None:
        """Move every item, in segments that each commit.

        With an executor, `driver` takes the rows of a segment, and gives the source's pump.
        """


class Pipeline(Drawable):
    """A source, steps and a sink, ready to run any number of times.

    >>> from etlrelay import sink, source
    >>> show = sink(lambda items: print(list(items)))
    >>> Pipeline(source([-1, 2]), [abs], show) == source([-1, 2]) | abs | show
    True
    >>> Pipeline(source([-1, 2]), [abs], show).run()
    [1, 2]
    """

    def __init__(
        self,
        source: Source[Any],
        processors: Sequence[Processor[Any, Any] | Stage[Any, Any] | Callable[[Any], Any]],
        sink: Sink[Any],
    ) -> None:
        self._plan = (*lift_source(source), *flatten(map(lift_step, processors)), *lift_sink(sink))

    @classmethod
    def _of(cls, plan: Plan) -> Self:
        pipeline = cls.__new__(cls)
        pipeline._plan = plan
        return pipeline

    @property
    def source(self) -> Source[Any]:
        return _operand_of(self._plan[0])  # type: ignore[no-any-return]

    @property
    def processors(
        self,
    ) -> tuple[Processor[Any, Any] | Stage[Any, Any] | Callable[[Any], Any], ...]:
        """Every step between the source and the sink, however the chain was put together."""
        return tuple(map(_operand_of, self._plan[1:-1]))

    @property
    def sink(self) -> Sink[Any]:
        return _operand_of(self._plan[-1])  # type: ignore[no-any-return]

    def run(
        self,
        *,
        checkpoint: Segmenter | None = None,
        summary: Summary | None = None,
        executor: "Executor | None" = None,
    ) -> None:
        """Move every item from the source to the sink, on the calling thread.

        A `checkpoint` commits as it goes, and resumes. A `summary` is filled with the counts. The
        workers of an `executor` share the source's splits, and the result is the same.
        """
        with _watching(run := Run(self._plan), summary), run:
            self._drain(run, checkpoint, executor)

    async def arun(
        self,
        *,
        checkpoint: Segmenter | None = None,
        summary: Summary | None = None,
        executor: "Executor | None" = None,
    ) -> None:
        """Run without blocking the caller's event loop. Async steps run on that loop."""
        from etlrelay.core.aio import RunThread

        with _watching(run := Run(self._plan), summary):
            await RunThread(run._scope, partial(self._drain, run, checkpoint, executor)).result()

    def _drain(self, run: Run, checkpoint: Segmenter | None, executor: object = None) -> None:
        if not isinstance(checkpoint, Segmenter | None):
            raise TypeError(f"checkpoint must be Checkpoint(path), not {describe(checkpoint)}")
        driver = None
        if executor is not None:
            kind = import_module("etlrelay.executors.driver").Driver
            driver = partial(kind, executor, run, self._plan)
        if checkpoint is not None:
            checkpoint._drain(run, self._plan, driver)
        elif driver is not None:
            driver().drain_all()
        else:
            run.drain(self._plan)

    def to_mermaid(self, direction: str = "TD") -> str:
        """A Mermaid flowchart of the pipeline and its side sinks."""
        return chain_diagram(self._plan, direction)

    def __repr__(self) -> str:
        return expression(self._plan)

    def __eq__(self, other: object) -> bool:
        return self._plan == other._plan if isinstance(other, Pipeline) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._plan)


def _watching(run: Run, summary: Summary | None) -> AbstractContextManager[None]:
    if summary is not None and not isinstance(summary, Summary):
        raise TypeError(f"summary must be Summary(), not {describe(summary)}")
    if log := info_log():
        return _logging(run, summary or Summary(), log)
    run._scope.summary = summary
    return nullcontext() if summary is None else summary._filling()


@contextmanager
def _logging(run: Run, summary: Summary, log: Callable[[str], None]) -> Iterator[None]:
    run._scope.summary = summary
    log(f"started {(name := expression(run.plan))}")
    try:
        with summary._filling():
            yield
    finally:
        if summary.error is None and run.ledger is None:
            log(f"committed {name}")
        outcome = "finished" if summary.error is None else f"{type(summary.error).__name__} ended"
        log(
            f"{outcome} {name} after {summary.seconds:.2f} s: {summary.read:,} read, "
            f"{summary.written:,} written, {summary.rejected:,} rejected"
        )


def _operand_of(node: Node) -> Any:
    """The user's own object or function, wherever that alone stands for `node`."""
    part = node.part.target if isinstance(node.part, Function) else node.part
    lifter = {Role.SOURCE: lift_source, Role.SINK: lift_sink}.get(node.role, lift_step)
    with suppress(TypeError):
        if not isinstance(part, Adapter) and lifter(part) == (node,):
            return part
    return import_module("etlrelay.core.operator").chain_of((node,))
