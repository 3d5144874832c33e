import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from etlrelay import __version__
from tests.helpers import PATIENCE

MODULE = [sys.executable, "-m", "etlrelay"]


def cli(*arguments, program=MODULE):
    return subprocess.run([*program, *map(str, arguments)], capture_output=True, text=True)


def test_version():
    installed = [Path(sysconfig.get_path("scripts")) / "etlrelay"]
    for program in (MODULE, installed):
        assert cli("--version", program=program).stdout == f"etlrelay {__version__}\n"


def test_validate_and_render_start_no_engine(write, tmp_path):
    path = write(
        "Engine: {Remote: {Dsn: 'http://me:hunter2@127.0.0.1:1'}}\nSource: {Query: q}",
        q="SELECT '{{.NAME}}', '{{.API_TOKEN}}', {{.LATER}}",
    )
    moved = path.rename(tmp_path.parent / f"{tmp_path.name}.yaml")
    options = ["--config", moved, "--template-path", tmp_path, "--var", "NAME=O'B=x"]
    assert cli("validate", *options).returncode == 0
    rendered = cli("render", *options, "--var", "API_TOKEN=abc").stdout
    assert "-- q\nSELECT 'O\\'B=x', '***', {{.LATER}}" in rendered
    assert "me:***@" in rendered
    assert "API_TOKEN is not set" in cli("render", *options, "--query", "q").stderr


def test_an_error_is_one_message_and_a_traceback_only_at_debug_level(write):
    path = write("Source: {Query: q}", q="SELECT missing('{{.PASSWORD}}')")
    quiet, loud = (
        cli("run", path, "--var", "PASSWORD=hunter2", "--log-level", level)
        for level in ("error", "debug")
    )
    assert (quiet.returncode, loud.returncode) == (1, 1)
    assert quiet.stderr.startswith(f"etlrelay: error: {path}: Source: query 'q'")
    assert ("Traceback" in quiet.stderr, "Traceback" in loud.stderr) == (False, True)
    assert "hunter2" not in quiet.stderr + loud.stderr
    for misplaced in (
        ["--var", "PW=hunter2", "run", path],
        ["run", path, "--var", "PW=a", "hunter2"],
    ):
        assert "hunter2" not in cli(*misplaced).stderr
    assert "No such file" in cli("run", path.with_name("none.yaml")).stderr


def wait_for(process, text):
    assert any(text in line for line in process.stderr)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_first_signal_drains_open_buffers(write, number):
    path = write(
        "Source: {Query: q, PollInterval: 1h}\n"
        "Stages: [Debug: {Id: entered}, Buffer: {Leave: q}, Debug: {Id: flushed}]",
        q="SELECT 1 AS N",
    )
    with subprocess.Popen([*MODULE, "run", path], stderr=subprocess.PIPE, text=True) as process:
        wait_for(process, "entered")
        process.send_signal(number)
        wait_for(process, "flushed")
        assert process.wait(PATIENCE) == 0


def test_the_second_signal_aborts_a_running_query(write):
    path = write(
        "Source: {Query: q}\nStages: [Execute: {Queries: [endless]}]",
        q="SELECT 1",
        endless="SELECT count() FROM system.numbers",
    )
    command = [*MODULE, "run", path, "--log-level", "debug"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for(process, "system.numbers")
            process.terminate()
            wait_for(process, "signal again")
            process.terminate()
            assert process.wait(PATIENCE) == 130
        finally:
            process.kill()
