"""A sink that keeps one row for each key."""

from collections.abc import Callable, Sequence
from typing import Any

from etlrelay.core.describe import describe
from etlrelay.core.operator import BaseSink
from etlrelay.testing.compare import Items, Rows, rows_in, same, surplus, unbatched
from etlrelay.testing.storage import Storage, rows_of
from etlrelay.testing.strategies import without_nulls
from etlrelay.testing.verdict import Broken


class KeyedStorage(Storage):
    def __init__(
        self, sink: BaseSink[Any], read_back: Any, key: str | Sequence[str] | Callable[[Any], Any]
    ) -> None:
        super().__init__(sink, read_back, in_order=False)
        self._names = [] if callable(key) else [key] if isinstance(key, str) else list(key)
        self._key_of = key if callable(key) else lambda row: [row[name] for name in self._names]
        if not callable(key) and not self._names:
            raise ValueError("key= needs a column, several, or a function of a row")

    def suited(self, inputs: Any) -> Any:
        return without_nulls(inputs, self._names)

    def _upserted(self, items: Items) -> Items:
        rows = unbatched(items)
        try:
            keys = rows_in(map(self._key_of, rows))
        except (KeyError, TypeError) as error:
            raise ValueError(
                f"key= does not fit the rows, such as {describe(rows[-1])}: {error!r}. "
                "Name columns that both inputs and read_back have, or pass a function of a row."
            ) from error
        return list(dict(zip(keys, rows, strict=True)).values())

    def require_added_once(self, before: Items, after: Items, items: Items, when: str = "") -> None:
        if not same(
            rows_of(after), rows_of(rows := self._upserted(before + items)), in_order=False
        ):
            raise Broken(
                f"{when}it does not hold just the last row of each key",
                "a repeated key is ignored or added again, a null does not replace a value, or "
                "other keys are lost.",
                {"Stored before": before, "Input": items},
                differing={"Stored": unbatched(after), "Expected": rows},
                in_order=False,
            )

    def _strays(self, before: Items, after: Items, written: Items, among: Items) -> Rows:
        return surplus(rows_of(after), rows_of(self._upserted(before + written)))
