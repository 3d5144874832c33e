"""Rows in the text format of COPY."""

import pyarrow as pa
import pyarrow.compute as pc

from etlrelay.formats.text.render import TEXT, characters, concat

_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r"}


def lines(rows: pa.RecordBatch) -> pa.Buffer:
    """Columns of text in COPY's text format, in which each row is one line, whatever it holds."""
    columns = [_escaped(column).fill_null("\\N") for column in rows.columns]
    columns[-1] = concat(columns[-1], "\n")
    return characters(pc.binary_join_element_wise(*columns, pa.scalar("\t", TEXT)))


def _escaped(text: pa.Array) -> pa.Array:
    if text.null_count < len(text):
        present = characters(text).to_pybytes()
        for character, escape in _ESCAPES.items():
            if ord(character) in present:
                text = pc.replace_substring(text, character, escape)
    return text
