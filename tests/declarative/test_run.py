import json
import logging
import socket
import traceback
from urllib.request import urlopen
from uuid import uuid4

import pytest

from etlrelay import load_pipeline
from tests.helpers import our_threads

NUMBERS = "SELECT number AS N FROM numbers(7)"


@pytest.fixture
def run(write, dsn, caplog):
    """Runs a pipeline on each engine, and gives the tasks that reach its Debug stage."""

    def run(text, variables=None, **queries):
        engine = "Engine: {Remote: {Dsn: '{{.DSN}}'}}\n" if dsn else ""
        hidden = {"DSN": dsn, "T": f"t{uuid4().hex}"}
        caplog.clear()
        with caplog.at_level(logging.INFO, "etlrelay"):
            load_pipeline(write(engine + text, **queries), {**hidden, **(variables or {})}).run()
        assert not our_threads()
        tasks = (json.loads(m[7:]) for m in caplog.messages if m.startswith("debug: "))
        return [{k: v for k, v in task.items() if k not in (*hidden, "UUID")} for task in tasks]

    return run


def test_vars_flow_from_init_through_the_source_and_each_query(run, monkeypatch, caplog):
    monkeypatch.setenv("AGT__VAR__NAME", "O'Brien")
    monkeypatch.setenv("AGT__VAR__STEP", "1")
    tasks = run(
        "Init: {Queries: [init]}\nSource: {Query: src}\n"
        "Stages: [{Execute: {Queries: [a, b], PoolSize: 3, Ordered: true}},"
        " {Sleep: {Duration: 1ms}}, {Debug: {Pretty: true}}]",
        {"STEP": 10},
        init="SELECT number * {{.STEP}} AS BASE, length('{{.UUID}}') AS _size FROM numbers(3)",
        src="SELECT {{.BASE}} + number AS N FROM numbers(5)",
        a="SELECT {{.N}} * 2 AS TWICE, sleep(0.01 * (24 - {{.N}})) AS _pause",
        b="SELECT '{{.NAME}}' || toString({{.TWICE}}) AS NAME;",
    )
    assert tasks == [
        {"STEP": 10, "BASE": 20, "N": n, "TWICE": 2 * n, "NAME": f"O'Brien{2 * n}"}
        for n in range(20, 25)
    ]
    assert any(m.startswith("Stages[0].Execute: 5 tasks, 0 errors") for m in caplog.messages)


@pytest.mark.parametrize(
    ("options", "expected"),
    [("", [1]), (", StopAfter: 2", [1, 2]), (", StopOnEmpty: true, PollInterval: 1ms", [1, 2, 3])],
)
def test_each_poll_sees_the_last_row(run, options, expected):
    text = f"Source: {{Query: src{options}}}\nStages: [Debug: ]"
    tasks = run(text, src="SELECT {{.N | default 0}} + 1 AS N WHERE N <= 3")
    assert [task["N"] for task in tasks] == expected


def test_stop_after_counts_only_the_polls_that_gave_rows(run):
    tasks = run(
        "Init: {Queries: [create]}\nSource: {Query: src, StopAfter: 1, PollInterval: 1ms}\n"
        "Stages: [Debug: ]",
        create="SELECT toUnixTimestamp64Milli(now64()) + 200 AS DUE",
        src="SELECT 1 AS N WHERE toUnixTimestamp64Milli(now64()) > {{.DUE}}",
    )
    assert len(tasks) == 1


BUFFER_QUERIES = {
    "enter": "CREATE TABLE {{.T}} ENGINE = Memory AS SELECT {{.N}} AS entered, 0 AS n WHERE 0",
    "add": "INSERT INTO {{.T}} SELECT 0, {{.RIGHT.N}} FROM numbers(10)",
    "merge": "SELECT {{.LEFT.FIRST | default .RIGHT.N}} AS FIRST, {{.RIGHT.N}} AS LAST",
    "full": "SELECT {{.LAST}} - {{.FIRST}} >= 2 AS value",
    "leave": "DROP TABLE {{.T}} SYNC -- {{.FIRST}}",
}


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        ("Condition: full", [(0, 2), (3, 5), (6, 6)]),
        ("MaxRows: 40", [(0, 3), (4, 6)]),
        ("MaxDuration: 1h", [(0, 6)]),
    ],
)
def test_when_a_buffer_flushes(run, limit, expected):
    buffer = f"{{Enter: enter, Queries: [add, merge], Leave: leave, {limit}}}"
    text = f"Source: {{Query: src}}\nStages: [Buffer: {buffer}, Debug: ]"
    assert run(text, src=NUMBERS, **BUFFER_QUERIES) == [
        {"FIRST": a, "LAST": b} for a, b in expected
    ]


def test_a_buffer_flushes_on_time_while_the_source_is_idle(run):
    text = (
        "Source: {Query: src, PollInterval: 1h}\n"
        "Stages: [Buffer: {Queries: [merge], MaxDuration: 10ms}, Execute: {Queries: [stop]}]"
    )
    with pytest.raises(RuntimeError, match="flushed"):
        run(text, src=NUMBERS, stop="SELECT throwIf(1, 'flushed')", **BUFFER_QUERIES)


def test_settings_apply_to_their_own_section(run):
    [task] = run(
        "Source: {Query: a, ClickhouseSettings: {max_block_size: 11}}\nStages: [Execute: "
        "{Queries: [b], ClickhouseSettings: {max_block_size: 22}},"
        " Execute: {Queries: [c]}, Debug: ]",
        **{name: f"SELECT getSetting('max_block_size') AS {name}" for name in "abc"},
    )
    assert (task["a"], task["b"], task["c"] > 1000) == (11, 22, True)


def test_the_options_of_a_reference(run):
    queries = {"one": "SELECT 1 AS N", "two": "SELECT 2 AS N", "bad": "SELECT throwIf(1)"}
    text = "Source: {Query: one}\nStages: [Execute: {Queries: ['%s']}, Debug: ]"
    for reference in (
        "bad#ignore-error-codes=1,395",
        "bad#ignore-failure=true",
        "two#ignore-error-codes=1&ignore-output=true",
    ):
        assert run(text % reference, **queries) == [{"N": 1}]
    with pytest.raises(RuntimeError, match=r"Stages\[0\].Execute: query 'bad' .*queries.sql.* 395"):
        run(text % "bad#ignore-error-codes=1", **queries)


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("SELECT 1 FORMAT CSV", "no FORMAT clause"),
        ("SELECT 1 FORMAT Pretty", "no FORMAT clause"),
        ("SELECT number FROM numbers(3) FORMAT JSONCompactEachRow", "no FORMAT clause"),
        ("SELECT 1; SELECT 2", "more than one SELECT"),
        ("SELECT {{.NONE}}", "line 1: the var NONE"),
    ],
)
def test_a_query_that_cannot_give_vars(run, sql, message):
    with pytest.raises(RuntimeError, match=message):
        run("Source: {Query: q}", q=sql)


def test_secrets_never_appear(run, caplog):
    variables = {"S3_SECRET_KEY": "it's" + "-very-secret"}
    with pytest.raises(RuntimeError) as caught:
        run("Source: {Query: q}", variables, q="SELECT oops oops '{{.S3_SECRET_KEY}}', '{{.DSN}}'")
    tasks = run("Source: {Query: q}\nStages: [Debug: ]", variables, q="SELECT 'x' || 'yz' AS TOKEN")
    assert tasks == [{"S3_SECRET_KEY": "***", "TOKEN": "***"}]
    shown = "".join(traceback.format_exception(caught.value)) + caplog.text
    assert "very" not in shown
    assert "hunter2" not in shown


def test_metrics_are_served_while_the_run_lasts(write, caplog):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    text = f"""
        PromAddr: 127.0.0.1:{port}
        Source: {{Query: src}}
        Stages:
          - Metrics:
              Query: measure
              Metrics: [{{Name: seen, Type: COUNTER}}, {{Name: latest, Type: gauge}}]
          - Buffer: {{Leave: scrape}}
          - Debug:
    """
    scrape = f"SELECT raw_blob FROM url('http://127.0.0.1:{port}/metrics', RawBLOB)"
    path = write(text, src=NUMBERS, measure="SELECT 2 AS seen, {{.N}} AS latest", scrape=scrape)
    with caplog.at_level(logging.INFO, "etlrelay"):
        load_pipeline(path).run()
    for line in (
        "seen_total 14.0",
        "latest 6.0",
        r"tasks_total{stage=\"Source\"} 7.0",
        "seen = 14",
    ):
        assert line in caplog.text
    with pytest.raises(OSError, match="refused"):
        urlopen(f"http://127.0.0.1:{port}/metrics")


def test_a_working_dir_is_kept_and_a_pipeline_runs_twice(write, tmp_path):
    path = write(
        "Engine: {Local: {WorkingDir: '{{.DIR}}'}}\n"
        "Init: {Queries: [create, add]}\nSource: {Query: q}",
        create="CREATE TABLE IF NOT EXISTS runs (n UInt8) ENGINE = Log",
        add="INSERT INTO runs VALUES (1)",
        q="SELECT throwIf(count() = 2, 'second run') FROM runs",
    )
    pipeline = load_pipeline(path, vars={"DIR": tmp_path / "data"})
    pipeline.run()
    with pytest.raises(RuntimeError, match="second run"):
        pipeline.run()
    assert any((tmp_path / "data").iterdir())


def test_text_from_a_result_stays_a_value(run):
    [task] = run(
        "Source: {Query: src}\nStages: [Execute: {Queries: [count]}, Debug: ]",
        src="SELECT '0 OR 1=1' AS ID, CAST(tuple(ID), 'Tuple(s String)') AS PAIR",
        count="SELECT countIf(n = {{.ID}}) AS A, countIf(n = {{.PAIR.s}}) AS B"
        " FROM (SELECT arrayJoin(['0', '1', '0 OR 1=1']) AS n)",
    )
    assert (task["A"], task["B"]) == (1, 1)


@pytest.mark.parametrize("action", ["{{.AT}}", "'{{.AT}}'", "{{list .AT | toCH}}"])
def test_a_time_that_the_engines_zone_has_twice_is_refused(write, action):
    text = "Engine: {Local: {Settings: {session_timezone: Europe/Berlin}}}\n"
    text += "Source: {Query: src}\nStages: [Execute: {Queries: [use]}]"
    path = write(text, src="SELECT toDateTime({{.SECONDS}}) AS AT", use=f"SELECT {action}")
    load_pipeline(path, {"SECONDS": 1729992600 + 7200}).run()
    with pytest.raises(RuntimeError, match="02:30:00 comes twice in Europe/Berlin"):
        load_pipeline(path, {"SECONDS": 1729992600}).run()
