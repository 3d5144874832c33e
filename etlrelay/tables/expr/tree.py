"""`col`, `when` and `row_count`: how expressions are written."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

from etlrelay.core.describe import describe
from etlrelay.tables.expr.applied import looks_across_rows
from etlrelay.tables.expr.methods import TextMethods, TimeMethods, require
from etlrelay.tables.expr.node import brief, refuse_aggregates
from etlrelay.tables.values.convert import to_column
from etlrelay.tables.values.types import TypeLike, to_type


def _binary(symbol: str, *, reflected: bool = False) -> Callable[[Expr, Any], Expr]:
    def method(self: Expr, other: Any) -> Expr:
        if other is None:
            raise TypeError(
                f"{brief(self)} {symbol} None is null in every row. "
                "Write col(...).is_null(), or ~col(...).is_null()."
            )
        left, right = [self, literal(other)][:: -1 if reflected else 1]
        (start, left_end), (right_start, end) = left._brackets(), right._brackets()
        return Expr(symbol, [left, right], (), [start, f"{left_end} {symbol} {right_start}", end])

    return method


def _both_ways(symbol: str) -> tuple[Callable[[Expr, Any], Expr], Callable[[Expr, Any], Expr]]:
    return _binary(symbol), _binary(symbol, reflected=True)


class Expr(TextMethods, TimeMethods):
    """A computation on columns. Start one with `col(name)`.

    It cannot be changed, pickles, and may have any depth. `operator` is a symbol, a method's name,
    "col", "literal", "neg" or "[]". `operands` are the expressions that it works on, and
    `arguments` are its other arguments.

    Decimals divide to 28 digits, and equal the float that prints as they do. An integer to a
    negative power is a float, or a decimal if the batch also has integers too large for a float. A
    power that is no real number is an error. Durations divide and scale as `timedelta` does. A date
    plus a constant number of days is a date.

    >>> cheap = col("price") < 10
    >>> cheap.operator, cheap.operands, cheap.operands[1].arguments, cheap.columns
    ('<', (col('price'), 10), (10,), frozenset({'price'}))
    """

    __array_ufunc__ = None

    def __bool__(self) -> NoReturn:
        raise TypeError(
            f"{brief(self)} has a value per row, so it cannot be used with and, or, not, in or if. "
            "Use &, |, ~ and .isin(...), with each comparison in parentheses."
        )

    __add__, __radd__ = _both_ways("+")
    __sub__, __rsub__ = _both_ways("-")
    __mul__, __rmul__ = _both_ways("*")
    __truediv__, __rtruediv__ = _both_ways("/")
    __floordiv__, __rfloordiv__ = _both_ways("//")
    __mod__, __rmod__ = _both_ways("%")
    __pow__, __rpow__ = _both_ways("**")
    __and__, __rand__ = _both_ways("&")
    __or__, __ror__ = _both_ways("|")
    __eq__ = _binary("==")  # type: ignore[assignment]
    __ne__ = _binary("!=")  # type: ignore[assignment]
    __lt__ = _binary("<")
    __le__ = _binary("<=")
    __gt__ = _binary(">")
    __ge__ = _binary(">=")

    def __neg__(self) -> Expr:
        before, after = self._brackets()
        return Expr("neg", [self], (), [f"-{before}", after])

    def __invert__(self) -> Expr:
        before, after = self._brackets()
        return Expr("~", [self], (), [f"~{before}", after])

    def __abs__(self) -> Expr:
        return Expr("abs", [self], (), ["abs(", ")"])

    # Or Python would iterate by asking for [0], [1] and so on, for ever.
    __iter__ = None

    def __contains__(self, part: object) -> NoReturn:
        raise TypeError(f"`in` cannot give a value per row. Write .contains({describe(part)}).")

    def __getitem__(self, key: int | str | slice) -> Expr:
        """A key of an object, or an element or slice of text or a list. Out of range is null."""
        shown = repr(require("[...]", key, int | str | slice, "a key, an index or a slice"))
        if isinstance(key, slice):
            ends = [key.start, key.stop, *([] if key.step is None else [key.step])]
            for end in ends:
                require("a slice", end, int | None, "whole numbers")
            key.indices(0)  # which refuses a step of zero
            shown = ":".join("" if end is None else repr(end) for end in ends)
        before, after = self._brackets()
        return Expr("[]", [self], [key], [before, f"{after}[{shown}]"])

    def round(self, digits: int = 0, *, half_up: bool = False) -> Expr:
        """The nearest number with `digits` decimal places, and the even one on a tie.

        With `half_up`, a tie goes away from zero, and a float is taken as it prints.

        A decimal gets just that many places.
        """
        require("round()", digits, int, "a number of digits")
        if require("half_up=", half_up, bool, "True or False"):
            return self._method("round", digits, True, shown=f"{digits}, half_up=True")
        return self._method("round", digits)

    __round__ = round

    def cast(self, type: TypeLike) -> Expr:
        """The value as another type, as by `Cast`. A value that would change is an error."""
        return self._method("cast", to_type(type), shown=describe(type))

    def is_null(self) -> Expr:
        """True where the value is missing."""
        return self._method("is_null")

    def isin(self, values: Iterable[Any]) -> Expr:
        """True where the value is one of `values`."""
        values = [values] if isinstance(values, Expr) else values
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise TypeError(f"isin() takes a list of values: write isin([{values!r}])")
        values = values.to_pylist() if hasattr(values, "to_pylist") else list(values)
        if any(isinstance(value, Expr) for value in values):
            raise TypeError("isin() takes constants. To compare with columns, use == and |.")
        return self._method("isin", tuple(values), shown=describe(values))

    def map(self, mapping: Mapping[Any, Any], default: Any = ...) -> Expr:
        """What `mapping` has for the value. One that it lacks gives `default`, or else an error.

        Null stays null, unless None is a key.
        """
        require("map()", mapping, Mapping, "a dict, such as {'N': 'North'}")
        if isinstance(default, Expr):
            return when(self.isin(mapping) | self.is_null(), self.map(mapping), default)
        values = [*mapping.values(), *([] if default is ... else [default])]
        for value in values:
            require("map()", value, object, "constants")
        shown = describe(mapping) + ("" if default is ... else f", default={describe(default)}")
        return self._method("map", tuple(mapping), to_column(values, "map(...)"), shown=shown)

    def between(self, low: Any, high: Any) -> Expr:
        """True where `low <= value <= high`."""
        if low is None or high is None:
            raise TypeError("between() with None is null in every row. For one end, use >= or <=.")
        return self._method_with("between", low, high)

    def fill_null(self, value: Any) -> Expr:
        """The value, or `value` where it is missing. That is computed only for those rows."""
        return self._method_with("fill_null", value)

    def apply(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Expr:
        """Call a `pyarrow.compute` function on this, and on any expressions among `args`."""
        if not callable(function) or getattr(function, "__objclass__", None) is str:
            raise TypeError(
                f"apply() takes a pyarrow.compute function, not {describe(function)}. "
                "For a Python function of each value, write Derive(name=lambda column: ...)."
            )
        if looks_across_rows(function):
            raise TypeError(
                f"apply({describe(function)}) looks at other rows, so its result would depend on "
                "where a batch happens to end. Keep such state in a stage(...) of your own."
            )
        before, after = self._brackets()
        text = [before, f"{after}.apply({describe(function)}"]
        for arg in args:
            text[-1] += ", " if isinstance(arg, Expr) else f", {describe(arg)}"
            text += [""] * isinstance(arg, Expr)
        text[-1] += "".join(f", {key}={describe(value)}" for key, value in kwargs.items()) + ")"
        operands = [self, *(arg for arg in args if isinstance(arg, Expr))]
        places = tuple(... if isinstance(arg, Expr) else arg for arg in (self, *args))
        return Expr("apply", operands, (function, places, kwargs), text)

    def _aggregate(self, name: str) -> Expr:
        refuse_aggregates(self, f"{name}()")
        return self._method(name)

    def sum(self) -> Expr:
        """In `GroupBy`, the total of the group's values. Every aggregate skips nulls."""
        return self._aggregate("sum")

    def mean(self) -> Expr:
        """In `GroupBy`, the average of the group's values."""
        return self._aggregate("mean")

    def min(self) -> Expr:
        """In `GroupBy`, the least of the group's values."""
        return self._aggregate("min")

    def max(self) -> Expr:
        """In `GroupBy`, the greatest of the group's values."""
        return self._aggregate("max")

    def count(self) -> Expr:
        """In `GroupBy`, how many of the group's values are not null."""
        return self._aggregate("count")

    def count_distinct(self) -> Expr:
        """In `GroupBy`, how many different values the group has."""
        return self._aggregate("count_distinct")

    def median(self) -> Expr:
        """In `GroupBy`, the middle one of the group's values."""
        return self._aggregate("median")

    def first(self) -> Expr:
        """In `GroupBy`, the group's first value that is not null."""
        return self._aggregate("first")

    def last(self) -> Expr:
        """In `GroupBy`, the group's last value that is not null."""
        return self._aggregate("last")


def literal(value: Any) -> Expr:
    return Expr._of(value)


def col(name: str) -> Expr:
    """The column `name`, for use with Python's operators in `Where` and `Derive`.

    >>> (col("a") / 2 > 1) & ~col("b").is_null()
    ((col('a') / 2) > 1) & (~col('b').is_null())
    """
    if not isinstance(name, str):
        raise TypeError(f"col() takes a column's name, not {describe(name)}")
    return Expr("col", (), [name], [f"col({name!r})"])


def when(condition: Expr, value: Any, otherwise: Any = None) -> Expr:
    """`value` where `condition` is true, else `otherwise`. Each is computed only for its rows.

    The branches need types that widen into one. A constant takes the other's type if it fits.

    >>> when(col("n") != 0, 1 / col("n"))
    when(col('n') != 0, 1 / col('n'), None)
    """
    if not isinstance(condition, Expr | bool):
        raise TypeError(
            f"when() starts with a condition, such as col('n') > 0, not {describe(condition)}"
        )
    return Expr("when", map(literal, [condition, value, otherwise]), (), ["when(", ", ", ", ", ")"])


def row_count() -> Expr:
    """In `GroupBy`, how many rows the group has."""
    return Expr("row_count", (), (), ["row_count()"])
