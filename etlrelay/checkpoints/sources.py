"""The source that resumes in place of a pipeline's own: itself, a list, or several in turn."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from etlrelay.checkpoints.listed import Listed
from etlrelay.checkpoints.store import as_json, origin_record
from etlrelay.core.contracts import Wanted, still_holds
from etlrelay.core.extension import NO_ITEM, ResumableSource, Splits, require_pair, resumed
from etlrelay.core.functions import SequenceSource
from etlrelay.core.inspect import inner_plans
from etlrelay.core.kinds import rows_in
from etlrelay.core.operator import chain_of
from etlrelay.core.plan import Node, Plan, Role, optimise
from etlrelay.core.run import Run
from etlrelay.core.stream import close_iterator
from etlrelay.stages.merge import Concat


def resumable(source: Node) -> ResumableSource[Any]:
    part = source.part
    if isinstance(part, SequenceSource):
        return Listed(part.target)
    if isinstance(part, Concat) and source.uses_hook and type(part).read_in is Concat.read_in:
        return _InTurn(inner_plans(source))
    fix = (
        "Read a FileSource, a SqlSource with cursor=, a list or an etlrelay.ext.ResumableSource. "
        "To commit as it goes without resuming, pass Checkpoint(None, ...)."
    )
    if not isinstance(part, ResumableSource):
        raise ValueError(f"{source.label} cannot resume. {fix}")
    if not any(still_holds(part, each, ["read", "read_in"]) for each in ("read_from", "resume_in")):
        raise ValueError(
            f"{source.label} cannot resume, because that would skip its own read(). "
            "Move what that adds into a step after the source."
        )
    return part


class _InTurn(ResumableSource[Any]):
    """`Concat`. Each source has a split that is named for its origin, and one for each of its own.

    So sources may be added, removed and reordered. Those with one origin, as lists have, go by
    their order.
    """

    def __init__(self, plans: list[Plan]) -> None:
        for node in (node for plan in plans for node in plan[1:]):
            if node.role is Role.STAGE or (node.uses_hook and not node.traits.stateless):
                raise ValueError(
                    f"Concat cannot resume a source from behind {node.label}, which may hold "
                    "items back or remember them. Move that step after the Concat."
                )
        self._sources = [(plan, resumable(plan[0])) for plan in plans]

    def origin(self) -> Any:
        return "Concat"

    def resume_in(self, run: Run, position: Any, wanted: Wanted, /) -> Iterator[tuple[Any, Any]]:
        saved, names = position or {}, list(self._names(run))
        new = [at for at, name in enumerate(names) if name not in saved]
        if new and {*saved.get("sources", ())} - {*names}:
            raise ValueError(
                f"the checkpoint has read a source that this Concat lacks, and not "
                f"{self._sources[new[0]][0][0].label}, which may be the same one in a new place. "
                "If it is not, run once without the old one before you add it."
            )
        yield NO_ITEM, Splits({names[at]: [None] for at in new}, sources=names)
        for number, (name, (plan, source)) in enumerate(zip(names, self._sources, strict=True)):
            inner = run.seen_with(place=(*run.place, number), is_afresh=True)
            inner.open_sides(plan[:1])
            process = inner.bind(chain_of(plan[1:])) if plan[1:] else None
            place = _Place(name, saved, source.to_save if isinstance(source, Listed) else None)
            pairs = resumed(source, inner, place.start, optimise(plan, wanted))
            try:
                for item, moved in map(require_pair, pairs):
                    if callable(moved) and process is None:
                        yield item, partial(place.after_rows, moved)
                        continue
                    moved = place.splits(moved(rows_in(item)) if callable(moved) else moved)
                    yield item if process is None or item is NO_ITEM else process(item), moved
            finally:
                close_iterator(pairs, run.error)

    def _names(self, run: Run) -> Iterator[str]:
        alike = Counter[str]()
        for _, source in self._sources:
            alike[digest := origin_record(run.complete(source.origin))["digest"][:16]] += 1
            yield f"{digest}-{alike[digest]}"


class _Place:
    """One source's share of the splits. Its own is `[position]`, or `[]` if that is a dict."""

    def __init__(
        self, name: str, saved: dict[str, Any], complete: Callable[[Any], Any] | None
    ) -> None:
        self._name, self._prefix, self._complete = name, f"{name}/", complete
        self._splits = {each for each in saved if each.startswith(self._prefix)}
        parts = {
            each.removeprefix(self._prefix): at[0]
            for each, at in saved.items()
            if each in self._splits
        }
        [self.start] = saved.get(name, [None]) or [parts]

    def after_rows(self, position_after: Callable[[int], Any], rows: int) -> Splits:
        return self.splits(position_after(rows))

    def splits(self, position: Any) -> Splits:
        is_whole = not isinstance(position, Splits)
        position = as_json(position if self._complete is None else self._complete(position))
        moved = Splits(dict.fromkeys(self._splits) if is_whole else {})
        if not isinstance(position, dict):
            return Splits(moved, **{self._name: [position]})
        for name, at in position.items():
            self._splits.add(split := self._prefix + name)
            moved[split] = [at] if is_whole or at is not None else None
        return Splits(moved, **{self._name: []})
