"""What to tell a user whose values may not be read as they were meant.

Every option in a message has been tried on the sample, and is spelt so that it can be pasted.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from more_itertools import first_true, map_reduce
from pyarrow import types as is_

from etlrelay.core.describe import describe
from etlrelay.formats.text.columns import Column, dotted
from etlrelay.formats.text.fixes import convention, distinct, fixes, may_be_value
from etlrelay.formats.text.names import is_value, listed
from etlrelay.formats.text.options import Fix, ValueOptions
from etlrelay.tables.values.constants import strings
from etlrelay.tables.values.types import is_number, is_text, spell

Plan = Mapping[str, Fix]  # by column

# A column's cause is that of the first option here that it needs.
_CAUSES = {
    "date_format": "dates",
    "currency": "amounts",
    "decimal": "numbers",
    "thousands": "numbers",
    "types": "values",
    "null_values": "markers",
    "trim": "padded values",
}
_GLANCE = 10  # distinct values, by which a column is taken for plain text without a search
_is_total = re.compile(r"(?:grand |sub)?totals?:?|sum:?", re.IGNORECASE).fullmatch
_OR = ". For the other reading, pass "
_QUIETLY = "To keep a column as text quietly, declare it as str."


class Adviser:
    """`sample` has the first rows as text, and `columns` what was made of them."""

    def __init__(
        self, options: ValueOptions, sample: Mapping[str, pa.Array], columns: Sequence[Column]
    ) -> None:
        self._options, self._sample = options, sample
        self._columns = {column.name: column for column in columns}

    def texts(self) -> list[Column]:
        """The columns that this sample has made text, though they may be meant as values."""
        return [
            column
            for name, column in self._columns.items()
            if is_text(column.kind) and not column.declared and name not in self._options.known
            if any(map(may_be_value, self._sample[name].unique()[:_GLANCE].drop_null().to_pylist()))
        ]

    def warnings(self, texts: Sequence[Column]) -> Iterator[str]:
        """One for each kind of cause. `texts` are the text columns to look into."""
        found = {c.name: fixes(self._options, c, self._sample[c.name]) for c in texts}
        yield from self._on_notations({name: each for name, each in found.items() if each})
        yield from self._on_strays([column for column in texts if not found[column.name]])
        yield from self._on_integers()
        marks = {convention(each[0]) for each in found.values() if len(each) == 1}
        yield from self._on_dots(has_decimal_commas="," in marks)

    def on_misfits(self, column: Column, values: pa.Array) -> str:
        """How to read `values`, which do not fit `column`, along with its sample."""
        name = column.name
        text = pa.concat_arrays([self._sample[name], values])
        found = fixes(self._options, column, text)
        as_text = self._spelt({name: {"types": pa.string()}})["types"]
        if not found:
            return f"Pass {as_text} to the reader to keep it as text."
        ways = [", ".join(self._spelt({name: fix}).values()) for fix in found[:2]]
        advice = f"Pass {_OR.join(ways)}."
        return advice if column.declared else f"{advice} To keep it as text, pass {as_text}."

    def _on_notations(self, found: dict[str, list[Fix]]) -> Iterator[str]:
        settled = Counter(convention(each[0]) for each in found.values() if len(each) == 1)
        for name, each in found.items():
            found[name] = [fix for fix in each if settled[convention(fix)]] or each
        likely = {name: each[0] for name, each in found.items()}
        other = {name: each[:2][-1] for name, each in found.items()}
        spelt = self._spelt(likely)
        plans = [(likely, spelt), (other, spelt if other == likely else self._spelt(other))]
        for cause, names in map_reduce(found, lambda name: _cause(likely[name])).items():
            is_ambiguous = any(other[name] != likely[name] for name in names)
            ways = dict.fromkeys(_needed(*each, names) for each in plans[: 1 + is_ambiguous])
            example = self._example(names[0])
            loss = ", which keeps the instant but not the offset" * ("UTC" in next(iter(ways)))
            yield (
                f"{listed(names)} kept as text because of {cause} such as {describe(example)}. "
                f"Pass {_OR.join(ways)}{loss}. {_QUIETLY}"
            )

    def _example(self, name: str) -> str:
        column = self._columns[name]
        texts = distinct(column, self._sample[name])
        return first_true(texts, texts[0], lambda text: not is_value(text, column.notation))

    def _on_strays(self, columns: Sequence[Column]) -> Iterator[str]:
        strays = {c.name: stray for c in columns if (stray := self._stray(c)) is not None}
        if strays:
            yield (
                f"{listed(list(strays))} kept as text because of a few values such as "
                f"{describe(next(iter(strays.values())))}. Mend those, or declare the column's "
                f"type and set their rows aside with rejects=. {_QUIETLY}"
            )

    def _stray(self, column: Column) -> str | None:
        """A word that spoils a column of values, if such words are rare or label a total."""
        text = column.cleaned(self._sample[column.name]).drop_null()
        strays = []
        for each in distinct(column, text):
            if not is_value(each, column.notation):
                strays.append(each)
                if len(strays) > 3 or column.notation.declared_number(each) is not None:
                    return None  # text, or codes such as 007
        count = pc.is_in(pc.ascii_trim(text, " "), strings(strays)).true_count
        if count == 1 < len(text):
            # Whole numbers are often labels, among which a word is at home; fractions are not.
            has_fractions = len(text) > 3 and any(map(is_value, dotted(text[:_GLANCE])))
            if has_fractions or _is_total(strays[0]):
                return strays[0]
        return strays[0] if strays and 20 * count <= len(text) else None

    def _on_integers(self) -> Iterator[str]:
        """Integers that also fit the `date_format` for all columns, as with %Y%m%d."""
        plan = {
            name: {"date_format": column.notation.date_formats}
            for name, column in self._columns.items()
            if column.kind == pa.int64() and not column.declared and name not in self._options.known
            if column.notation.date_formats and _fit_as_dates(column, self._sample[name])
        }
        if plan:
            yield (
                f"{listed(list(plan))} read as integers, though they fit the date format. For "
                f"dates, pass {self._spelt(plan)['date_format']}. Or else declare them as int."
            )

    def _on_dots(self, *, has_decimal_commas: bool) -> Iterator[str]:
        """Numbers in which every dot could mark thousands, where there is cause to think so."""
        names = []
        for name, column in self._columns.items():
            is_doubtful = column.notation.dot_may_group or is_.is_integer(column.kind)
            is_doubtful = has_decimal_commas or (column.declared and is_doubtful)
            is_told = self._options.get("decimal", name) or self._options.get("thousands", name)
            if is_number(column.kind) and is_doubtful and not is_told:
                doubting = replace(column.notation, dot_may_group=True)
                texts = [text.strip(" ") for text in dotted(column.cleaned(self._sample[name]))]
                if texts and all(map(doubting.is_ambiguous, texts)):  # noqa: SIM102
                    if not column.convert(self._sample[name])[1]:  # or else an error follows
                        names.append(name)
        if names:
            grouped, plain = (
                self._spelt({name: {option: "."} for name in names})[option]
                for option in ("thousands", "decimal")
            )
            yield (
                f"{listed(names)} read with the dot as a decimal point, but it could mark "
                f"thousands. Pass {grouped}{_OR}{plain}."
            )

    def _spelt(self, plan: Plan) -> dict[str, str]:
        """Each option that `plan` needs, as an argument that takes the place of any given one."""
        options, spelt = self._options, {}
        for option in _CAUSES:
            values = {name: fix[option] for name, fix in plan.items() if option in fix}
            if not values:
                continue
            shared = next(iter(values.values()))
            if option == "trim":
                value: Any = True
            elif option == "types":
                value = options.declared.types | values
            elif self._suits_all(options, plan, option, shared):
                value, options = shared, options.with_option(option, shared)
            else:
                value = {n: v for n, v in (self._kept(option) | values).items() if v}
            spelt[option] = f"{option}={_code(value, option)}"
        return spelt

    def _kept(self, option: str) -> dict[str, Any]:
        """The given `option`, by column."""
        if isinstance(given := self._options.given.get(option), dict):
            return given
        columns = self._columns.values()
        return {
            c.name: given for c in columns if option != "date_format" or is_.is_temporal(c.kind)
        }

    def _suits_all(self, options: ValueOptions, plan: Plan, option: str, value: Any) -> bool:
        """True if giving `value` for the whole file reads the sample just as `plan` does."""
        if options.given.get(option) or any(f.get(option, value) != value for f in plan.values()):
            return False
        if option == "null_values":
            # A word may be data in rows still to come. A spreadsheet's error never is.
            return all(marker.startswith("#") for marker in value) and not any(
                pc.is_in(pc.ascii_trim(text, " "), strings(value)).true_count
                for name, text in self._sample.items()
                if option not in plan.get(name, ())
            )
        wide = options.with_option(option, value)
        with suppress(ValueError):  # such as one mark for both decimal= and thousands=
            return all(
                self._reading(wide, name, fix) == self._reading(options, name, fix)
                for name in self._sample
                if option not in (fix := plan.get(name, {}))
            )
        return False

    def _reading(self, options: ValueOptions, name: str, fix: Fix) -> tuple[Any, ...]:
        text = self._sample[name]
        values, misfits = options.column(name, text, fix).convert(text)
        # As text, since NaN is not equal to itself.
        return values.type, misfits, values.cast(pa.string()) if is_number(values.type) else values


def _needed(plan: Plan, spelt: dict[str, str], names: Sequence[str]) -> str:
    """The arguments for the columns `names`, and for any others that those arguments declare."""
    needed = [plan[name] for name in names]
    if any("types" in fix for fix in needed):
        needed += [fix for fix in plan.values() if "types" in fix]
    return ", ".join(code for option, code in spelt.items() if any(option in fix for fix in needed))


def _cause(fix: Fix) -> str:
    return next(cause for option, cause in _CAUSES.items() if option in fix)


def _fit_as_dates(column: Column, sample: pa.Array) -> bool:
    notation, texts = column.notation, distinct(column, sample)
    return bool(texts) and all(
        (moment := notation.formatted_moment(text))
        and text in map(moment.strftime, notation.date_formats)
        for text in texts
    )


def _code(value: Any, option: str) -> str:
    """`value` as it is written in a call."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{k!r}: {_code(v, option)}" for k, v in value.items()) + "}"
    if isinstance(value, tuple):
        return repr(value[0] if option == "date_format" and len(value) == 1 else list(value))
    if not isinstance(value, pa.DataType):
        return repr(value)
    if (name := spell(value)) in ("int", "float", "str", "bool", "date", "datetime"):
        return name
    if is_.is_timestamp(value):
        return f"pa.timestamp({', '.join(map(repr, filter(None, (value.unit, value.tz))))})"
    if is_.is_decimal(value):
        return f"pa.{name}"
    return f"pa.{name}()" if name.isidentifier() else f"pa.type_for_alias({name!r})"
