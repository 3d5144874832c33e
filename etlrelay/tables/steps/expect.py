"""`Expect`: what must hold of a whole table."""

from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime
from itertools import chain, islice

import pyarrow as pa
from more_itertools import unique_everseen
from pyarrow import types as is_

from etlrelay.core.astream import Feeder
from etlrelay.core.contracts import EVERYTHING, Traits, Wanted
from etlrelay.core.describe import Described, describe
from etlrelay.core.errors import require_count
from etlrelay.core.run import Run
from etlrelay.runtime.item_stage import ItemStage
from etlrelay.runtime.rejects import Rejects, require_rejects
from etlrelay.tables.steps.across import first_rows
from etlrelay.tables.steps.base import row_at, setting_aside, with_columns
from etlrelay.tables.values.batch import Batch, TableLike, UnknownRows, as_batch
from etlrelay.tables.values.constants import booleans
from etlrelay.tables.values.spool import Spool
from etlrelay.tables.values.types import (
    SchemaLike,
    TypeLike,
    is_text,
    plain,
    require_names,
    spell,
    to_schema,
    to_type,
    widen,
)

_KEYS_SHOWN = 5
_KINDS: dict[TypeLike, Callable[[pa.DataType], bool]] = {
    int: is_.is_integer,
    float: is_.is_floating,
    str: is_text,
    date: is_.is_date,
    datetime: is_.is_timestamp,
}


class Expect(Described, ItemStage[TableLike, Batch]):
    """Pass batches on, and fail the run unless the table as a whole is as expected.

    `unique` names the columns of a key, and `rejects` takes the rows that repeat one.

    Two nulls are the same key. Rows wait on disk until `min_rows` have come. In `schema`, `int`,
    `float` and `datetime` stand for any size or zone, and a column of only nulls fits any type. The
    schema is checked before each commit.

    >>> list(Expect(unique="id").stream([Batch.from_rows([{"id": 1}, {"id": 1}])]))
    Traceback (most recent call last):
    ValueError: the key is not unique: {'id': 1} came again. To set such rows aside, ...
    """

    _under_a_checkpoint = "min_rows= can be judged only at the end, after earlier commits."

    def __init__(
        self,
        *,
        unique: str | Iterable[str] | None = None,
        min_rows: int | None = None,
        max_rows: int | None = None,
        schema: SchemaLike | None = None,
        rejects: Rejects | None = None,
        name: str | None = None,
    ) -> None:
        is_several = isinstance(unique, Iterable) and not isinstance(unique, str)
        keys = unique if is_several else [unique]
        self._keys = () if unique is None else require_names("unique=", keys)  # type: ignore[arg-type]
        self._least = 0 if min_rows is None else require_count("min_rows", min_rows, 0)
        self._most = None if max_rows is None else require_count("max_rows", max_rows, self._least)
        self._types = None if schema is None else _types_in(schema)
        self._rejects, self._name = require_rejects(rejects), name
        if not self._keys and (unique is not None or rejects is not None):
            raise ValueError(
                "Expect needs a key, as in unique='id', to find repeated rows or set them aside. "
                "For rules about single rows, use Check."
            )
        if all(each is None for each in (unique, min_rows, max_rows, schema)):
            raise ValueError("Expect needs one of unique=, min_rows=, max_rows= and schema=")

    def traits(self) -> Traits:
        remembers = bool(self._keys) or self._most is not None
        return Traits(
            inner=[self._rejects],
            stateless=not self._least and not remembers,
            stateful=not self._least and remembers,
            name=self._name,
            settings=sorted(self._keys),
            rejects_rows=True,
        )

    def needs(self, later: Wanted, /) -> Wanted:
        if self._types is None and self._rejects is None:
            return later.every_row(also=self._keys)
        return EVERYTHING

    def feeder(self, run: Run, /) -> Feeder:
        columns = _Columns(self._types)
        counts = run.state("counts") if self.traits().stateful else {}
        without_repeats = self._without_repeats(run) if self._keys else as_batch

        # No row goes on before `min_rows` have come, since a later step may stop the run early.
        waiting = Spool() if self._least else None
        if waiting is not None:
            run.cleanup(waiting.close)

        def feed(item: TableLike) -> Iterable[Batch]:
            nonlocal waiting
            columns.add(batch := as_batch(item))
            batch = without_repeats(batch)
            counts["rows"] = counts.get("rows", 0) + len(batch)
            if self._most is not None and counts["rows"] > self._most:
                raise ValueError(f"the table has more rows than max_rows={self._most}")
            if waiting is None or isinstance(batch, UnknownRows):
                return [batch]
            if counts["rows"] < self._least:
                waiting.append(batch.table)
                return []
            earlier, waiting = waiting.as_written(), None
            return chain(map(Batch, earlier), [batch])

        def judge() -> list[Batch]:
            columns.judge()
            if (rows := counts.get("rows", 0)) < self._least:
                raise ValueError(f"the table has {rows:,} rows, fewer than min_rows={self._least}")
            return []

        return Feeder(feed, judge, pause=judge)

    def _without_repeats(self, run: Run) -> Callable[[TableLike], Batch]:
        are_first = first_rows(run, sorted(self._keys))
        set_aside_from = setting_aside(run, self, self._rejects)

        def sift(item: TableLike) -> Batch:
            table = (batch := with_columns(item, self._keys)).table
            set_aside = set_aside_from(table)
            if all(first := are_first(table)):
                return batch
            keys = table.select(self._keys)
            repeats = (
                (index, describe(row_at(keys, index))) for index, ok in enumerate(first) if not ok
            )
            if set_aside is None:
                shown = islice(unique_everseen(key for _, key in repeats), _KEYS_SHOWN)
                raise ValueError(
                    f"the key is not unique: {', '.join(shown)} came again. To set such rows "
                    "aside, pass rejects=Rejects(sink) to Expect; to drop them, use Dedupe."
                )
            for index, key in repeats:
                set_aside(index, ValueError(f"an earlier row has the key {key}"), ())
            return Batch(table.filter(booleans(first)))

        return sift


def _types_in(schema: SchemaLike) -> dict[str, TypeLike]:
    checked = to_schema(schema)
    return dict(schema) if isinstance(schema, Mapping) else {f.name: f.type for f in checked}


def _fits(kind: pa.DataType, expected: TypeLike) -> bool:
    """A column that has had no value has no type to be wrong."""
    if kind == pa.null() or (expected in _KINDS and _KINDS[expected](plain(kind))):
        return True
    kind, exact = plain(kind), plain(to_type(expected))
    return kind == exact or (is_text(kind) and is_text(exact))


class _Columns:
    """The columns so far. What a later batch could still put right waits for `judge`."""

    def __init__(self, expected: Mapping[str, TypeLike] | None) -> None:
        self._expected = expected
        self._found: dict[str, pa.DataType] = {}
        self._last: pa.Schema | None = None

    def add(self, batch: Batch) -> None:
        schema, expected = batch.table.schema, self._expected
        if expected is None or isinstance(batch, UnknownRows) or schema == self._last:
            return
        self._last, is_lost = schema, False
        for field in schema:
            known = self._found.get(name := field.name, pa.null())
            kind = self._found[name] = widen(known, field.type) or field.type
            if name not in expected:
                is_lost = True
            elif not _fits(kind, expected[name]):
                widest = widen(kind, to_type(expected[name]))
                is_lost |= widest is None or not _fits(widest, expected[name])
        if is_lost:
            self.judge()

    def judge(self) -> None:
        if (expected := self._expected) is None or self._last is None:
            return
        faults = [f"{name!r} is missing" for name in expected if name not in self._found]
        for name, kind in self._found.items():
            if name not in expected:
                faults.append(f"{name!r} is new")
            elif not _fits(kind, expected[name]):
                faults.append(f"{name!r} is {spell(kind)}, not {spell(to_type(expected[name]))}")
        if faults:
            raise ValueError(
                f"the columns are not as expected: {'; '.join(faults)}. Mend the input or "
                "schema=, or give a column its type with types= on its reader."
            )
