import logging
import os
import runpy
import subprocess
import threading
from http.server import ThreadingHTTPServer

import pyarrow as pa
import pytest
from pyiceberg.table import StaticTable

from etlrelay import ClickHouseSource, FileSink, load_pipeline
from etlrelay.connectors.iceberg.folder import FolderTable
from tests.helpers import ROOT, rows_of
from tests.long import long_only

EXAMPLE = runpy.run_path(str(ROOT / "examples/api_to_iceberg/run.py"))


@pytest.mark.parametrize("store", ["folder", "s3"])
def test_the_functions_from_sql(write, tmp_path, store, request, caplog):
    location, target, properties = f"{tmp_path}/it's", "file('{{.AT}}/data/a.parquet')", {}
    if store == "s3":
        endpoint = request.getfixturevalue("s3_endpoint")
        request.getfixturevalue("s3").create_dir("lake")
        location, target = (
            "s3://lake/t",
            f"s3('{endpoint}/lake/t/data/a.parquet', 'dummy', 'dummy')",
        )
        properties = {"s3.endpoint": endpoint, "s3.region": "us-east-1"}
    bounds = "SELECT toJSONString(icepq_field_bound_values('{{.AT}}', '%s')) AS %s"
    path = write(
        "Source: {Query: before}\nStages: [Execute: {Queries: [put, add, after]}, Debug: ,"
        " Execute: {Queries: [text]}]",
        before=bounds % ("id", "BEFORE"),
        put=f"INSERT INTO FUNCTION {target} SELECT number + 5 AS id, 'x' AS s FROM numbers(3)",
        add="SELECT icepq_add('{{.AT}}', ['a.parquet']) AS ADDED",
        after=bounds % ("id", "AFTER"),
        text=bounds % ("s", "TEXT"),
    )
    with caplog.at_level(logging.INFO, "etlrelay"), pytest.raises(RuntimeError, match="truncate"):
        load_pipeline(path, {"AT": location}).run()
    shown = caplog.text.replace("\\", "")
    assert '{"error":"table does not exist"}' in shown
    assert '"ADDED": ""' in shown
    assert f'{{"value":[{{"file_path":"{location}/data/a.parquet","lower":5,"upper":7}}]}}' in shown
    table = StaticTable.from_metadata(location, properties)
    assert (table.format_version, table.scan().to_arrow()["id"].to_pylist()) == (2, [5, 6, 7])


def test_a_commit_cut_short_is_whole_or_absent(tmp_path):
    for name, number in (("a", 1), ("b", 2)):
        FileSink(tmp_path / f"data/{name}.parquet").write([{"id": number}])
    FolderTable(str(tmp_path)).add(["a.parquet"])
    table = FolderTable(str(tmp_path))
    for answers, stored in [([False], [1]), ([True, False], [1, 2])]:
        with pytest.raises(RuntimeError, match="has gone"):
            FolderTable(str(tmp_path), iter(answers).__next__).add(["b.parquet"])
        assert sorted(each["upper"] for each in table.bounds("id")["value"]) == stored
        assert (tmp_path / "metadata/version-hint.text").read_text() == str(len(stored))
    with pytest.raises(ValueError, match="already referenced"):
        table.add(["b.parquet"])


def test_of_two_writers_at_once_neither_overwrites_the_other(tmp_path):
    for number in range(3):
        FileSink(tmp_path / f"data/{number}.parquet").write([{"id": number}])
    FolderTable(str(tmp_path)).add(["0.parquet"])

    def cut_in():
        FolderTable(str(tmp_path)).add(["1.parquet"])
        return True

    with pytest.raises(RuntimeError, match="another writer"):
        FolderTable(str(tmp_path), cut_in).add(["2.parquet"])
    FolderTable(str(tmp_path)).add(["2.parquet"])
    found = StaticTable.from_metadata(str(tmp_path)).scan().to_arrow()["id"].to_pylist()
    assert sorted(found) == [0, 1, 2]


@pytest.fixture
def ten_commits(tmp_path):
    for number in range(11):
        FileSink(tmp_path / f"data/{number}.parquet").write([{"id": number}])
    for number in range(10):
        FolderTable(str(tmp_path)).add([f"{number}.parquet"])
    return tmp_path / "metadata/version-hint.text"


@pytest.mark.parametrize("hint", [None, "", "10\n", "v10.metadata.json", "7", "v9"])
def test_a_hint_that_lags_or_is_missing_or_spelt_otherwise(ten_commits, tmp_path, hint):
    ten_commits.unlink()
    if hint is not None:
        ten_commits.write_text(hint)
    FolderTable(str(tmp_path)).add(["10.parquet"])
    found = StaticTable.from_metadata(str(tmp_path)).scan().to_arrow()["id"].to_pylist()
    assert (sorted(found), ten_commits.read_text()) == (list(range(11)), "11")


def test_a_hint_that_names_a_lost_version_is_an_error(ten_commits, tmp_path):
    ten_commits.write_text("12")
    with pytest.raises(ValueError, match="names '12'.*delete the hint"):
        FolderTable(str(tmp_path)).add(["10.parquet"])


def test_all_that_a_hint_leads_to_is_synced_before_it(tmp_path, monkeypatch):
    FileSink(tmp_path / "data/a.parquet").write([{"id": 1}])
    synced, fsync, hint = set(), os.fsync, tmp_path / "metadata/version-hint.text"

    def recording(descriptor):
        synced.update([] if hint.exists() else [os.fstat(descriptor).st_ino])
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", recording)
    FolderTable(str(tmp_path)).add(["a.parquet"])
    assert [path.name for path in tmp_path.rglob("*") if path.stat().st_ino not in synced] == []


def test_an_unsigned_value_that_iceberg_would_misread(tmp_path):
    FileSink(tmp_path / "data/a.parquet").write([pa.table({"n": pa.array([2**31], pa.uint32())})])
    with pytest.raises(ValueError, match="too large"):
        FolderTable(str(tmp_path)).add(["a.parquet"])


@long_only
def test_the_example_survives_kill_9_with_every_id_exactly_once(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # icebergLocal reads only below the working directory
    with ThreadingHTTPServer(("127.0.0.1", 0), EXAMPLE["Api"]) as server:
        server.handle_error = lambda *_: None  # the client is killed in mid-request
        threading.Thread(target=server.serve_forever, daemon=True).start()
        command = [*EXAMPLE["command"](server, tmp_path), "--var", "ROWS_PER_FILE=300"]
        for moment in ("fetch_range", "commit_file", "drop_buffer", "write_parquet", "committed"):
            debug = [*command, "--log-level", "debug"]
            with subprocess.Popen(debug, stderr=subprocess.PIPE, text=True) as process:
                assert any(f" {moment}: " in line for line in process.stderr)
                process.kill()
        assert len(StaticTable.from_metadata(str(tmp_path)).scan().to_arrow()) > 0
        subprocess.run(command, check=True)
        server.shutdown()
    expected = list(range(1, EXAMPLE["READINGS"] + 1))
    by_pyiceberg = StaticTable.from_metadata(str(tmp_path)).scan().to_arrow()["id"].to_pylist()
    by_clickhouse = rows_of(ClickHouseSource(f"SELECT id FROM icebergLocal('{tmp_path}')"))
    assert sorted(by_pyiceberg) == sorted(row["id"] for row in by_clickhouse) == expected
