import csv
import io
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from etlrelay import Batch, CsvReader, CsvWriter
from tests.helpers import read_bytes


def written(rows, schema=None, **options):
    CsvWriter(**options).write([Batch.from_rows(rows, schema)], out := io.BytesIO())
    return out.getvalue().decode()


def test_values_are_written_exactly():
    row = {
        "f": 2.0,
        "g": 0.1 + 0.2,
        "d": Decimal("1.50"),
        "t": datetime(2024, 1, 2, 3, 4, 10, tzinfo=UTC),
        "n": {"k": ["é"]},
    }
    assert written([row]).splitlines()[1] == (
        '2.0,0.30000000000000004,1.50,2024-01-02T03:04:10Z,"{""k"":[""é""]}"'
    )


awkward = st.text(st.sampled_from('a,;|\t" \r\n\ufeff=sep'), max_size=4)


@given(
    st.lists(awkward.filter(bool), min_size=1, max_size=3, unique=True),
    st.data(),
    st.sampled_from(",;\t"),
)
def test_awkward_names_and_text_come_back(names, data, delimiter):
    row = st.fixed_dictionaries(dict.fromkeys(names, st.none() | awkward))
    rows = data.draw(st.lists(row.filter(lambda r: set(r.values()) != {None}), max_size=4))
    text = written(rows, dict.fromkeys(names, str), delimiter=delimiter, for_spreadsheet=False)
    try:
        found = read_bytes(text, CsvReader(types=str))
    except ValueError as doubt:  # the names look like a title, or a value like rows
        assert "header=True" in str(doubt) or "multiline=True" in str(doubt)  # noqa: PT017
        found = read_bytes(text, CsvReader(types=str, header=True, multiline=True))
    assert found == rows
    assert list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)) == [
        names,
        *([row[name] or "" for name in names] for row in rows),
    ]


@pytest.mark.parametrize(
    ("schema", "line"),
    [({"a": int}, '""'), ({"a": int, "b": str}, '"",'), ({"a": str, "b": int}, ',""')],
)
def test_a_row_of_only_nulls_survives(schema, line):
    rows = [dict.fromkeys(schema)]
    assert written(rows, schema).splitlines()[1] == line
    assert read_bytes(written(rows, schema), CsvReader(types=schema)) == rows


def test_a_null_row_among_text_columns_is_refused_until_it_is_allowed():
    rows, schema = [{"a": None, "b": None}], {"a": str, "b": str}
    with pytest.raises(ValueError, match="read back as empty text.*allow_blank_rows=True"):
        written(rows, schema)
    assert written(rows, schema, allow_blank_rows=True) == 'a,b\n"",\n'


def test_formulas_stay_text_for_a_spreadsheet():
    rows = [{"=h": text, "n": -1} for text in ("=1+1", "+1", "-x", "@a", " =a", "a=b")]
    assert written(rows, for_spreadsheet=True).splitlines() == [
        "'=h,n",
        *(f"{text},-1" for text in ("'=1+1", "'+1", "'-x", "'@a", "' =a", "a=b")),
    ]
    assert written(rows[:1], for_spreadsheet=False) == "=h,n\n=1+1,-1\n"


FORMULAS = [
    "=2*3",
    " =B7",
    "\t=x",
    "\r\n=1",
    '="a"',
    "\uff1dSUM(1)",
    "@MAX(A1:A9)",
    "+now()",
    "-7+8",
]
FORMULAS += ["+2*(3-1)", "-$B$2", "+A1-B1", "-1-A1", "-5+cmd|' /C calc'!A0", "@x|y!z", "+Data!B2"]
FORMULAS += [
    '+hyperlink ("http://h")',
    "-x WEBSERVICE(A1)",
    "-'file:///x'#$S.A1",
    "--1+1",
    "+1+\n1",
]
PLAIN = ["+44 20 7946", "+1 (555) 010-0100", "+1(555)0100", "+1-555-0100", "+49/30/1234", "@bob99"]
PLAIN += ["-", "--", "=", "===", "=)", "+", "+/-", "-5 kg", "-1.5e+10", "-5%", "- milk (2 pints)"]
PLAIN += ["@ann (admin)", "@ann thanks! see the file(s)", "-v", "--force", "a=b", "1+1", "", " "]


@pytest.mark.parametrize("text", FORMULAS)
def test_a_formula_is_refused_in_a_value_and_in_the_header(text):
    with pytest.raises(ValueError, match="column 'a' holds.*for_spreadsheet=True.*=False"):
        written([{"a": "x"}, {"a": None, "n": 1}, {"a": text}, {"a": ""}])
    with pytest.raises(ValueError, match="the header holds"):
        written([{"a": 1, text: 2}])
    assert read_bytes(written([{"a": text}], for_spreadsheet=True), CsvReader()) == [
        {"a": f"'{text}"}
    ]


def test_text_that_only_starts_like_a_formula_is_written():
    rows = [{"a": text} for text in PLAIN]
    assert read_bytes(written(rows), CsvReader(types=str)) == rows


@pytest.mark.parametrize(
    ("options", "line"),
    [
        ({"encoding": "cp1252"}, "Köln €1.5;-1,5;1,250;3"),
        ({"encoding": "utf-16", "delimiter": ","}, 'Köln €1.5,"-1,5","1,250",3'),
        ({"encoding": "utf-8-sig", "delimiter": "\t"}, "Köln €1.5\t-1,5\t1,250\t3"),
    ],
)
def test_a_european_file_is_written_back(options, line):
    row = {"é": "Köln €1.5", "x": -1.5, "d": Decimal("1.250"), "n": 3}
    batches = [Batch.from_rows([row])] * 2
    CsvWriter(decimal=",", **options).write(batches, file := io.BytesIO())
    assert file.getvalue().decode(options["encoding"]).splitlines()[1:] == [line] * 2
    assert read_bytes(file.getvalue(), CsvReader(decimal=",", **options)) == [row] * 2


@pytest.mark.parametrize(("encoding", "lacking"), [("cp1252", "Ł"), ("shift_jis", "¥")])
def test_a_character_that_the_encoding_lacks_is_an_error(encoding, lacking):
    for row in ({"a": f"x{lacking}y"}, {f"x{lacking}y": 1}):
        with pytest.raises(
            ValueError, match=f"no character '{lacking}', which is in 'x{lacking}y'"
        ):
            CsvWriter(encoding=encoding).write([Batch.from_rows([row])], io.BytesIO())
