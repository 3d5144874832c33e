"""`apply`: a `pyarrow.compute` function of the user's choice."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from etlrelay.core.describe import describe


def looks_across_rows(function: Any) -> bool:
    name = getattr(function, "__arrow_compute_function__", {}).get("name")
    if name is None or name.startswith("dictionary_"):
        return False
    return bool(pc.get_function(name).kind in ("vector", "meta"))


def apply(*values_and_arguments: Any) -> Any:
    """`args` has `...` in the place of each value."""
    values, (function, args, kwargs) = values_and_arguments[:-3], values_and_arguments[-3:]
    if function is pc.fill_null:  # which would cut 0.5 to 0 for an integer column
        function = pc.coalesce
    if function in (pc.coalesce, pc.if_else, pc.max_element_wise, pc.min_element_wise):
        values = _typed_alike(values, args, skip=int(function is pc.if_else))
    computed = iter(values)
    result = function(*(next(computed) if a is ... else a for a in args), **kwargs)
    if not isinstance(result, pa.Array | pa.ChunkedArray) or len(result) != len(values[0]):
        raise TypeError(
            f"apply({describe(function)}) must give one value per row. "
            "A summary of one batch would depend on where the batch happens to end."
        )
    return result


def _typed_alike(values: tuple[Any, ...], args: tuple[Any, ...], skip: int) -> tuple[Any, ...]:
    """For the functions that can turn a null into a value: an all-null column needs a type."""
    constants = [pa.scalar(arg) for arg in args if arg is not ...]
    kinds = (value.type for value in (*values[skip:], *constants) if value.type != pa.null())
    kind = next(kinds, pa.null())
    return *values[:skip], *(v.cast(kind) if v.type == pa.null() else v for v in values[skip:])
