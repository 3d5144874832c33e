"""The `.ini` format: a row for each section, whose name is in the column `section`."""

from collections.abc import Iterable, Iterator
from configparser import ConfigParser
from io import StringIO
from typing import BinaryIO

from etlrelay import Batch
from etlrelay.ext import register_format


def _parser() -> ConfigParser:
    parser = ConfigParser(interpolation=None)
    parser.optionxform = str  # or names would be lower-cased
    return parser


class Ini:
    def read(self, stream: BinaryIO) -> Iterator[dict[str, str]]:
        parser = _parser()
        parser.read_string(stream.read().decode("utf-8-sig"))
        return ({"section": name, **parser[name]} for name in parser.sections())

    def write(self, batches: Iterable[Batch], stream: BinaryIO) -> None:
        parser = _parser()
        for row in (row for batch in batches for row in batch.rows()):
            parser.add_section(section := row.pop("section"))
            parser[section].update({k: str(v) for k, v in row.items() if v is not None})
        parser.write(text := StringIO())
        stream.write(text.getvalue().encode())


def register() -> None:
    register_format(".ini", reader=Ini, writer=Ini)
