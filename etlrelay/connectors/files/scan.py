"""Reading file after file into one widening schema, with the columns that their paths give."""

import operator
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from copy import copy, deepcopy
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import repeat
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from etlrelay.connectors.files.headers import FileReading, Needs, refuse_stranger
from etlrelay.connectors.files.listing import File, Listing
from etlrelay.connectors.files.schemas import batch_count, declared_type, is_of_format, outline
from etlrelay.connectors.hive import (
    FOOTER_KEY,
    parsed,
    schema_from_text,
    schema_in_footer,
    schema_to_text,
)
from etlrelay.core.contracts import EVERYTHING, Wanted
from etlrelay.core.run import Run
from etlrelay.formats.contract import (
    WHOLE,
    ItemReader,
    Part,
    Reading,
    SetAside,
    counting_rows,
    items_of,
    rejects_of,
    sender_of_rejects,
    tables_of,
)
from etlrelay.storage.streams import decompressed, in_full
from etlrelay.tables.expr.evaluate import evaluate
from etlrelay.tables.expr.tree import Expr, col
from etlrelay.tables.values.batch import Batch, UnknownRows
from etlrelay.tables.values.cast import cast, cast_column, conform, whole
from etlrelay.tables.values.types import is_text, plain, widen_schema

_FIX = "Give it one type, with types={{name}: ...} on the reader."
_TESTS: dict[str, Callable[[Expr, Any], Expr]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": lambda column, values: column.isin(values),
    "is null": lambda column, _: column.is_null(),
    "is not null": lambda column, _: ~column.is_null(),
}

_key = lru_cache(256)(parsed)


@dataclass
class SoFar:
    """What a source's files have shown so far, which its later files are read by."""

    schema: pa.Schema = field(default_factory=lambda: pa.schema([]))
    # Every column of a file that had rows, also those that were not wanted.
    names: dict[str, None] = field(default_factory=dict)
    notations: dict[str, Any] = field(default_factory=dict)

    def saved(self) -> dict[str, Any]:
        schema, notations = schema_to_text(self.schema), deepcopy(self.notations)
        return {"schema": schema, "names": list(self.names), "notations": notations}

    @classmethod
    def restored(cls, saved: dict[str, Any], reader: object) -> "SoFar":
        """The reader's `types=` has the last word."""
        schema = schema_from_text(saved["schema"])
        kinds = (declared_type(reader, name) for name in schema.names)
        fields = (f if k is None else f.with_type(k) for f, k in zip(schema, kinds, strict=True))
        names, notations = dict.fromkeys(saved["names"]), deepcopy(saved["notations"])
        return cls(pa.schema(fields, schema.metadata), names, notations)


class Within(NamedTuple):
    """What a file has shown so far: its reader's types, and the columns that it has."""

    types: pa.Schema
    has: tuple[str, ...]


class Scan:
    """One run's reading of a listing. With None for `needs`, any columns may come and go."""

    within: Within | None = None
    _part = WHOLE
    _top: SoFar | None = None  # for a later part of a file: what was known before the file

    def __init__(
        self,
        listing: Listing,
        path_column: str | None,
        wanted: Wanted,
        needs: Needs | None,
        so_far: SoFar,
        *,
        every_row: bool = False,
    ) -> None:
        self.so_far, self._needs, self._is_counted = so_far, needs, wanted.counted
        self._inferred, self._path_column = listing.key_types, path_column
        if path_column in self._inferred:
            raise ValueError(f"path_column={path_column!r} is a partition key. Choose another.")
        self._supplied = frozenset(filter(None, [*self._inferred, path_column]))
        self._tests = [
            (c.column, _TESTS[c.operator](col("key"), c.value))
            for c in wanted.conditions
            if c.column in self._supplied
        ]
        others = tuple(c for c in wanted.conditions if c.column not in self._supplied)
        self._wanted = wanted.every_row() if every_row else replace(wanted, conditions=others)

    def of_part(
        self, so_far: SoFar, part: Part, top: SoFar | None, within: Within | None
    ) -> "Scan":
        """A scan like this one, for one part of one file."""
        scan = copy(self)
        scan.so_far, scan._top, scan.within = so_far, top, within
        scan._part = replace(part, types=within.types if within else None)
        return scan

    def batches(self, run: Run, file: File, *, may_skip: bool = True) -> Iterator[Any]:
        """All that a run with no checkpoint gets of `file`."""
        before = self.so_far.schema
        if may_skip and (empty := self.skipped(file)) is not None:
            # A step that counts batches must get the empty ones that a `Where` would leave.
            is_wider = not self.so_far.schema.equals(before)
            if (count := batch_count(file) if self._is_counted else int(is_wider)) is not None:
                yield from repeat(Batch(empty), count)
                return
            self.so_far.schema = before
        reading = self.reading(file, sender_of_rejects(run, file.reader, file.place.name))
        with closing(self.items(file, reading)) as items:
            batches = map(partial(batch_of, file), counting_rows(run, file.reader, items))
            yield from items if isinstance(file.reader, ItemReader) else batches

    def has_key(self, name: str) -> bool:
        return name in self._inferred

    def reading(self, file: File, set_aside: SetAside | None = None) -> FileReading:
        so_far = self._top or self.so_far
        fields = {f.name: f for f in so_far.schema if f.name != self._path_column}
        for name in self._inferred:  # so that types= may name a key that the file lacks
            if (kind := declared_type(file.reader, name, by_name=True)) is not None:
                fields[name] = pa.field(name, kind)
        earlier = frozenset([*so_far.names, *fields] if self._needs else ())
        return FileReading(
            file.place.name,
            self._wanted if rejects_of(file.reader) is None else EVERYTHING,
            pa.schema(fields.values()),
            set_aside,
            self._supplied,
            notations=so_far.notations,
            _part=self._part,
            updated=self._needs.updated if self._needs else frozenset(),
            earlier=earlier - self._supplied,
        )

    def items(self, file: File, reading: FileReading) -> Generator[Any, None, None]:
        """The file's tables, in the schema so far; or its items, if they are not tables."""
        with closing(_contents(file, reading)) as contents:
            if isinstance(file.reader, ItemReader):
                yield from contents
                return
            names = (self._top or self.so_far).names
            earlier = {name: None for name in names if name not in self._supplied}
            has = dict.fromkeys(self.within.has if self._top and self.within else ())
            for given in contents:
                table = self._with_path(given, file, reading)
                try:
                    self._compare(table, reading, earlier, has)
                except ValueError as error:
                    raise ValueError(f"{reading.name}: {error}") from None
                self.within = Within(given.schema, tuple(has))
                yield self._widened(table, reading)

    def _compare(
        self, table: pa.Table, reading: FileReading, earlier: dict[str, None], has: dict[str, None]
    ) -> None:
        """Add the columns of `table` to those that its file `has`, and check that they fit."""
        if reading.header and has:
            return
        # JSON's readers give the earlier columns too, as nulls.
        names = reading.header or [
            name
            for name, column in zip(table.column_names, table.columns, strict=True)
            if name not in earlier or column.null_count < max(1, len(table))
        ]
        own = {**has, **{name: None for name in names if name not in self._supplied}}
        needs = None if reading.is_later else self._needs
        if needs is not None:
            refuse_stranger(reading.earlier, own.keys())
        if len(table):
            if needs is not None:
                needs.refuse_misfit(earlier, own.keys(), reading.header or table.column_names)
            has.update(own)
            self.so_far.names.update(own)

    def skipped(self, file: File) -> pa.Table | None:
        """A table of no rows in place of the file's, if its path shows that none is wanted."""
        tests = [(n, test) for n, test in self._tests if n in file.keys or n == self._path_column]
        if not tests or isinstance(file.reader, ItemReader):
            return None
        reading = self.reading(file)
        if (empty := outline(file.reader, reading, lambda each: _contents(file, each))) is None:
            return None
        empty = self._with_path(empty, file, reading)
        for name, test in tests:
            key = _key(name, file.keys.get(name, file.place.name), empty[name].type)
            if not _may_hold(test, key):
                return self._widened(empty, reading)
        return None

    def _widened(self, table: pa.Table, reading: Reading) -> pa.Table:
        try:
            known = self.so_far.schema
            self.so_far.schema = widen_schema(known, table.schema, _FIX) if known else table.schema
            return conform(table, self.so_far.schema)
        except ValueError as error:
            raise reading.error(error) from None

    def _with_path(self, table: pa.Table, file: File, reading: FileReading) -> pa.Table:
        """`table` with its keys and its path, as it was before a `FolderSink` stored it."""
        try:
            written = schema_in_footer(table.schema)
            for name in self._inferred:
                table = self._with_key(table, file, name, written)
            table = table if written is None else _as_written(table, written)
            table = _as_declared(reading.respelled(table), file, reading)
            if self._path_column in table.column_names:
                raise ValueError(
                    f"it has a column {self._path_column!r} already. Choose another path_column=."
                )
        except ValueError as error:
            raise ValueError(f"{file.place.name}: {error}") from None
        if self._path_column is None:
            return table
        path = _key(self._path_column, file.place.name, pa.string())
        return table.append_column(self._path_column, _repeated(path, len(table)))

    def _with_key(
        self, table: pa.Table, file: File, name: str, written: pa.Schema | None
    ) -> pa.Table:
        at = table.schema.get_field_index(name)
        if name not in file.keys:
            return table if at >= 0 else table.append_column(name, pa.nulls(len(table)))
        stored = [_type_in(table.schema, name), _type_in(written, name)]
        so_far, guessed = _type_in(self.so_far.schema, name), self._inferred[name]
        if so_far is not None and is_text(plain(so_far)):
            guessed = so_far
        elif written is not None and file.keys[name] is None:
            guessed = pa.null()  # it was written with no type, and the other files know theirs
        kinds = (declared_type(file.reader, name), *stored, guessed)
        kind = next(kind for kind in kinds if kind is not None)
        key = _key(name, file.keys[name], kind)
        if at < 0:
            return table.append_column(name, _repeated(key, len(table)))
        own = cast(whole(table[name]).drop_null(), plain(kind)).unique()
        if len(own) and str(own.to_pylist()) != str(key.to_pylist()):
            raise ValueError(
                f"its column {name!r} has values other than its folder's, {file.keys[name]!r}. "
                "To read the column as the files have it, pass partitions=False."
            )
        return table.set_column(at, name, _repeated(key, len(table)))


def batch_of(file: File, table: pa.Table) -> Batch:
    """With neither a header nor a row, the file might have any columns."""
    is_known = len(table) or not is_of_format(file.reader, ".jsonl", ".json")
    return Batch(table) if is_known else UnknownRows(table)


def _contents(file: File, reading: Reading) -> Generator[Any, None, None]:
    """What the reader makes of the file, all of it from one version of the file."""
    place = file.place
    read: Any = items_of if isinstance(file.reader, ItemReader) else tables_of
    with place.open() as raw:
        check = place.watch(raw)
        stream = decompressed(in_full(raw, place.name), place.codec, place.name)
        with closing(read(file.reader, stream, reading)) as items:
            yield from items if check is None else _checked(items, check)


def _checked(items: Iterator[Any], check: Callable[[], None]) -> Iterator[Any]:
    try:
        for item in items:
            check()
            yield item
    except Exception:
        check()  # the cause, if it fails too
        raise
    check()


def _type_in(schema: pa.Schema | None, name: str) -> pa.DataType | None:
    kind = schema.field(name).type if schema is not None and name in schema.names else pa.null()
    return None if kind == pa.null() else kind


def _repeated(value: pa.Array, count: int) -> pa.Array:
    if pa.types.is_dictionary(value.type) or isinstance(value.type, pa.BaseExtensionType):
        return cast(pa.repeat(cast(value, _stored_as(value.type))[0], count), value.type)
    return pa.repeat(value[0], count)


def _stored_as(kind: pa.DataType) -> pa.DataType:
    return getattr(kind, "storage_type", plain(kind))


def _as_written(table: pa.Table, written: pa.Schema) -> pa.Table:
    """`table` with the order that its columns had, and the types that Parquet lacks."""
    metadata = {key: value for key, value in table.schema.metadata.items() if key != FOOTER_KEY}
    ranks = {name: rank for rank, name in enumerate(written.names)}
    table = table.select(sorted(table.column_names, key=lambda name: ranks.get(name, len(ranks))))
    for at, stored in enumerate(table.schema):
        kind = written.field(stored.name).type if stored.name in ranks else stored.type
        if kind != stored.type and any(
            mark in str(kind) for mark in ("[s", "date64", "dictionary")
        ):
            with suppress(ValueError, pa.ArrowException):  # another program has rewritten it
                table = table.set_column(at, stored.with_type(kind), cast(table[at], kind))
    return table.replace_schema_metadata(metadata or None)


def _as_declared(table: pa.Table, file: File, reading: FileReading) -> pa.Table:
    """`types=` holds for a column in its other spellings too."""
    for name in reading.renames.values():
        at, kind = table.schema.get_field_index(name), declared_type(file.reader, name)
        if at >= 0 and kind is not None:
            table = table.set_column(at, name, cast_column(table[at], kind, name))
    return table


def _may_hold(test: Expr, key: pa.Array) -> bool:
    """By the same code as `Where`. A test that fails to run is left for that to report."""
    try:
        return bool(pc.any(evaluate(test, pa.table({"key": key})).cast(pa.bool_())).as_py())
    except (ValueError, TypeError, ArithmeticError, pa.ArrowException):
        return True
