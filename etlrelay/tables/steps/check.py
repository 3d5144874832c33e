"""`Check`: rules that every row must meet."""

from collections import defaultdict
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from etlrelay.core.contracts import EVERYTHING, Wanted
from etlrelay.core.describe import describe
from etlrelay.runtime.rejects import Rejects
from etlrelay.tables.expr.branches import truth
from etlrelay.tables.expr.tree import Expr
from etlrelay.tables.steps.base import RejectingStep, SetAside, row_at
from etlrelay.tables.steps.computations import Computation, condition_for, without
from etlrelay.tables.values.batch import name_the_row


def _untrue(mask: pa.Array) -> pa.Array:
    return pc.indices_nonzero(pc.invert(truth(mask, len(mask))))


def _breaks(rules: list[str]) -> str:
    return f"the row breaks {', '.join(rules)}"


class Check(RejectingStep):
    """Fail the run on a row for which a rule is false or null, or set the row aside.

    A reject's error names every rule that the row breaks, and a `Summary` counts each.

    >>> from etlrelay import Batch, Collect, col
    >>> check = Check(positive=col("n") > 0, rejects=Rejects(bad := Collect()))
    >>> check.process(Batch.from_rows([{"n": 1}, {"n": -1}])).rows()
    [{'n': 1}]
    >>> bad.items[0]["error"]
    'ValueError: the row breaks positive'
    """

    _usage = "a name for each rule, as in Check(positive=col('amount') >= 0)"

    def __init__(
        self, /, *, rejects: Rejects | None = None, **rules: Expr | Callable[..., object]
    ) -> None:
        super().__init__(rejects)
        if not rules:
            raise ValueError(f"Check needs at least one rule. Write {self._usage}.")
        self._computations = {name: condition_for("Check", rule) for name, rule in rules.items()}
        self._uses = tuple(
            sorted({name for each in self._computations.values() for name in each.columns})
        )

    def needs(self, later: Wanted, /) -> Wanted:
        return later.every_row(also=self._uses) if self._rejects is None else EVERYTHING

    def _apply_to_table(self, table: pa.Table, set_aside: SetAside | None) -> pa.Table:
        if set_aside is None:
            self._require_columns_in(table)
            return table
        broken: defaultdict[int, dict[str, str]] = defaultdict(dict)
        for name, rule in self._computations.items():
            for index, reason in self._breaches(rule, table).items():
                broken[index][name] = name + reason
        for index in sorted(broken):
            set_aside(index, ValueError(_breaks([*broken[index].values()])), [*broken[index]])
        return without(table, list(broken))

    def _breaches(self, rule: Computation, table: pa.Table) -> dict[int, str]:
        """The rows that break `rule`, each with the reason if the rule itself failed on it."""
        failed: dict[int, str] = {}

        def reject(index: int, error: Exception) -> None:
            if self._rejects is None or not isinstance(error, self._rejects._on):
                raise error
            failed[index] = f" ({type(error).__name__}: {error})"

        untrue = _untrue(rule.of_good_rows(table, reject)).to_pylist()
        if failed:
            others = [index for index in range(len(table)) if index not in failed]
            untrue = [others[index] for index in untrue]
        return failed | dict.fromkeys(untrue, "")

    def _require_columns_in(self, table: pa.Table) -> None:
        untrue = {name: _untrue(rule.of(table)) for name, rule in self._computations.items()}
        firsts = {name: indices[0].as_py() for name, indices in untrue.items() if len(indices)}
        if not firsts:
            return
        index = min(firsts.values())
        rules = {name: self._computations[name] for name, first in firsts.items() if first == index}
        used = dict.fromkeys(name for rule in rules.values() for name in rule.columns)
        values = row_at(table.select(list(used)), index)
        error = ValueError(
            f"{_breaks([f'{name} ({rule!r})' for name, rule in rules.items()])} with "
            f"{describe(values)}. To set such rows aside, pass rejects=Rejects(sink) to Check."
        )
        name_the_row(error, table, index, used)
        raise error
