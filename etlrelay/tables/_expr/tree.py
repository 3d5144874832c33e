"""`col`: expressions over the columns of a batch."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NoReturn

import pyarrow as pa
import pyarrow.compute as pc

from etlrelay.core._describe import Described, describe, describe_call
from etlrelay.tables._expr import kernels
from etlrelay.tables._values.convert import to_column


def _binary(
    symbol: str, kernel: Callable[..., Any], *, reflected: bool = False
) -> Callable[[Expr, Any], Expr]:
    def method(self: Expr, other: Any) -> Expr:
        if other is None:
            raise TypeError(
                f"{self!r} {symbol} None is null in every row. "
                "Write col(...).is_null(), or ~col(...).is_null()."
            )
        operands = [self, literal(other)][:: -1 if reflected else 1]
        text = f" {symbol} ".join(operand._as_operand() for operand in operands)
        return Expr(text, kernel, operands, atomic=False)

    return method


def _both_ways(
    symbol: str, kernel: Callable[..., Any]
) -> tuple[Callable[[Expr, Any], Expr], Callable[[Expr, Any], Expr]]:
    return _binary(symbol, kernel), _binary(symbol, kernel, reflected=True)


class Expr(Described):
    """A computation on columns. Start one with `col(name)`."""

    __array_ufunc__ = None

    def __init__(
        self,
        text: str,
        kernel: Callable[..., Any],
        operands: Iterable[Expr] = (),
        *,
        atomic: bool = True,
    ) -> None:
        self._text, self._kernel, self._atomic = text, kernel, atomic
        self._operands = tuple(operands)
        self._columns: frozenset[str] = frozenset().union(*(o._columns for o in self._operands))

    def _evaluate(self, table: pa.Table) -> Any:
        values = [operand._evaluate(table) for operand in self._operands]
        try:
            return self._kernel(*values)
        except pa.ArrowNotImplementedError as error:
            if any(pa.types.is_null(value.type) for value in values):
                return pa.nulls(len(table))  # a column that has had no value yet has no type
            kinds = " and ".join(str(value.type) for value in values)
            raise TypeError(
                f"{self!r} cannot be computed on {kinds}. "
                "Write a constant in its column's type, such as date(2024, 1, 31), or give the "
                "column another type with Cast(...) or with types= on its reader."
            ) from error
        except (pa.ArrowInvalid, ArithmeticError) as error:
            reason = "divide by zero" if isinstance(error, ZeroDivisionError) else error
            fix = ". Cast its columns to a wider type." if "overflow" in str(reason) else ""
            raise ValueError(f"{self!r} failed: {reason}{fix}") from error

    def __repr__(self) -> str:
        return self._text

    def _as_operand(self) -> str:
        return self._text if self._atomic else f"({self._text})"

    def __bool__(self) -> NoReturn:
        raise TypeError(
            f"{self!r} has a value per row, so it cannot be used with and, or, not, in or if. "
            "Use &, |, ~ and .isin(...), with each comparison in parentheses."
        )

    __add__, __radd__ = _both_ways("+", kernels.add)
    __sub__, __rsub__ = _both_ways("-", kernels.subtract)
    __mul__, __rmul__ = _both_ways("*", kernels.multiply)
    __truediv__, __rtruediv__ = _both_ways("/", kernels.divide)
    __floordiv__, __rfloordiv__ = _both_ways("//", kernels.floor_divide)
    __mod__, __rmod__ = _both_ways("%", kernels.modulo)
    __pow__, __rpow__ = _both_ways("**", kernels.power)
    __and__, __rand__ = _both_ways("&", partial(kernels.logical, pc.and_kleene))
    __or__, __ror__ = _both_ways("|", partial(kernels.logical, pc.or_kleene))
    __eq__ = _binary("==", kernels.equal)  # type: ignore[assignment]
    __ne__ = _binary("!=", kernels.not_equal)  # type: ignore[assignment]
    __lt__ = _binary("<", kernels.less)
    __le__ = _binary("<=", kernels.less_equal)
    __gt__ = _binary(">", kernels.greater)
    __ge__ = _binary(">=", kernels.greater_equal)

    def __neg__(self) -> Expr:
        return Expr(f"-{self._as_operand()}", pc.negate_checked, [self], atomic=False)

    def __invert__(self) -> Expr:
        kernel = partial(kernels.logical, pc.invert)
        return Expr(f"~{self._as_operand()}", kernel, [self], atomic=False)

    def __abs__(self) -> Expr:
        return Expr(f"abs({self!r})", pc.abs_checked, [self])

    def is_null(self) -> Expr:
        """True where the value is missing."""
        return Expr(f"{self._as_operand()}.is_null()", pc.is_null, [self])

    def isin(self, values: Iterable[Any]) -> Expr:
        """True where the value is one of `values`."""
        if isinstance(values, str | bytes):
            raise TypeError(f"isin() takes a list of values: write isin([{values!r}])")
        values = values.to_pylist() if hasattr(values, "to_pylist") else list(values)
        text = f"{self._as_operand()}.isin({describe(values)})"
        return Expr(text, partial(kernels.is_in, values), [self])

    def apply(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Expr:
        """Call a `pyarrow.compute` function on this, and on any expressions among `args`."""
        if not callable(function) or getattr(function, "__objclass__", None) is str:
            raise TypeError(
                f"apply() takes a pyarrow.compute function, not {describe(function)}. "
                "For a Python function of each value, write Derive(name=lambda column: ...)."
            )
        if _looks_across_rows(function):
            raise TypeError(
                f"apply({describe(function)}) looks at other rows, so its result would depend on "
                "where a batch happens to end. Keep such state in a stage(...) of your own."
            )
        text = describe_call(f"{self._as_operand()}.apply", (function, *args), kwargs)
        operands = [self, *(arg for arg in args if isinstance(arg, Expr))]
        return Expr(text, partial(_apply, function, (self, *args), kwargs), operands)


class _Column(Expr):
    def __init__(self, name: str) -> None:
        super().__init__(f"col({name!r})", partial(_column, name))
        self._columns = frozenset([name])

    def _evaluate(self, table: pa.Table) -> Any:
        return self._kernel(table)


def _column(name: str, table: pa.Table) -> Any:
    return table.column(name)


def _looks_across_rows(function: Any) -> bool:
    name = getattr(function, "__arrow_compute_function__", {}).get("name")
    if name is None or name.startswith("dictionary_"):
        return False
    return bool(pc.get_function(name).kind in ("vector", "meta"))


def _apply(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], *values: Any) -> Any:
    if function is pc.fill_null:  # which would cut 0.5 to 0 for an integer column
        function = pc.coalesce
    if function in (pc.coalesce, pc.if_else, pc.max_element_wise, pc.min_element_wise):
        values = _typed_alike(values, args, skip=int(function is pc.if_else))
    computed = iter(values)
    result = function(*(next(computed) if isinstance(a, Expr) else a for a in args), **kwargs)
    if not isinstance(result, pa.Array | pa.ChunkedArray) or len(result) != len(values[0]):
        raise TypeError(
            f"apply({describe(function)}) must give one value per row. "
            "A summary of one batch would depend on where the batch happens to end."
        )
    return result


def _typed_alike(values: tuple[Any, ...], args: tuple[Any, ...], skip: int) -> tuple[Any, ...]:
    """For the functions that can turn a null into a value: an all-null column needs a type."""
    constants = [pa.scalar(arg) for arg in args if not isinstance(arg, Expr)]
    kinds = (value.type for value in (*values[skip:], *constants) if value.type != pa.null())
    kind = next(kinds, pa.null())
    return *values[:skip], *(v.cast(kind) if v.type == pa.null() else v for v in values[skip:])


def _constant(value: pa.Scalar) -> pa.Scalar:
    return value


def literal(value: Any) -> Expr:
    if isinstance(value, Expr):
        return value
    scalar = value if isinstance(value, pa.Scalar) else to_column([value], "a constant")[0]
    return Expr(describe(value), partial(_constant, scalar))


def col(name: str) -> Expr:
    """The column `name`, for use with Python's operators in `Where` and `Derive`.

    >>> (col("a") / 2 > 1) & ~col("b").is_null()
    ((col('a') / 2) > 1) & (~col('b').is_null())
    """
    if not isinstance(name, str):
        raise TypeError(f"col() takes a column's name, not {describe(name)}")
    return _Column(name)
