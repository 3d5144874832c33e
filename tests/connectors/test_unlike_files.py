"""One source over files that were not all saved alike."""

import re
import warnings
from pathlib import Path

import pytest

from etlrelay import (
    Checkpoint,
    Collect,
    Concat,
    CsvReader,
    Derive,
    FileSink,
    FileSource,
    FolderSink,
    JsonlReader,
    JsonReader,
    Rejects,
    Select,
    SqlSink,
    SqlSource,
    Where,
    col,
)
from etlrelay.connectors.blank import blank_inputs
from etlrelay.ext import Run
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
        ("name\x01unit price\naçaí\x013.5\n", {"delimiter": "\x01"}),
        ("name;unit price\naçaí;3,5\n", {"decimal": ","}),
        ("name,unit price\naçaí,3.5\n".encode("cp1252"), {"encoding": "cp1252"}),
    ],
)
def test_advice_for_a_later_file_says_how_to_spare_the_earlier_ones(second, options):
    save("a.csv", FIRST)
    save("b.csv", second)
    [(option, value)] = options.items()
    with pytest.raises(
        ValueError, match=rf"b\.csv.*{option}={re.escape(repr(value))}.*of their own.*Concat"
    ):
        rows_of(FileSource("*.csv"))
    apart = Concat(FileSource("a.csv"), FileSource("b.csv", CsvReader(**options)))
    (apart | FileSink("all.parquet")).run()
    assert quiet_rows(FileSource("all.parquet")) == ALL_ROWS


@pytest.mark.parametrize(
    ("files", "advice"),
    [
        (["name\x01unit price\nfig\x011.5\n", FIRST], "delimiter="),
        ([FIRST, "name,unit price\nfig,about 3\n"], "types="),
    ],
)
def test_advice_that_can_harm_no_earlier_file_stays_short(files, advice):
    for name, text in zip(("a.csv", "b.csv"), files, strict=True):
        save(name, text)
    with pytest.raises(ValueError, match=advice) as caught:
        rows_of(FileSource("*.csv"))
    assert "Concat" not in str(caught.value)


SUFFIXES = [".csv", ".jsonl", ".parquet", ".arrow", ".xlsx"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_column_that_changes_its_case_or_spacing_is_one_column(suffix):
    spellings = ["unit price", "Unit Price", "unit_price", "UnitPrice", "unit  price"]
    for n, spelling in enumerate(spellings):
        FileSink(f"{n}{suffix}").write([{"n": n, spelling: n + 0.5, "note": "x"}])
    files, expected = FileSource("*" + suffix), [n + 0.5 for n in range(5)]
    assert quiet_rows(files) == [{"n": int(v), "unit price": v, "note": "x"} for v in expected]
    some = files | Where(col("unit price") > 1) | Select("unit price")
    assert quiet_rows(some) == [{"unit price": v} for v in expected[1:]]
    assert len(quiet_rows(FileSource("*" + suffix, mixed_columns=True))[-1]) == 7


def test_a_skipped_file_adds_no_second_spelling():
    for k, name in enumerate(["price", "Price", "PRICE"]):
        FileSink(f"t/k={k}/a.parquet").write([{name: k}])
    assert rows_of(FileSource("t") | Where(col("k") == 2)) == [{"price": 2, "k": 2}]


@pytest.mark.parametrize(("first", "second"), [("id", "_id"), ("q1_2", "q12"), ("a", "a-")])
def test_a_mark_that_is_no_spacing_keeps_columns_apart(first, second):
    save("a.csv", f"n,{first}\n1,x\n")
    save("b.csv", f"n,{second}\n2,y\n")
    assert rows_of(FileSource("*.csv"))[1] == {"n": 2, first: None, second: "y"}


def test_json_records_may_have_either_spelling_but_not_both():
    save("a.jsonl", '{"zip": "007"}')
    save("b.jsonl", '{"zip": "8"}\n{"Zip": "9"}')
    save("c.jsonl", '{"ZIP": 10}')
    files = FileSource("*.jsonl", JsonlReader(types={"zip": str}))
    assert rows_of(files) == [{"zip": each} for each in ("007", "8", "9", "10")]
    save("d.jsonl", '{"zip": "1", "Zip": "2"}')
    with pytest.raises(ValueError, match=r"d\.jsonl: it has both 'zip' and 'Zip'"):
        rows_of(files)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_used_column_that_a_file_has_renamed_is_refused(suffix):
    FileSink("a" + suffix).write([{"id": 1, "fee": 5, "note": "x"}])
    FileSink("b" + suffix).write([{"id": 2, "note": "y"}])
    files = FileSource("*" + suffix)
    assert rows_of(files | Select("fee")) == [{"fee": 5}, {"fee": None}]
    FileSink("c" + suffix).write([{"id": 3, "charge": 7, "note": "z"}])
    with pytest.raises(ValueError, match=r"c\.\w+: it lacks the column 'fee'.*'charge'"):
        rows_of(files | Select("id", "fee"))
    assert len(rows_of(files | Select("id", "note"))) == 3
    assert rows_of(FileSource("*" + suffix, mixed_columns=True) | Select("fee"))[2] == {"fee": None}


@pytest.mark.parametrize("second", ["kale,leafy\nleek,long\n", "kale,leafy\n"])
def test_a_later_file_with_no_header_is_refused(second):
    save("a.csv", "name,look\nfig,round\n")
    save("b.csv", second)
    with pytest.raises(ValueError, match=r"b\.csv: it has none.*taken for a header"):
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
    with pytest.raises(ValueError, match="it has none"):
        rows_of(FileSource("."))
    assert rows_of(FileSource(".", mixed_columns=True))[1] == {"name": None, "k": 2, "kale": "leek"}


@pytest.mark.parametrize(
    "second", ["id,c\n2,y\n", "id\n2\n", "id,b,B\n2,y,z\n", "id,c\n", "id\nNA\n"]
)
def test_columns_that_nothing_uses_may_come_and_go(second):
    save("a.csv", "id,b\n1,x\n")
    save("b.csv", second)
    assert quiet_rows(FileSource("*.csv"))[0] == {"id": 1, "b": "x"}


@pytest.mark.parametrize("rejects", [None, Rejects(Collect())])
def test_a_column_is_used_by_a_step_even_if_all_are_wanted(rejects):
    save("a.csv", "id,fee\n1,5\n")
    save("b.csv", "id,charge\n2,6\n")
    with pytest.raises(ValueError, match="lacks the column 'fee'"):
        (FileSource("*.csv") | Derive(tax=col("fee") * 2, rejects=rejects) | Collect()).run()


@pytest.mark.parametrize("second", ["id\n1\n", "id,charge\n1,6\n"])
def test_an_upsert_gets_no_null_for_a_column_that_a_file_lacks(second):
    upsert = SqlSink("sqlite:///fees.db", "fees", mode="upsert", key="id", add_columns=True)
    job = FileSource("*.csv") | upsert
    save("a.csv", "id,fee\n1,5\n")
    job.run(checkpoint=Checkpoint("state"))
    save("b.csv", second)
    with pytest.raises(ValueError, match=r"b\.csv: it lacks the column 'fee'"):
        job.run(checkpoint=Checkpoint("state"))
    (FileSource("*.csv") | Select("id") | upsert).run(checkpoint=Checkpoint("state"))
    assert rows_of(SqlSource("sqlite:///fees.db", "select * from fees")) == [{"id": 1, "fee": 5}]


@pytest.mark.parametrize("checkpoint", [None, Checkpoint("state")])
@pytest.mark.parametrize(("name", "text"), [("a.jsonl", ""), ("a.jsonl", "\n"), ("a.json", "[]")])
def test_json_with_no_records_may_have_any_column(name, text, checkpoint):
    save(name, text)
    reader = (JsonlReader if name == "a.jsonl" else JsonReader)(types={"id": int})
    job = FileSource(name, reader) | Where(col("fee") > 1) | Derive(tax=col("rate") * 2)
    (job | FolderSink("out", mode="append")).run(checkpoint=checkpoint)
    assert rows_of(job) == rows_of(job | Select("note")) == []
    (FileSource(name, reader) | FileSink("a.parquet")).run()
    assert FileSource("a.parquet").to_batch().table.column_names == ["id"]


@pytest.mark.parametrize(
    ("files", "is_blank"),
    [
        ({"a.csv": "", "b.csv": "\n"}, True),
        ({"a.csv": "", "b.csv": "id\n"}, False),
        ({"a.jsonl": ""}, False),
    ],
)
def test_the_sinks_are_told_of_an_input_with_not_even_a_header(files, is_blank):
    for name, text in files.items():
        save(name, text)
    with Run() as run:
        list(run.read(FileSource(list(files), path_column="file")))
        assert blank_inputs(run) == ["a.csv"] * is_blank
