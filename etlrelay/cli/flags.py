"""The readers' and writers' options as flags, and a message's advice spelt that way."""

import argparse
import ast
import re
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

_TYPE_NAMES = {"int": "int64", "float": "float64", "str": "string", "date": "date32"}
_TYPES_WITH_ARGUMENTS = ("decimal128", "decimal256", "timestamp", "time32", "time64", "duration")


def _character(text: str) -> str | None:
    """`\\t` and `\\x01` can be typed, and `none` is no character at all."""
    if re.fullmatch(r"\\t|\\x[0-7][0-9a-f]", text):
        return text.encode().decode("unicode_escape")
    return {"none": None, "tab": "\t"}.get(text.lower(), text)


def _type(text: str) -> Any:
    import pyarrow as pa

    name, *arguments = re.findall(r"[^(), ]+", text) or [""]
    name = "decimal128" if name == "decimal" else name
    with suppress(ValueError, TypeError):
        if name in _TYPES_WITH_ARGUMENTS:
            return getattr(pa, name)(*(int(each) if each.isdigit() else each for each in arguments))
        return (
            pa.timestamp("us")
            if text == "datetime"
            else pa.type_for_alias(_TYPE_NAMES.get(text, text))
        )
    raise ValueError(
        f"{text!r} is not a column type. Use int, float, str, bool, date, datetime, or an Arrow "
        "type such as int32, 'decimal(12,2)' or 'timestamp(us,UTC)'."
    )


def _types(values: list[str]) -> Any:
    if values == ["str"]:
        return str
    if not all("=" in value for value in values):
        raise ValueError("write --types COLUMN=TYPE for each column, or --types str for all")
    return {name: _type(kind) for name, _, kind in (value.rpartition("=") for value in values)}


def _by_column(values: list[str]) -> Any:
    pairs = [value.rpartition("=") for value in values]
    if not any(name for name, _, _ in pairs):
        return values
    if not all(name for name, _, _ in pairs):
        raise ValueError(f"give each of {shlex.join(values)} a COLUMN= in front, or none of them")
    return {column: [value for name, _, value in pairs if name == column] for column, _, _ in pairs}


def _one_by_column(values: list[str]) -> Any:
    found = _by_column(values)
    return (
        found[-1] if isinstance(found, list) else {name: each[-1] for name, each in found.items()}
    )


def _names(values: list[str]) -> list[str]:
    return values[0].split(",") if len(values) == 1 else values


def _count(option: str, values: list[str]) -> int:
    if not (text := values[-1]).isdecimal():
        raise ValueError(f"{option}= takes a whole number, not {text!r}")
    return int(text)


class Flag(NamedTuple):
    metavar: str
    help: str
    parse: Callable[[list[str]], Any] = lambda values: values[-1]


FLAGS = {
    "types": Flag("COLUMN=TYPE", "declare a column's type; `str` alone is all of them", _types),
    "skip_rows": Flag("N", "pass over this many lines", partial(_count, "skip_rows")),
    "skip_footer": Flag("N", "leave out this many last rows", partial(_count, "skip_footer")),
    "names": Flag("A,B,C", "name the columns of a file that has no header", _names),
    "null_values": Flag("[COLUMN=]TEXT", "read this as null", _by_column),
    "encoding": Flag("NAME", "such as cp1252 or utf-16"),
    "delimiter": Flag("CHARACTER", "such as ';' or '\\t'", lambda values: _character(values[-1])),
    "quote": Flag("CHARACTER", "or `none`", lambda values: _character(values[-1])),
    "escape": Flag("CHARACTER", "what stands before a quote inside quotes"),
    "decimal": Flag("[COLUMN=]MARK", "the decimal mark", _one_by_column),
    "thousands": Flag("[COLUMN=]MARK", "the mark between thousands", _one_by_column),
    "currency": Flag("[COLUMN=]SIGN", "a sign beside the numbers", _one_by_column),
    "date_format": Flag("[COLUMN=]FORMAT", "such as %%d/%%m/%%Y", _by_column),
    "at": Flag("KEY", "where the records are in a JSON file; repeat it to go deeper", tuple),
    "sheet": Flag("NAME", "a sheet of a workbook; repeat it to read several as one", list),
    "sheet_column": Flag("NAME", "add a column with each row's sheet"),
}
SWITCHES = {
    "trim": "strip the spaces around values",
    "header": "take the first line for the header, whatever it looks like",
    "multiline": "let a quoted value span lines that each look like a row",
    "fill_merged": "give each row of a workbook the value of a cell that is merged over it",
    "partitions": "read folders such as month=2024-01 under a glob as columns",
    "drop_nanoseconds": "read Parquet's INT96 times to the microsecond, if their years need it",
}
WRITER_SWITCHES = {
    "for_spreadsheet": "put ' before CSV text that would be a formula, or write it as it is",
    "allow_nan": "write NaN and infinity to JSON, which makes it invalid",
    "allow_blank_rows": "write a row of only nulls, though it will not read back as that",
}


def format_name(text: str) -> str:
    return text.lower().removeprefix(".")


def flag_for(option: str) -> str:
    return "--" + option.replace("_", "-")


def add_reader_flags(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("how to read (flags with COLUMN= can be repeated)")
    group.add_argument("--format", type=format_name, help="such as csv or jsonl; needed for -")
    for option, flag in FLAGS.items():
        group.add_argument(flag_for(option), action="append", metavar=flag.metavar, help=flag.help)
    for option, summary in SWITCHES.items():
        group.add_argument(flag_for(option), action=argparse.BooleanOptionalAction, help=summary)
    group.add_argument("--path-column", metavar="NAME", help="add a column with each row's file")
    group.add_argument("--rejects", metavar="FILE", help="set bad records aside in this file")


def add_writer_flags(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group("how to write")
    for option, summary in WRITER_SWITCHES.items():
        group.add_argument(flag_for(option), action=argparse.BooleanOptionalAction, help=summary)


def writer_options(arguments: argparse.Namespace) -> dict[str, Any]:
    return {o: on for o in WRITER_SWITCHES if (on := getattr(arguments, o)) is not None}


def reader_options(arguments: argparse.Namespace) -> dict[str, Any]:
    given = vars(arguments)
    options = {option: flag.parse(given[option]) for option, flag in FLAGS.items() if given[option]}
    switches = SWITCHES.keys() - {"partitions"}  # which is the source's
    return options | {option: given[option] for option in switches if given[option] is not None}


_TEXT = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_LIST = rf"\[(?:{_TEXT}|[^]'\"])*\]|\((?:{_TEXT}|[^)'\"])*\)"
_VALUE = rf"{_TEXT}|{_LIST}|\{{(?:{_TEXT}|[^}}'\"])*\}}|\w+"
_NAMES = [*FLAGS, *SWITCHES, *WRITER_SWITCHES, "path_column", "rejects"]
_OPTION = rf"\b({'|'.join(_NAMES)})=({_VALUE})?"
_READERS = {"Csv": "csv", "Jsonl": "jsonl", "Json": "json", "Excel": "xlsx", "Parquet": "parquet"}
_PHRASES = {
    r"a writer, such as CsvWriter\(\)": "--to, such as --to csv",
    r" (?:to|on) (?:the|its) reader": "",
    r"declare it as str": "pass --types COLUMN=str",
    r"declare the type of any column": "pass --types COLUMN=TYPE for any column",
    # What only Python can do.
    r" For [\w ]+, (?:use|pass) (?:FolderSink|LinesReader|LinesWriter)\b[^.]*\.": "",
}


def as_flags(message: object) -> str:
    """A message or an error, with the options that it names as a shell would take them.

    >>> print(as_flags("Pass types={'a b': str}, skip_rows=2 or CsvReader(quote=None)."))
    Pass --types 'a b=str' --skip-rows 2 or --quote none.
    """
    from etlrelay.formats.advice import Advice, message_of  # which loads pyarrow

    return Advice(message_of(message)).spelt(_as_flags, _reworded)


def _as_flags(options: Mapping[str, Any]) -> str:
    flags = []
    for option, value in options.items():
        flag = flag_for(option)
        if option in SWITCHES | WRITER_SWITCHES:
            flags.append(flag if value else "--no" + flag[1:])
        else:
            words = _words(option, value)
            flags += [f"{flag}{'=' if word[:1] == '-' else ' '}{_quoted(word)}" for word in words]
    return " ".join(flags)


def _quoted(word: str) -> str:
    """Also where the end of `word` could be taken for the sentence's own comma or full stop."""
    quoted = shlex.quote(word)
    return f"'{word}'" if quoted.endswith((".", ",", ":")) else quoted


def _words(option: str, value: Any) -> list[str]:
    """What to write after each repeat of the flag."""
    if isinstance(value, dict):
        return [f"{name}={word}" for name, each in value.items() for word in _words(option, each)]
    if isinstance(value, list | tuple):
        words = [word for each in value for word in _words(option, each)]
        return [",".join(words)] if option == "names" and "," not in "".join(words) else words
    if option == "types" and not isinstance(value, str):
        from etlrelay.formats.advice import type_as_code

        return [_type_word(type_as_code(value))]
    text = "none" if value is None else str(value)
    return [repr(text)[1:-1] if option in ("delimiter", "quote") and text < " " else text]


def _reworded(prose: str) -> str:
    """For the options that a sentence names, as those from outside the readers do."""
    prose = re.sub(rf"\b\w+(?:Reader|Writer)\(((?:{_OPTION}(?:, )?)+)\)", r"\1", prose)
    prose = re.sub(
        rf"\b({'|'.join(_READERS)})Reader\(\)", lambda m: f"--format {_READERS[m[1]]}", prose
    )
    for python, shell in _PHRASES.items():
        prose = re.sub(python, shell, prose)
    # A value that the message quotes from the file is matched first, and so left alone.
    pattern = rf"(?<!\w)(?:{_TEXT})|{_OPTION}(, (?=\w+=(?:{_VALUE})))?"
    return re.sub(pattern, _respelt, prose)


def _respelt(match: re.Match[str]) -> str:
    option, code, comma = match.groups()
    if option is None:
        return match[0]
    has_value = code is not None and "..." not in re.sub(_TEXT, "", code)
    spelt = has_value and _as_flags({option: _value(ast.parse(code, mode="eval").body)})
    return (spelt or flag_for(option)) + (" " if comma else "")


def _value(node: ast.expr) -> Any:
    if isinstance(node, ast.Dict):
        return {_value(k): _value(v) for k, v in zip(node.keys, node.values, strict=True) if k}
    if isinstance(node, ast.List | ast.Tuple):
        return list(map(_value, node.elts))
    return node.value if isinstance(node, ast.Constant) else _type_word(ast.unparse(node))


def _type_word(code: str) -> str:
    """
    >>> _type_word("pa.timestamp('us', 'UTC')"), _type_word("pa.int32()")
    ('timestamp(us,UTC)', 'int32')
    """
    return re.sub(r"^pa\.|\(\)|[' ]", "", code)
