"""What to tell a user whose numbers or dates were kept as text."""

import re

import pyarrow as pa

from etlrelay.connectors._text.notation import NULL_MARKERS, Notation
from etlrelay.core._describe import describe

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


def _is_read(text: str, notation: Notation) -> bool:
    if notation.is_ambiguous(text):
        return False
    return notation.number(text) is not None or notation.moment(text) is not None


def _option_for(text: str) -> str | None:
    return next((option for form, option in _FORMS if re.fullmatch(form, text)), None)
