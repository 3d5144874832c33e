"""The source that resumes in place of a pipeline's own: itself, a list, or several in turn."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, count
from typing import Any

from more_itertools import unique_everseen

from etlrelay.checkpoints.claims import digest_of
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
    if _is_concat(source):
        return _InTurn(list(_flattened((source,))))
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


def _is_concat(node: Node) -> bool:
    part = node.part
    return isinstance(part, Concat) and node.uses_hook and type(part).read_in is Concat.read_in


def _flattened(plan: Plan) -> Iterator[Plan]:
    """So that a source keeps its position, however the `Concat`s around it are nested."""
    if not _is_concat(plan[0]):
        yield plan
        return
    for inner in inner_plans(plan[0]):
        yield from _flattened((*inner, *plan[1:]))


class _InTurn(ResumableSource[Any]):
    """`Concat`. Each source has a split that is named for its origin, and one for each of its own.

    So sources may be added, removed and reordered. Those with one origin, as lists have, go by
    the steps behind them, and then by their order.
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
        saved, steps = position or {}, [digest_of(plan[1:]) for plan, _ in self._sources]
        known = saved.get("steps", {})
        names = self._names(run, steps, known, saved.get("sources", []))
        new = [at for at, name in enumerate(names) if name not in saved]
        if new and {*saved.get("sources", ())} - {*names}:
            raise ValueError(
                f"the checkpoint has read a source that this Concat lacks, and not "
                f"{self._sources[new[0]][0][0].label}, which may be the same one in a new place. "
                "If it is not, run once without the old one before you add it."
            )
        known = known | dict(zip(names, steps, strict=True))
        yield NO_ITEM, Splits({names[at]: [None] for at in new}, sources=names, steps=known)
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

    def _names(
        self, run: Run, steps: list[str], known: dict[str, str], latest: list[str]
    ) -> list[str]:
        """`known` has the steps that each name had, and `latest` the names of the last run."""
        origins = [
            origin_record(run.complete(source.origin))["digest"][:16] for _, source in self._sources
        ]
        free = defaultdict[tuple[str, str], list[str]](list)
        for name in unique_everseen([*latest, *known]):
            free[name[:16], known.get(name, "")].append(name)
        sought = zip(origins, steps, strict=True)
        names = [free[each].pop(0) if free[each] else "" for each in sought]
        taken = set(names)
        for at, origin in enumerate(origins):
            if not names[at]:  # it is new, or its steps were edited
                numbered = (f"{origin}-{number}" for number in count(1))
                alike = chain((name for name in latest if name.startswith(origin)), numbered)
                names[at] = next(name for name in alike if name not in taken)
                taken.add(names[at])
        return names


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
        position = position if is_whole else Splits(position.made())
        position = as_json(position if self._complete is None else self._complete(position))
        moved = Splits(dict.fromkeys(self._splits) if is_whole else {})
        if not isinstance(position, dict):
            return Splits(moved, **{self._name: [position]})
        for name, at in position.items():
            self._splits.add(split := self._prefix + name)
            moved[split] = [at] if is_whole or at is not None else None
        return Splits(moved, **{self._name: []})
