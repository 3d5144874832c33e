"""The commands for data files and checkpoints."""

import os
import pty
import re
import shlex
import shutil
import subprocess
import sys
from datetime import UTC, date, datetime

import pytest

from etlrelay import Batch, Checkpoint, ExcelWriter, FileSink, FileSource, FolderSink, Tee, source
from etlrelay.cli import main
from tests.helpers import ROOT, rows_of, run_python

COMMAND = [sys.executable, "-m", "etlrelay"]
FLAG = r"""--[a-z-]+(?:[ =](?!--)(?:'[^']*'(?:"'"'[^']*')*|\S*[^\s.,;]))?"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line):
        status = main(shlex.split(line))
        return status, *capsys.readouterr()

    return run


def table_in(text):
    return [re.split(r"  +", line) for line in text.splitlines()]


def test_head_shows_as_many_rows_as_asked_and_no_escape_code(run):
    FileSink("a.jsonl").write({"n": n, "\x1b[2J": "\x1b[31m"} for n in range(30))
    status, out, err = run("head a.jsonl -n 12")
    assert (status, err, "\x1b" in out) == (0, "", False)
    assert [line[0] for line in table_in(out)] == ["n", "int64", *map(str, range(12))]


def test_head_can_follow_the_advice_to_set_rows_aside(run, tmp_path):
    (tmp_path / "a.csv").write_text("a,b\n1,2\nragged\n3,4\n")
    assert "--rejects" in run("head a.csv")[2]
    assert table_in(run("head a.csv --rejects bad.jsonl")[1])[2:] == [["1", "2"], ["3", "4"]]
    assert [row["position"] for row in rows_of(FileSource("bad.jsonl"))] == [3]


def test_schema_covers_every_batch_of_a_folder(run):
    parts = [{"n": 5, "s": None, "l": [1], "k": "a"}, {"n": -0.5, "s": "x", "l": None, "k": "b"}]
    for part in parts:
        FileSink(f"lake/k={part.pop('k')}/a.parquet").write([Batch.from_rows([part] * 2)])
    assert table_in(run("schema lake")[1]) == [
        ["column", "type", "nulls", "least", "greatest"],
        ["n", "double", "0", "-0.5", "5.0"],
        ["s", "string", "2", "'x'", "'x'"],
        ["l", "list<element: int64>", "2"],
        ["k", "string", "0", "'a'", "'b'"],
        ["4 rows"],
    ]


def test_convert_takes_globs_flags_and_rejects_and_ends_with_the_summary(run, tmp_path):
    (tmp_path / "a.csv").write_text("d;n\n31.12.2024;1,5\nragged\n")
    flags = "--decimal , --date-format d=%d.%m.%Y --path-column file --rejects bad.jsonl"
    status, out, err = run(f"convert '*.csv' a.parquet {flags}")
    assert (status, out) == (0, "")
    assert rows_of(FileSource("a.parquet")) == [
        {"d": date(2024, 12, 31), "n": 1.5, "file": "a.csv"}
    ]
    counts = [line for line in table_in(err) if line[0]]
    assert counts[:3] == [["read", "1"], ["written", "1"], ["rejected", "1"]]
    assert ["", "to FileSink('a.parquet')", "1"] in table_in(err)


@pytest.mark.parametrize(
    ("name", "data", "rows"),
    [
        ("a.csv", "Who,,What\nid,n,m\n1,2,3\n", [{"id": 1, "n": 2, "m": 3}]),
        ("a.csv", "id n\n1 2\n3 4\n", [{"id": 1, "n": 2}, {"id": 3, "n": 4}]),
        ("a.csv", "id\x01n\n1\x012\n3\x014\n", [{"id": 1, "n": 2}, {"id": 3, "n": 4}]),
        ("a.csv", "it's;b\n1;x\n-;-\n", [{"it's": 1, "b": "x"}, {"it's": None, "b": "-"}]),
        ("a.csv", 'a b\n"$1,234.50"\n', [{"a b": 1234.5}]),
        ("a.csv", 'a,b\n1,"x \\"y\\""\n', [{"a": 1, "b": 'x "y"'}]),
        ("a.csv", "n;t\n1.000;a\n25.000;b\n", [{"n": 1000, "t": "a"}, {"n": 25000, "t": "b"}]),
        ("a.csv", "n\n1\n-\n3\n", [{"n": 1}, {"n": None}, {"n": 3}]),
        ("a.csv", "d\n1/21/77\n", [{"d": date(1977, 1, 21)}]),
        ("a.csv", "t\n2024-01-01T12:00+02:00\n", [{"t": datetime(2024, 1, 1, 10, tzinfo=UTC)}]),
        (
            "a.csv",
            "A,1\nB,2\n",
            [{"column_1": "A", "column_2": 1}, {"column_1": "B", "column_2": 2}],
        ),
        ("a.csv", "a\ncafé\n".encode("cp1252"), [{"a": "café"}]),
        ("a.json", '{"data": [{"a": 1}, {"a": 2}]}', [{"a": 1}, {"a": 2}]),
        ("a.json", '{"a": 1}\n{"a": 2}\n', [{"a": 1}, {"a": 2}]),
        ("a.jsonl", '{"a": 1}\n{"a": "x"}\n', [{"a": "1"}, {"a": "x"}]),
    ],
)
def test_advice_is_spelt_as_flags_that_work(run, tmp_path, name, data, rows):
    (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    [message] = re.findall("etlrelay: (?:error|warning): .*", run(f"convert {name} a.arrow")[2])
    assert not re.search(r"Reader|\w=[{\[]", message)
    flags = re.search(rf"{FLAG}(?: {FLAG})*", message)[0]
    status, _, err = run(f"convert {name} a.arrow {flags}")
    assert (status, "etlrelay:" in err) == (0, False), (message, err)
    assert rows_of(FileSource("a.arrow")) == rows


def test_what_a_reader_chose_is_shown_as_flags(run, tmp_path):
    (tmp_path / "a.csv").write_text("Sales\n\nday;sum\n31.12.2024;1,5\n")
    shown = run("schema a.csv --log-level error")[1]
    flags = ["--skip-rows 2", "--date-format day=%d.%m.%Y", "--decimal 'sum=,'"]
    assert re.findall(r"insist on it, pass (.*)\.", shown) == flags
    assert run("head a.csv")[2].count("etlrelay: note: a.csv") == 3
    assert run(f"head a.csv {' '.join(flags)}")[1:] == (run("head a.csv")[1], "")


def test_a_refused_header_and_joined_lines_can_be_meant(run, tmp_path):
    (tmp_path / "a.csv").write_text('7,x\n1,"a\n2,b\n3,c"\n')
    assert "--header" in run("head a.csv")[2]
    assert "--multiline" in run("head a.csv --header")[2]
    assert run("head a.csv --header --multiline")[0] == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("head missing.csv", "No such file"),
        ("head -", "--format csv"),
        ("head a.csv --format cvs", "The formats are: csv"),
        ("head a.csv --sheet x", "--sheet does not apply to csv"),
        ("head a.csv --types a=integer", "not a column type"),
        ("head a.csv --skip-rows x", "--skip-rows takes a whole number"),
        ("schema a.csv --types 'b=decimal(5,2)'", "no column 'b'"),
        ("head a.csv -n -1", "-n must be a whole number"),
        ("convert a.csv a.unknown", "--to csv"),
        ("convert a.csv out/", "--to csv.\n"),
        ("convert a.txt b.csv", "--format csv.\n"),
        ("checkpoint .", "not a folder that holds a checkpoint"),
    ],
)
def test_an_error_is_one_message(run, tmp_path, line, message):
    for name in ("a.csv", "a.txt"):
        (tmp_path / name).write_text("a\n1\n")
    status, out, err = run(line)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err


@pytest.mark.parametrize(
    ("flags", "out"),
    [
        ("--format tsv", b"a\tb,c\n1\t2\n"),
        ("--format TSV --trim --to .jsonl", b'{"a":1,"b,c":2}\n'),
    ],
)
def test_pipes(flags, out):
    command = [*COMMAND, "convert", "-", "-", *flags.split()]
    result = subprocess.run(command, input=b"a\tb,c\n1\t2\n", capture_output=True, check=True)
    assert result.stdout.replace(b'"b,c"\n', b"b,c\n") == out


def test_a_closed_pipe_is_no_error_message(tmp_path):
    (tmp_path / "a.csv").write_text("n\n" + "1\n" * 500_000)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [*COMMAND, "convert", tmp_path / "a.csv", "-", "--format", "jsonl"]
    with subprocess.Popen(command, **pipes) as process:
        assert process.stdout.readline() == b'{"n":1}\n'
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_progress_shows_on_a_terminal(tmp_path):
    (tmp_path / "a.csv").write_text("n\n1\n2\n")
    screen, terminal = pty.openpty()
    subprocess.run(
        [*COMMAND, "convert", "a.csv", "b.csv"], stderr=terminal, cwd=tmp_path, check=True
    )
    shown = os.read(screen, 9999).decode()
    os.close(screen), os.close(terminal)
    assert re.search(r"2 rows, [\d,]+ a second\r.*read +2", shown, re.S)


def test_it_needs_no_extra(tmp_path):
    (tmp_path / "a.csv").write_text("n\n1\n")
    code = """
        import sys
        sys.modules.update(dict.fromkeys(["yaml", "pydantic", "tqdm", "duckdb", "sqlalchemy"]))
        from etlrelay.cli import main
        print(main(["convert", "a.csv", "a.parquet"]), main(["schema", "a.parquet"]))
    """
    assert run_python(code, cwd=tmp_path).stdout.endswith("0 0\n")


def test_checkpoint(run):
    job = source([{"n": n} for n in range(5)]) | FolderSink("lake", mode="append")
    job.run(checkpoint=Checkpoint("state", rows=2))
    shown = dict(table_in(run("checkpoint state")[1]))
    assert [shown[name] for name in ("segments", "rows", "pending")] == ["3", "5", "nothing"]


@pytest.mark.parametrize(
    ("values", "output", "flag", "ending"),
    [
        (["=1+1"], "b.csv", "--for-spreadsheet", "'=1+1\n"),
        (["=1+1"], "b.tsv", "--no-for-spreadsheet", "\n=1+1\n"),
        ([float("nan")], "b.jsonl", "--allow-nan", "NaN}\n"),
        (["x", None], "b.csv", "--allow-blank-rows", 'x\n""\n'),
    ],
)
def test_a_writers_refusal_names_a_flag_that_works(run, tmp_path, values, output, flag, ending):
    FileSink("a.parquet").write({"v": value} for value in values)
    status, _, err = run(f"convert a.parquet {output}")
    assert (status, flag in err, "Writer(" in err) == (1, True, False)
    assert run(f"convert a.parquet {output} {flag}")[0] == 0
    assert (tmp_path / output).read_text().endswith(ending)


@pytest.mark.parametrize("suffix", ["parquet", "arrow", "xlsx"])
@pytest.mark.parametrize("name", ["download", "wrong.csv", "-"])
def test_first_bytes_tell_the_format(run, monkeypatch, suffix, name):
    FileSink(f"a.{suffix}").write([{"a": 1, "b": "x"}])
    expected = run(f"head a.{suffix}")
    os.rename(f"a.{suffix}", name)
    with open(name) as file:
        monkeypatch.setattr(sys, "stdin", file)
        assert run(f"head {name}") == expected


@pytest.mark.parametrize("suffix", ["ods", "xls", "xlsx"])
def test_first_bytes_tell_the_workbooks_of_other_programs(run, suffix):
    shutil.copy(original := ROOT / f"tests/formats/workbooks/orders.{suffix}", "download")
    assert run("head download")[:2] == run(f"head {original}")[:2]


@pytest.mark.parametrize("name", ["a.txt", "a.DAT"])
def test_a_look_at_text_tries_delimiters(run, tmp_path, name):
    (tmp_path / name).write_text("PAR1|PAR2\n1|2\ntotal\n")
    assert run(f"head {name} --skip-footer 1") == (0, "PAR1   PAR2\nint64  int64\n1      2\n", "")


def test_several_sheets_by_flags(run):
    a, b = (FileSink("in.xlsx", ExcelWriter(name)) for name in "ab")
    (source([{"x": 1, "y": 2}]) | Tee(a) | b).run()
    assert "--sheet a --sheet b" in run("head in.xlsx")[2]
    assert run("convert in.xlsx - --to csv --sheet a --sheet b --sheet-column s")[1] == (
        "x,y,s\n1,2,a\n1,2,b\n"
    )


def test_the_summary_does_not_describe_the_pipe(run):
    FileSink("a.parquet").write([{"n": 1}])
    status, out, err = run("convert a.parquet - --to csv")
    assert (status, out, "written" in err, "FileSink" in err) == (0, "n\n1\n", True, False)
