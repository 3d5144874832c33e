"""What to tell a user whose file may not be read as it was meant."""

import re
from collections.abc import Sequence

import pyarrow as pa

from etlrelay.core._describe import describe
from etlrelay.formats._text.columns import Column
from etlrelay.formats._text.notation import NULL_MARKERS, Notation

_DAY = r"[0-9]{1,2}([/.-])[0-9]{1,2}\1[0-9]{2}(?:[0-9]{2})?|[0-9]{4}([/.])[0-9]{1,2}\2[0-9]{1,2}"
_NAMED_MONTH = r"[0-9]{1,2}[ -][A-Z][a-z]{2,8}[ -][0-9]{2,4}|[A-Z][a-z]{2,8} [0-9]{1,2}, [0-9]{4}"
_FORMS = [
    (
        rf"(?:{_DAY}|{_NAMED_MONTH})(?:[ T][0-9:.]+(?: ?[AP]M)?)?",
        "date_format=, such as '%d/%m/%Y' or '%m/%d/%Y'",
    ),
    (
        r"[0-9]{4}-[0-9]{2}-[0-9]{2}[ T][0-9:.]+(?:[+-][0-9:]+)",
        "types={{name}: pa.timestamp('us', 'UTC')}, which keeps the instant but not the offset",
    ),
    (r"-?[1-9][0-9]{0,2}[.,][0-9]{3}", "decimal= or thousands=, to say what the mark is"),
    (r"-?[0-9]+,[0-9]+", "decimal=','"),
    (
        r"-?[0-9]{1,3}(?:[,.' \u2019\u00a0\u202f][0-9]{2,3})*[,.' \u2019\u00a0\u202f][0-9]{3}"
        r"(?:[.,][0-9]+)?",
        "thousands=, with decimal= if that is not '.'",
    ),
    (r"\([0-9][0-9.,]*\)|[0-9][0-9.,]*-|\u2212[0-9][0-9.,]*", "types={{name}: float}"),
]
_STRAY = "null_values=[{value}], or skip_rows= if the header is not on the first line"
_is_code = re.compile(r"[+0][0-9][0-9A-Za-z.]*|\+[0-9]|0[xX][0-9A-Fa-f]+|[0-9]+E[0-9]+").fullmatch
_may_be_value = re.compile(r"[-(.\u22120-9]|[A-Z][a-z]+ [0-9]").match
_is_year = re.compile(r"(?:19|20)[0-9]{2}").fullmatch
_MOST_EXAMINED = 1000


def advise(name: str, sample: pa.Array, notation: Notation) -> str | None:
    """A warning, if most of this text column's `sample` looks like numbers or dates."""
    sample = sample.drop_null()
    spread = sample[:: len(sample) // _MOST_EXAMINED + 1]
    texts = [t for text in spread.to_pylist() if (t := text.strip(" ")) not in NULL_MARKERS]
    looks = sum(
        _is_read(text, notation) or _option_for(text) is not None
        for text in filter(_may_be_value, texts)
    )
    if 2 * looks <= len(texts):
        return None
    distinct = (text.strip(" ") for text in sample.unique().to_pylist())
    odd = [text for text in distinct if text not in NULL_MARKERS and not _is_read(text, notation)]
    found = [(text, _option_for(text)) for text in odd if not _is_code(text)]
    if not found:
        return None
    value, option = next((pair for pair in found if pair[1] is not None), found[0])
    option = (option or _STRAY).replace("{name}", repr(name)).replace("{value}", describe(value))
    return (
        f"column {name!r} is kept as text because of values such as {describe(value)}. "
        f"To read it, pass {option}. To keep it as text quietly, pass types={{{name!r}: str}}."
    )


def advise_on_integers(name: str, sample: pa.Array, notation: Notation) -> str | None:
    """A warning, if this integer column also fits the one `date_format`, as with %Y%m%d."""
    form = notation.date_format or ""
    texts = [text for text in sample.drop_null()[:_MOST_EXAMINED].to_pylist() if text.isdigit()]
    moments = zip(texts, map(notation.formatted_moment, texts), strict=True)
    if not texts or not all(moment and moment.strftime(form) == text for text, moment in moments):
        return None
    return (
        f"column {name!r} is read as integers, though they fit date_format=. For dates, pass "
        f"date_format={{{name!r}: {form!r}}}; for integers, types={{{name!r}: int}}."
    )


def advise_on_header(columns: Sequence[Column]) -> str | None:
    """A warning, if the name of each column that is not text could be one of its values."""
    typed = [column for column in columns if column.kind not in (pa.string(), pa.null())]
    names = [column.name for column in typed]
    if not typed or any(column.declared for column in columns):
        return None
    counts_up = all(column.name == str(place) for place, column in enumerate(columns))
    if counts_up or all(map(_is_year, names)):
        return None  # as a pivot table or pandas names its columns
    if not all(
        _is_read(column.name, column.notation) or column.notation.boolean(column.name) is not None
        for column in typed
    ):
        return None
    if any(column.convert(pa.array([column.name]))[1] for column in typed):
        return None
    return (
        f"the first line is taken as the header, but {describe(names[0])} looks like a value. If "
        "the file has no header, pass names=[...]; if it has, name any column in types=."
    )


def _is_read(text: str, notation: Notation) -> bool:
    if notation.is_ambiguous(text):
        return False
    return notation.number(text) is not None or notation.moment(text) is not None


def _option_for(text: str) -> str | None:
    return next((option for form, option in _FORMS if re.fullmatch(form, text)), None)
