"""Layouts and notations that read with no message, or with the option made for them."""

import csv
import io
import warnings
from datetime import date, datetime
from decimal import Decimal
from unittest.mock import patch

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etlrelay import CsvReader, FileSource, Select
from etlrelay.ext import Reading
from etlrelay.formats.csv.syntax import Syntax
from etlrelay.formats.text.blocks import count_lines
from etlrelay.tables.values.equality import comparable
from tests.formats.fuzzing import plain_path
from tests.formats.test_csv_reader import column, read, sizes
from tests.helpers import rows_of, run_python

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.mark.parametrize(
    "text",
    [
        "id,item\n1,nut,\n2,bolt,\n",
        "id,item,\n1,nut\n2,bolt\n",
        "id;item;;\n1;nut;;;\n2;bolt;;;\n",
        "id\titem\t\t\n1\tnut\t\n2\tbolt\t\n",
    ],
)
def test_spare_separators_at_the_end(text):
    assert read(text) == [{"id": 1, "item": "nut"}, {"id": 2, "item": "bolt"}]


def test_spare_separators_do_not_hide_a_shifted_or_short_row():
    assert len(read("a,b\n1,x,\n2,y,\n3,z\n")) == 3
    for text in ("id,name,note\n1,Ann,x\n2,Cy,y\n3,Lee, Bo,\n", "a,b\n1,x,\n2,y,\n3,\n"):
        with pytest.raises(ValueError, match="line 4: the row has"):
            read(text)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("k,v,k\n1,2,3\n", ["k", "v", "k_2"]),
        ("k,k,k_2,k\n1,2,3,4\n", ["k", "k_3", "k_2", "k_4"]),
        ("a,,c\nx,y,z\nu,v,w\n", ["a", "column_2", "c"]),
        ("column_2,,c\n1,2,3\n", ["column_2", "column_2_2", "c"]),
        ('"a"\n"1",5\n"2",6\n', ["column_1", "a"]),
    ],
)
def test_columns_with_no_name_of_their_own_get_one_and_a_warning(text, names):
    with pytest.warns(UserWarning, match="column") as caught:
        assert [list(row) for row in read(text)] == [names] * (text.count("\n") - 1)
    assert len(caught) == 1


def test_a_decimal_comma_is_not_the_delimiter():
    rows = read("Time, s;Voltage, V\n0,1;1,5\n", decimal=",")
    assert rows == [{"Time, s": 0.1, "Voltage, V": 1.5}]
    assert read("v\n1,5\n2,5\n", decimal=",") == [{"v": 1.5}, {"v": 2.5}]
    assert read("last, first\tcity, state\nLee, Bo\tReno, NV\n") == [
        {"last, first": "Lee, Bo", "city, state": "Reno, NV"}
    ]


def test_commas_in_a_tsv_file(tmp_path):
    (tmp_path / "a.tsv").write_text("id,name\n1,a\n")
    with pytest.raises(ValueError, match="delimiter=','.*one column, pass delimiter=';'"):
        rows_of(FileSource(tmp_path / "a.tsv"))
    assert rows_of(FileSource(tmp_path / "a.tsv", CsvReader(delimiter=";"))) == [{"id,name": "1,a"}]


def test_years_above_other_numbers_are_names():
    assert read("country,1990,1991\nx,1.5,2\n") == [{"country": "x", "1990": 1.5, "1991": 2}]


def test_a_stray_quote_late_in_the_file_is_refused():
    text = "a\tb\n" + ("1\tx\n" * 1000 + '2\t"y\n3\tz"\n') * 2
    with sizes(5000, sample=5), pytest.raises(ValueError, match="line 1002.*quote=None"):
        read(text)
    assert len(read(text, quote=None)) == 2004
    assert len(read(text, multiline=True)) == 2002


def test_a_stray_quote_that_joins_many_rows_beside_a_quoted_value():
    text = 'n,t\n1,"a, b"\n2,"c\n' + "3,d\n" * 50 + '4,e"\n'
    with pytest.raises(ValueError, match="line 3: a quote joins"):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        'a,b\nq,"u, v"\nann,"x\nbob,y\ncy,z"\n',
        'a,b,c\r\nann,"x,k\r\nbob,y,k\r\ncy,z",k\r\nd,"e",f\r\n',
        'a;b\nq;"u; v"\nann;"x\nbob;y"\n',
        "a,b\n" + 'q,"u, v"\n' * 40 + 'ann,"x\n' + "bob,y\n" * 40 + 'cy,z"\n',
    ],
    ids=range(4),
)
def test_a_stray_pair_of_quotes_among_text_and_quoted_values(text):
    with pytest.raises(ValueError, match="a quote joins.*multiline=True"):
        read(text)
    delimiter = text[1]
    assert read(text, multiline=True) == list(
        csv.DictReader(io.StringIO(text), delimiter=delimiter)
    )


def test_addresses_that_span_lines_need_no_option():
    assert len(read("name,address\n" + 'Ann,"1 Main St\nTown, ST\nLand, Far"\n' * 50)) == 50
    assert len(read('name,address\nAnn,"1 Main St\nTown, ST"\n')) == 1


@pytest.mark.parametrize("sample", [1, 10])
def test_floats_of_17_digits_early_or_late(sample):
    texts = ["1.5", "-72.886806000000007", "-8.625272885994111"]
    with sizes(20, sample):
        assert column(*texts) == list(map(float, texts))
        texts.insert(0, "999999999999999.99")
        assert column(*texts) == list(map(Decimal, texts))


@pytest.mark.parametrize("good_lines", [502, 600_000])
def test_the_line_of_a_byte_outside_the_encoding(good_lines):
    data = b"caf\xe9_au_lait\n" * good_lines + b"\x81\n"
    with pytest.raises(ValueError, match=f"line {good_lines + 1}: .*encoding='latin-1'"):
        read(data, encoding="cp1252")


def test_skipping_past_the_end():
    for options in ({"skip_rows": 2}, {"skip_rows": 3, "names": ["a"]}):
        with pytest.raises(ValueError, match="has 2 line"):
            read("a\n1\n", **options)
    assert read("a\n", skip_rows=1, names=["b"]) == []


def test_currency():
    assert column("$1,234.50", "-$5", "$-6", "7", currency="$") == [1234.5, -5, -6, 7]
    assert column("6.782,44 €", currency="€", decimal=",") == [6782.44]
    cents = {"v": pa.decimal128(9, 2)}
    assert column("($1,200)", currency="$", thousands=",", types=cents) == [Decimal("-1200")]
    with pytest.raises(ValueError, match="cannot hold '€5'"):
        column("$5", "€5", currency="$", types=cents)


def test_trim():
    text = 'a,b,c\n 1\t, "x, y" ,  \n2, z,""\n'
    assert read(text, trim=True) == [{"a": 1, "b": "x, y", "c": None}, {"a": 2, "b": "z", "c": ""}]


def test_options_by_column_and_several_date_formats():
    rows = read(
        "a;b;c;d\n1,5;1,500;-;31.01.2024\n-;2;x;2/1/24 10:30\n",
        decimal={"a": ","},
        thousands={"b": ","},
        null_values={"a": "-"},
        date_format={"d": ["%d.%m.%Y", "%m/%d/%y %H:%M"]},
    )
    assert rows == [
        {"a": 1.5, "b": 1500, "c": "-", "d": datetime(2024, 1, 31)},
        {"a": None, "b": 2, "c": "x", "d": datetime(2024, 2, 1, 10, 30)},
    ]
    assert column("1.2.2024", "3 May 24", date_format=["%d.%m.%Y", "%d %b %y"]) == [
        date(2024, 2, 1),
        date(2024, 5, 3),
    ]
    with pytest.raises(ValueError, match="in null_values=, there is no column 'w'"):
        column("1", null_values={"w": ["-"]})


@pytest.mark.parametrize(
    "options",
    [
        {"escape": '"'},
        {"escape": "\\\\"},
        {"trim": "yes"},
        {"currency": ""},
        {"currency": ["$"]},
        {"decimal": {"a": ";"}},
        {"thousands": {"a": ","}, "decimal": ","},
        {"thousands": True},
        {"null_values": {"a": [0]}},
        {"null_values": {0: "-"}},
        {"date_format": "dd/mm/yyyy"},
        {"date_format": "%d/%Q"},
        {"date_format": {"a": []}},
        {"date_format": ["%Y %z", "%Y"]},
        {"encoding": "hex"},
        {"names": 3},
    ],
)
def test_a_wrong_argument_is_an_error_at_once(options):
    with pytest.raises((TypeError, ValueError), match=next(iter(options))):
        CsvReader(**options)


def test_an_escape_before_any_other_character_is_kept():
    assert read('a,b\nC:\\temp,"\\n"\n', escape="\\") == [{"a": "C:\\temp", "b": "\\n"}]


@given(
    st.lists(st.text('a,"\\\n é', min_size=1, max_size=5), min_size=1, max_size=6),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_NONNUMERIC, csv.QUOTE_NONE]),
    st.integers(1, 30),
)
def test_escaped_text_comes_back(texts, quoting, block):
    writer = csv.writer(out := io.StringIO(), doublequote=False, escapechar="\\", quoting=quoting)
    writer.writerows(enumerate(texts))
    with sizes(block), warnings.catch_warnings(action="ignore"):
        rows = read("n,t\n" + out.getvalue(), escape="\\", types={"t": str})
    assert [row["t"] for row in rows] == texts


@settings(max_examples=400)
@given(st.text('a ,""\n\r', max_size=24), st.integers(0, 6), st.booleans())
def test_a_blocks_tail_gives_the_same_end_as_all_of_it(text, tail, trim):
    syntax, data = Syntax(",", '"', trim=trim), text.encode()
    with patch("etlrelay.formats.csv.syntax._TAIL_BYTES", tail):
        assert syntax.record_end(data) == syntax._last_end(data)


@given(st.text("aé\r\n", max_size=8).map(str.encode))
def test_a_line_ends_with_a_return_or_a_feed_or_both(data):
    assert count_lines(data) == len((data + b"last").splitlines()) - 1


FIELDS = {
    "1": ["-7", "07", "-0", "0x1", "9223372036854775808", "2.5"],
    "1.5": ["2", "1e5", "1E5", "0.10000000000000001", "0.10000000000000003", "nan", "01.5"],
    "true": ["FALSE", "tRue", "1"],
    "2024-01-01": ["2024-02-30", "0999-01-01", "2024-01-01 10:00"],
    "2024-01-01T10:00": [
        "2024-01-01",
        "2024-01-01 10:00:00.5",
        "2024-01-01T10",
        "2024-01-01T10:00Z",
    ],
    "2024-01-01T10:00Z": ["2024-01-01T10:00+00", "2024-01-01T10:00+02:00", "2024-01-01T10:00"],
    "x": ['"a,b"', '"a\nb"', '"a\rb"', '"a""b"', '"a"b', 'a"b', "7"],
}


@settings(max_examples=200)
@given(st.lists(st.sampled_from([*FIELDS, "1", "1"]), min_size=1, max_size=3), st.data())
def test_typed_splitting_agrees_with_splitting_as_text(firsts, data):
    def fields(first):
        usual = [first, f'"{first}"'] * 3
        return st.sampled_from([*usual, *FIELDS[first], "", '""', "NA", '"NA"', " "])

    records = data.draw(st.lists(st.tuples(*map(fields, firsts)), max_size=4))
    names = "abc"[: len(firsts)]
    end = data.draw(st.sampled_from(["\n", "\r\n"]))
    lines = [",".join(each) for each in [names, *[firsts] * 9, *records]]
    text = end.join(lines + data.draw(st.sampled_from([[], [""], ["1,2,3,4"]])))
    wanted, block = (
        names[data.draw(st.integers(0, len(names) - 1)) :],
        data.draw(st.integers(9, 999)),
    )

    def outcome():
        with sizes(block, sample=1), warnings.catch_warnings(action="ignore"):
            try:
                source = FileSource(io.BytesIO(text.encode()), CsvReader())
                return comparable(rows_of(source | Select(*wanted)))
            except ValueError as error:
                return str(error)

    found = outcome()
    with plain_path():
        assert outcome() == found


def test_a_rejected_record_says_how_many_rows_of_its_table_stand_before_it():
    places = []
    reading = Reading(
        "a", _set_aside=lambda record, error, line, after: places.append((line, after))
    )
    data = io.BytesIO(b"a,b\nq,x\n1,x\n\n2\n3,y\nq,z\n")
    [table] = CsvReader(types={"a": int}).read_tables(data, reading)
    assert (len(table), places) == (2, [(2, 0), (5, 1), (7, 2)])


@pytest.mark.parametrize("row", ["1,some text\n", '1,"two\r\nlines"\r\n'])
def test_batches_are_the_same_from_a_file_and_from_a_stream(tmp_path, row):
    (tmp_path / "a.csv").write_bytes(data := ("a,b\n" + row * 5000).encode())
    with sizes(10_000), patch("etlrelay.formats.csv.reader.SAMPLE_BYTES", 100):
        local = list(map(len, FileSource(tmp_path / "a.csv")))
        assert local == list(map(len, FileSource(io.BytesIO(data), CsvReader())))
    assert len(local) > 5


def test_everyday_columns_are_read_without_importing_pandas(tmp_path):
    row = '1,"a, 5",2.5,0.10000000000000001,true,2024-01-01,2024-01-01T10:00,NA,\n'
    (tmp_path / "a.csv").write_text("a,b,c,d,e,f,g,h,i,\n" + row.replace("\n", ",\n") * 2)
    code = """
        import sys
        from etlrelay import CsvReader, FileSource
        for reader in CsvReader(), CsvReader(null_values=["-"], trim=True):
            list(FileSource("a.csv", reader))
        print("pandas" in sys.modules)
    """
    assert run_python(code, cwd=tmp_path).stdout == "False\n"
