"""`JsonlReader` and `JsonReader`."""

import json
import re
from abc import abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import partial
from itertools import islice
from typing import BinaryIO

import pyarrow as pa
from more_itertools import constrained_batches, peekable

from etlrelay.formats.advice import Advice, Way, message_of
from etlrelay.formats.contract import DeclaredTypes, Part, Reading, TableReader
from etlrelay.formats.json.document import (
    arrays_ahead,
    arrays_in,
    as_option,
    records_at,
    require_path,
)
from etlrelay.formats.json.expected import Expected, guess_types
from etlrelay.formats.json.records import (
    Crowded,
    Fault,
    Record,
    TableBuilder,
    decode_record,
    explain,
    require_object,
)
from etlrelay.formats.json.scanner import Scanner
from etlrelay.formats.text.blocks import (
    Cutter,
    Malformed,
    blocks_in,
    count_lines,
    cut_into_parts,
    in_parallel,
    require_encoding,
    require_utf8,
    wrong_encoding,
)
from etlrelay.formats.text.declared import Declared, ExactDecoder, TypesOption
from etlrelay.runtime.rejects import Rejects, require_rejects

BLOCK_BYTES = 1 << 20
_BLOCK_RECORDS = 65_536
_SAMPLE_RECORDS = 1000
_NAME_THE_ARRAY = "If the records are an array inside this object, name its key with at=."
_starts_a_document = re.compile(r"\s*(\[\s*)?\{").match


class _JsonReader(TableReader):
    def __init__(self, *, types: TypesOption = None, encoding: str = "utf-8") -> None:
        self._declared = Declared(types)
        self._encoding = require_encoding(encoding)
        self._keep_spelling = types is not None

    @abstractmethod
    def _tables_in(
        self, cutter: Cutter, decoder: ExactDecoder, reading: Reading
    ) -> Generator[pa.Table, None, None]: ...

    def declared_types(self) -> DeclaredTypes:
        return str if self._declared.all_text else self._declared.types

    def read_tables(self, stream: BinaryIO, reading: Reading) -> Iterator[pa.Table]:
        try:
            cutter = Cutter(stream, self._encoding)
            cutter.put_back(start := cutter.take_bytes(2))
            if b"\0" in start:  # UTF-16 with no byte-order mark is valid UTF-8, but not text
                raise Malformed(wrong_encoding(start))
        except Malformed as fault:
            raise reading.error(fault, 1 + fault.line) from None
        decoder, table = ExactDecoder(keep_spelling=self._keep_spelling), None
        with closing(self._tables_in(cutter, decoder, reading)) as tables:
            for table in tables:
                yield table
        is_all = reading._part.count is None and reading._part.types is None
        if table is None and is_all and self._declared.types:
            # With no record to say otherwise, the file has any column that is asked of it.
            asked = sorted((reading.columns or frozenset()) - reading.supplied)
            types = {name: pa.null() for name in asked if name not in self._declared.types}
            yield pa.table({n: pa.nulls(0, k) for n, k in (self._declared.types | types).items()})


class JsonlReader(_JsonReader):
    """Reads one JSON object a line. Strings stay strings, and numbers stay exact.

    Blank lines are skipped. A key that appears twice in one object is an error. `NaN` and
    `Infinity` are floats. A declared `float` takes the nearest value to a fraction, but refuses to
    round a whole number. One block may bring a column 1,000 new keys, or more if they are not rare.

    >>> from io import BytesIO
    >>> [batch] = JsonlReader().read(BytesIO(b'{"a": 1}\\n{"a": 2, "z": "2024-01-01"}\\n'))
    >>> batch.rows()
    [{'a': 1, 'z': None}, {'a': 2, 'z': '2024-01-01'}]
    """

    def __init__(
        self, *, types: TypesOption = None, encoding: str = "utf-8", rejects: Rejects | None = None
    ) -> None:
        super().__init__(types=types, encoding=encoding)
        self.rejects = require_rejects(rejects)

    def _parts(self, stream: BinaryIO, reading: Reading, parts: int) -> Iterator[Part]:
        return cut_into_parts(
            stream, self._encoding, parts, lambda cutter: (partial(cutter.take, BLOCK_BYTES), 1)
        )

    def _tables_in(
        self, cutter: Cutter, decoder: ExactDecoder, reading: Reading
    ) -> Generator[pa.Table, None, None]:
        builder = TableBuilder(self._declared, reading, rejects=self.rejects is not None)
        if (part := reading._part).types is not None:
            builder.types = {field.name: field.type for field in part.types}
        blocks = peekable(blocks_in(part, cutter, partial(cutter.take, BLOCK_BYTES)))
        expected = Expected(builder.expected(), self._declared)
        if not builder.types and isinstance(first := blocks.peek(None), bytes):
            expected = Expected(guess_types(first, self._declared), self._declared)
        line = part.line
        # Each block is tried ahead of its turn, with the columns that are expected by then.
        with closing(in_parallel(_attempt, ((block, expected) for block in blocks))) as attempts:
            try:
                for block, tried, found in attempts:
                    if isinstance(block, Malformed):
                        raise block
                    if tried is not expected:
                        found = expected.read(block)
                    if found is None or builder.nulls_to_update(found[0]):
                        yield from builder.build(*_decoded(block, line, decoder))
                        line += count_lines(block)
                        if not expected.is_for(types := builder.expected()):
                            expected = Expected(types, self._declared)
                    else:
                        builder.types = dict(expected.types)
                        yield found[0]
                        line += found[1]
            except Malformed as fault:
                raise reading.error(fault, line + fault.line) from None


def _attempt(
    job: tuple[bytes | Malformed, Expected],
) -> tuple[bytes | Malformed, Expected, tuple[pa.Table, int] | None]:
    block, expected = job
    return block, expected, None if isinstance(block, Malformed) else expected.read(block)


def _decoded(block: bytes, first: int, decoder: ExactDecoder) -> tuple[list[Record], list[Fault]]:
    require_utf8(block)
    records: list[Record] = []
    faults: list[Fault] = []
    for line, text in enumerate(map(bytes.decode, block.splitlines()), first):
        if not text.strip(" \t"):
            continue
        try:
            records.append(Record(line, text, require_object(decode_record(decoder, text))))
        except ValueError as error:
            fix = "Mend the line, or set it aside with rejects=."
            if first == 1 and not records and not faults and _is_one_document(block):
                fix = "For a file that is one array or object, use JsonReader()."
            faults.append(Fault(line, text, f"{explain(error).removesuffix('.')}. {fix}"))
    return records, faults


def _is_one_document(block: bytes) -> bool:
    """True if `block` is an object or an array of objects, or the start of a long one."""
    text = block.decode().rstrip()
    try:
        value = decode_record(ExactDecoder(), text)
    except Crowded:
        with suppress(ValueError):
            ExactDecoder().raw_decode(text[:BLOCK_BYTES])
            return False  # its first value is not all of it
        return bool(_starts_a_document(text))
    except json.JSONDecodeError as error:
        is_cut = error.pos == len(text) and 2 * len(block) >= BLOCK_BYTES
        return is_cut and bool(_starts_a_document(text))
    except ValueError:
        return False
    return all(isinstance(each, dict) for each in (value if isinstance(value, list) else [value]))


class JsonReader(_JsonReader):
    """Reads a JSON array of objects, a part at a time, or one object as one row.

    `at` is the key that the array is under, or a tuple of keys that leads to it.

    The rest of the document must be valid JSON, and is otherwise ignored. `at=()` reads one object
    as one row with no warning, even if it holds an array of records. Values are as in
    `JsonlReader`.

    >>> from io import BytesIO
    >>> [batch] = JsonReader(at="data").read(BytesIO(b'{"data": [{"a": 1}, {"a": 2}]}'))
    >>> batch.rows()
    [{'a': 1}, {'a': 2}]
    """

    def __init__(
        self,
        *,
        at: str | Sequence[str] | None = None,
        types: TypesOption = None,
        encoding: str = "utf-8",
    ) -> None:
        super().__init__(types=types, encoding=encoding)
        self._at = None if at is None else require_path(at)

    def _tables_in(
        self, cutter: Cutter, decoder: ExactDecoder, reading: Reading
    ) -> Generator[pa.Table, None, None]:
        scanner = Scanner(cutter, decoder, BLOCK_BYTES)
        try:
            if not (start := scanner.peek()):
                return
            if start == "{" and self._at is None:
                yield self._one_row(scanner, reading)
                return
            builder = TableBuilder(self._declared, reading)
            for records in _blocks_of(records_at(scanner, self._at or ())):
                yield from builder.build(records)
            if scanner.peek():
                raise Malformed("there is more text after the document has ended")
        except Malformed as fault:
            raise reading.error(fault, scanner.line + fault.line) from None

    def _one_row(self, scanner: Scanner, reading: Reading) -> pa.Table:
        first = scanner.line
        if limit := scanner.limit_passed():
            paths = list(islice(arrays_ahead(scanner), _SAMPLE_RECORDS))
            fix = Way("To read its records", at=as_option(paths[-1])) if paths else _NAME_THE_ARRAY
            raise reading.error(Advice(f"this object cannot be one row: {limit}.", fix), first)
        record = scanner.record()
        last = scanner.line
        if start := scanner.peek():
            is_lines = start == "{" and first == last < scanner.line
            fix = "For one object a line, use JsonlReader()" if is_lines else "Put all in one array"
            raise reading.error(f"there is more text after this object. {fix}.", first)
        advice = self._advise_at(record)
        try:
            [table] = TableBuilder(self._declared, reading).build([record])
        except ValueError as error:
            raise ValueError(Advice(message_of(error), advice or _NAME_THE_ARRAY)) from None
        if advice:
            reading.warn(Advice("the file is one JSON object, and is read as one row.", advice))
        return table

    def _advise_at(self, record: Record) -> Way | None:
        """How to read the longest array of objects in `record`, unless its key is declared."""
        arrays = [a for a in arrays_in(record.value) if a[0][0] not in self._declared.types]
        if not arrays:
            return None
        path, rows = max(arrays, key=lambda array: len(array[1]))
        types = TableBuilder(self._declared, Reading("")).text_types(rows)
        if types is None or not any(rows):
            return None
        declaring = {"types": self._declared.types | types} if types else {}
        return Way("For a row from each object in its array", at=as_option(path), **declaring)


def _blocks_of(records: Iterable[Record]) -> Iterable[Sequence[Record]]:
    return constrained_batches(
        records, BLOCK_BYTES, _BLOCK_RECORDS, get_len=lambda r: len(r.text), strict=False
    )
