"""Text files whose items are their lines."""

import codecs
import io
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice, pairwise
from typing import BinaryIO

from etlrelay.core.describe import describe
from etlrelay.core.kinds import is_frame
from etlrelay.formats.contract import ItemReader, ItemWriter, Part, Reading
from etlrelay.formats.text.blocks import cut_into_parts

BLOCK_BYTES = 1 << 18


def _require_encoding(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, TypeError):
        raise ValueError(f"encoding must name a text encoding, not {name!r}") from None
    return codecs.lookup(name).name


class LinesReader(ItemReader[str]):
    r"""Each line as a string, without its ending: `\n`, `\r\n` or `\r`. Blank lines are kept.

    >>> list(LinesReader().read(io.BytesIO(b"one\r\n\ntwo")))
    ['one', '', 'two']
    """

    def __init__(self, *, encoding: str = "utf-8") -> None:
        self._encoding = _require_encoding(encoding)

    def _parts(self, stream: BinaryIO, reading: Reading, parts: int) -> Iterator[Part]:
        found = cut_into_parts(
            stream, self._encoding, parts, lambda cutter: (partial(cutter.take, BLOCK_BYTES), 1)
        )
        # Counted in lines, as that is how they are read.
        for part, following in pairwise(listed := list(found)):
            yield replace(part, count=following.line - part.line)
        yield listed[-1]

    def read_items(self, stream: BinaryIO, reading: Reading, /) -> Iterator[str]:
        if (part := reading._part).start:
            stream.seek(part.start)
        text = io.TextIOWrapper(stream, self._encoding)
        number = part.line - 1
        try:
            for number, line in enumerate(islice(text, part.count), part.line):
                yield (line.removeprefix("\ufeff") if number == 1 else line).removesuffix("\n")
        except UnicodeError as error:
            fix = "Pass its encoding, as in LinesReader(encoding='cp1252'), or 'utf-16'."
            line_number = number + 1 + _lines_before(error)
            raise reading.error(f"the text is not {self._encoding}. {fix}", line_number) from error
        finally:
            if not stream.closed:
                text.detach()  # or it would close a stream that is not ours


def _lines_before(error: UnicodeError) -> int:
    """The whole lines that stand before the fault, in the block that was being decoded."""
    if not isinstance(error, UnicodeDecodeError):
        return 0
    before = error.object[: error.start].decode(error.encoding, "replace")
    return io.StringIO(before, newline=None).read().count("\n")


class LinesWriter(ItemWriter[str]):
    r"""Each string as one line, ended by `\n`.

    >>> LinesWriter().write(["one", "two"], out := io.BytesIO())
    >>> out.getvalue()
    b'one\ntwo\n'
    """

    def __init__(self, *, encoding: str = "utf-8") -> None:
        self._encoding = _require_encoding(encoding)

    def write(self, items: Iterable[str], stream: BinaryIO, /) -> None:
        encode = codecs.getincrementalencoder(self._encoding)().encode
        for number, line in enumerate(items):
            if not isinstance(line, str):
                fix = "ToRows() | json.dumps" if is_frame(line) else "str or json.dumps"
                raise TypeError(
                    f"LinesWriter takes strings, not a {type(line).__name__}. "
                    f"Put a step such as {fix} before the sink."
                )
            if "\n" in line or "\r" in line:
                raise ValueError(
                    f"{describe(line)} has a line break, so it would not be read back as one line. "
                    "Put FlatMap(str.splitlines) before the sink."
                )
            if not number and line.startswith("\ufeff"):
                raise ValueError(
                    "the first line starts with a byte order mark, which would not be read back. "
                    "Remove it. For a file that starts with one, pass encoding='utf-8-sig'."
                )
            stream.write(encode(line + "\n"))
        stream.write(encode("", True))
