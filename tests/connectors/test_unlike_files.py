"""One source over files that were not all saved alike."""

import warnings
from pathlib import Path

import pytest

from etlrelay import Concat, CsvReader, FileSink, FileSource, Rename, Select
from tests.helpers import rows_of

FIRST = "name,unit price\nfig,1.5\nyam,2.5\n"
ALL_ROWS = [
    {"name": "fig", "unit price": 1.5},
    {"name": "yam", "unit price": 2.5},
    {"name": "açaí", "unit price": 3.5},
]


pytestmark = pytest.mark.usefixtures("in_a_folder")


def save(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def quiet_rows(source):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        return rows_of(source)


@pytest.mark.parametrize(
    ("second", "options"),
    [
        ("Prices\n\nname,unit price\naçaí,3.5\n", {"skip_rows": 2}),
        ("name;unit price\naçaí;3,5\n", {"decimal": ","}),
        ("name,unit price\naçaí,3.5\n".encode("cp1252"), {"encoding": "cp1252"}),
    ],
)
def test_advice_for_a_later_file_says_how_to_spare_the_earlier_ones(second, options):
    save("a.csv", FIRST)
    save("b.csv", second)
    [(option, value)] = options.items()
    with pytest.raises(ValueError, match=rf"b\.csv.*{option}={value!r}.*of their own.*Concat"):
        rows_of(FileSource("*.csv"))
    apart = Concat(FileSource("a.csv"), FileSource("b.csv", CsvReader(**options)))
    (apart | FileSink("all.parquet")).run()
    assert quiet_rows(FileSource("all.parquet")) == ALL_ROWS


@pytest.mark.parametrize(
    ("files", "advice"),
    [
        (["Prices\n\nname,unit price\nfig,1.5\n", FIRST], "skip_rows=2"),
        ([FIRST, "name,unit price\nfig,about 3\n"], "types="),
    ],
)
def test_advice_that_can_harm_no_earlier_file_stays_short(files, advice):
    for name, text in zip(("a.csv", "b.csv"), files, strict=True):
        save(name, text)
    with pytest.raises(ValueError, match=advice) as caught:
        rows_of(FileSource("*.csv"))
    assert "Concat" not in str(caught.value)


@pytest.mark.parametrize("spelling", ["Unit Price", "unit_price", "UnitPrice"])
@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_a_column_that_changes_its_spelling_gives_one_warning(suffix, spelling):
    later = [{"name": "açaí", spelling: 3.5}]
    for stem, rows in (("a", ALL_ROWS[:2]), ("b", later), ("c", [{"Name": "kale"}])):
        FileSink(stem + suffix).write(rows)
    with pytest.warns(UserWarning, match=f"{spelling!r} is spelled 'unit price'") as caught:
        rows_of(FileSource("*" + suffix))
    assert len(caught) == 1
    renamed = FileSource("b" + suffix) | Rename({spelling: "unit price"})
    assert quiet_rows(Concat(FileSource("a" + suffix), renamed)) == ALL_ROWS


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet"])
def test_selecting_the_column_does_not_hide_its_other_spelling(suffix):
    FileSink("a" + suffix).write([{"id": 1, "n": 1}])
    FileSink("b" + suffix).write([{"ID": 2, "n": 2}])
    with pytest.warns(UserWarning, match="'ID' is spelled 'id'"):
        rows_of(FileSource("*" + suffix) | Select("id", "n"))


@pytest.mark.parametrize("second", ["kale,leafy\nleek,long\n", "kale,leafy\n"])
def test_a_later_file_with_no_header_gives_a_warning(second):
    save("a.csv", "name,look\nfig,round\n")
    save("b.csv", second)
    with pytest.warns(UserWarning, match=r"b\.csv: it fills none.*taken for a header"):
        rows_of(FileSource("*.csv"))
    apart = Concat(FileSource("a.csv"), FileSource("b.csv", CsvReader(names=["name", "look"])))
    assert quiet_rows(apart)[:2] == [
        {"name": "fig", "look": "round"},
        {"name": "kale", "look": "leafy"},
    ]


def test_a_partition_key_is_not_a_column_in_common(tmp_path):
    for key, text in (("k=1", "name,k\nfig,1\n"), ("k=2", "kale,k\nleek,2\n")):
        (tmp_path / key).mkdir()
        save(f"{key}/part.csv", text)
    with pytest.warns(UserWarning, match="it fills none"):
        rows_of(FileSource("."))


@pytest.mark.parametrize(
    "second", ["id,c\n2,y\n", "id\n2\n", "id,b,B\n2,y,z\n", "id,c\n", "id\nNA\n"]
)
def test_columns_may_come_and_go_with_no_warning(second):
    save("a.csv", "id,b\n1,x\n")
    save("b.csv", second)
    assert quiet_rows(FileSource("*.csv"))[0] == {"id": 1, "b": "x"}
