"""Which saved state is which step's: by its name, or else by its kind and its settings."""

import json
import os
import sqlite3
import threading
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Set
from dataclasses import dataclass
from dis import Instruction, get_instructions, hasname
from enum import Enum
from functools import partial
from hashlib import sha256
from pathlib import Path
from types import CodeType
from typing import Any

from more_itertools import unique_everseen

from etlrelay.checkpoints.plain import SURE
from etlrelay.checkpoints.state import State
from etlrelay.core.inspect import Side, inner_plans
from etlrelay.core.plan import Node, Plan, Role

Record = dict[str, Any]

_CONSTANTS = ("LOAD_CONST", "LOAD_SMALL_INT", "RETURN_CONST", "LOAD_COMMON_CONSTANT", "KW_NAMES")


def lasting_nodes(plan: Plan, seen: set[int] | None = None) -> Iterator[Node]:
    """The steps and sinks that go on from one segment to the next."""
    seen = set() if seen is None else seen
    for node in plan:
        if node.per_segment:
            continue
        if node.role is not Role.SOURCE:
            yield node
        for inner in inner_plans(node):
            if inner[0].role is not Role.SOURCE:  # which is read whole, whatever the segments
                yield from lasting_nodes(inner, seen)
        for side in node.traits.inner:
            if isinstance(side, Side) and id(side._plan) not in seen:
                seen.add(id(side._plan))
                yield from lasting_nodes(side._plan, seen)


@dataclass(frozen=True)
class Claim:
    node: Node
    name: str | None
    settings: str  # a digest of its kind and settings, but for the functions among them
    code: str  # and one with those

    @property
    def key(self) -> str:
        return self.name or f"{type(self.node.part).__name__}-{self.code[:8]}"


def claims_of(plan: Plan) -> list[Claim]:
    claims = [_claim_of(node) for node in lasting_nodes(plan) if node.traits.stateful]
    counts = Counter(claim.key for claim in claims)
    for claim in claims:
        if counts[claim.key] > 1:
            raise ValueError(
                f"two steps of this pipeline are {claim.node.label}, so a checkpoint could not "
                "tell whose state is whose. Make them two objects, each with a name= of its own."
            )
    return claims


def _claim_of(node: Node) -> Claim:
    traits, part = node.traits, node.part
    if not isinstance(traits.name, str | None) or traits.name == "":
        raise ValueError(f"name must be text, not {traits.name!r}")
    kind = next(base for base in type(part).__mro__ if "traits" in vars(base))
    settings = traits.settings
    if settings is None and traits.name is None:  # a step holds nothing but its configuration
        settings = {k: v for k, v in getattr(part, "__dict__", {}).items() if not _is_container(v)}
    digests = (
        sha256(json.dumps([kind.__name__, _form(settings, code=code)]).encode()).hexdigest()[:16]
        for code in (False, True)
    )
    return Claim(node, traits.name, *digests)


def digest_of(steps: Plan) -> str:
    """Tells some steps from others, by how they read and by what their lambdas mention."""
    forms = [[node.label, _form(getattr(node.part, "target", None), code=True)] for node in steps]
    return sha256(json.dumps(forms).encode()).hexdigest()[:16]


def _is_container(value: object) -> bool:
    return isinstance(value, list | dict | set)


def _form(value: Any, *, code: bool, depth: int = 10) -> Any:
    """A JSON value that is the same for the same setting in any process, and mostly any Python."""
    inner = partial(_form, code=code, depth=depth - 1)
    if type(value) in SURE or isinstance(value, Enum) or hasattr(value, "isoformat"):
        return repr(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not depth:
        return None
    if isinstance(value, Mapping):
        return sorted(json.dumps([inner(k), inner(v)]) for k, v in value.items())
    if isinstance(value, Set):
        return sorted(json.dumps(inner(each)) for each in value)
    if isinstance(value, list | tuple):
        return list(map(inner, value))
    if not callable(value):
        return type(value).__name__
    if not code:
        return "a function"
    if isinstance(value, partial):
        return inner((value.func, value.args, value.keywords))
    if type(value).__module__ == "operator":
        return repr(value)
    name = getattr(value, "__name__", type(value).__name__)
    if name != "<lambda>":
        return name
    # All lambdas have one name, so they go by what they mention. Bytecode differs between Pythons.
    captured = (cell.cell_contents for cell in value.__closure__ or ())
    steps = list(_instructions(value.__code__))
    if any(each.opname == "FOR_ITER" for each in steps):  # which Pythons order and repeat unalike
        steps = sorted(unique_everseen(steps, lambda s: (s.positions, s.argrepr)), key=_end_of)
    written = (each.argval for each in steps if each.opname in _CONSTANTS)
    return [
        list(unique_everseen(each.argval for each in steps if each.opcode in hasname)),
        _literals(tuple(written)),
        [each for each in (*captured, *(value.__defaults__ or ())) if isinstance(each, str)],
    ]


def _instructions(code: CodeType) -> Iterator[Instruction]:
    """With those of comprehensions, which some Pythons compile apart."""
    for step in get_instructions(code):
        is_unread = step.opname == "KW_NAMES"  # by Python 3.11
        yield step._replace(argval=code.co_consts[step.arg or 0]) if is_unread else step
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _end_of(step: Instruction) -> tuple[int, int]:
    """Its place in the text."""
    at = step.positions
    return (at.end_lineno or 0, at.end_col_offset or 0) if at else (0, 0)


def _literals(constant: Any) -> list[str]:
    """Without None, True and False, which compilers also add by themselves."""
    if isinstance(constant, slice):
        constant = constant.start, constant.stop, constant.step
    if isinstance(constant, tuple | frozenset):
        found = [literal for each in constant for literal in _literals(each)]
        return found if isinstance(constant, tuple) else sorted(found)
    return [repr(constant)] if type(constant) in SURE - {bool, type(None)} else []


class States:
    """The states of a run's steps. `records` is what the checkpoint's header keeps of them."""

    def __init__(
        self,
        claims: list[Claim],
        saved: Mapping[str, Record],
        dropping: Collection[str],
        database: sqlite3.Connection,
        folder: Path,
    ) -> None:
        self._database, self._lock = database, threading.RLock()
        self._claims = {id(claim.node.part): claim for claim in claims}
        self._open: dict[tuple[str, str], State] = {}
        left: dict[str, Record] = json.loads(json.dumps(saved))
        self.records: dict[str, Record] = {}
        for claim in sorted(claims, key=lambda claim: claim.key not in left):
            found = _saved_key(claim, left, claims)
            self.records[claim.key] = {
                "kind": type(claim.node.part).__name__,
                "is_named": claim.name is not None,
                "settings": claim.settings,
                "code": claim.code,
                "parts": {} if found is None else left.pop(found)["parts"],
            }
        numbers = (p["number"] for record in saved.values() for p in record["parts"].values())
        self._last_number = max(numbers, default=0)
        for key, record in left.items():
            size = sum(part["keys"] for part in record["parts"].values())
            if size and key not in dropping:
                raise _unclaimed(folder, key, record, size, is_changed=key in self.records)
            for part in record["parts"].values():
                database.execute("DELETE FROM states WHERE state = ?", (part["number"],))

    def of(self, node: Node, part: str) -> State | None:
        if (claim := self._claims.get(id(node.part))) is None:
            return None
        with self._lock:
            if (key := (claim.key, part)) not in self._open:
                parts = self.records[claim.key]["parts"]
                if part not in parts:
                    self._last_number += 1
                    parts[part] = {"number": self._last_number, "keys": 0, "ranks": 0}
                self._open[key] = State(self._database, self._lock, parts[part], node.label)
            return self._open[key]

    def write(self) -> None:
        for state in self._open.values():
            state.write()


def _saved_key(claim: Claim, left: Mapping[str, Record], claims: list[Claim]) -> str | None:
    alike = {key: record for key, record in left.items() if record["settings"] == claim.settings}
    if claim.key in left or claim.name is None:
        return claim.key if claim.key in alike else None
    # A step that has just been given a name keeps the state that it had without one.
    keys = {each.key for each in claims}
    free = [key for key, record in alike.items() if not record["is_named"] and key not in keys]
    free = [key for key in free if alike[key]["code"] == claim.code] or free
    rivals = [
        each
        for each in claims
        if each.name
        and each.key not in left
        and (each.settings, each.code) == (claim.settings, claim.code)
    ]
    return free[0] if len(free) == len(rivals) == 1 else None


def _unclaimed(
    folder: Path, key: str, record: Record, size: int, *, is_changed: bool
) -> ValueError:
    cause = (
        "whose step now has other settings. Put them back"
        if is_changed
        else "that no step of this pipeline claims: its step was changed or removed. Put it back"
    )
    harmless = "only its function or Python's version has changed"
    rename = "" if record["is_named"] else f" (if {harmless}, give it a name=)"
    return ValueError(
        f"the checkpoint {folder} holds the state {key!r}, of a {record['kind']} with "
        f"{size:,} keys, {cause}{rename}; or drop that state on purpose, with "
        f"Checkpoint(..., drop_state=[{key!r}])."
    )
