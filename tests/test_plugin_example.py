"""examples/plugin works as an installed package, and needs only public names."""

import os
import re
import subprocess
import sys

import pytest

from tests.helpers import ROOT, run_python

PLUGIN = ROOT / "examples/plugin"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """An environment in which the plug-in is installed."""
    target = tmp_path_factory.mktemp("site")
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", target]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, PLUGIN], check=True)
    return {**os.environ, "PYTHONPATH": os.pathsep.join([str(target), str(ROOT)])}


def test_its_format_is_found_without_an_import(installed, tmp_path):
    code = """
        from etlrelay import FileSink, FileSource
        FileSink("a.ini.gz").write([{"section": "db", "Port": 5432}])
        print(FileSource("a.ini.gz").to_batch().rows())
    """
    result = run_python(code, cwd=tmp_path, env=installed)
    assert result.stdout == "[{'section': 'db', 'Port': '5432'}]\n", result.stderr


def test_its_source_and_sink_obey_the_laws_and_resume(installed, tmp_path):
    code = """
        from etlrelay import Checkpoint, Tee, source
        from etlrelay.testing import check_sink, check_source
        from etlrelay_notes import NoteSink, NoteSource
        from hypothesis import strategies as st

        check_sink(NoteSink("scratch.db"), st.text(), read_back=NoteSource("scratch.db"))
        for notes in (["a", "b"], ["c"]):
            list(source(notes) | Tee(NoteSink("in.db")))
            job = NoteSource("in.db") | str.upper | NoteSink("out.db")
            job.run(checkpoint=Checkpoint("state", rows=1))
        check_source(NoteSource("in.db"))
        print(list(NoteSource("out.db")))
    """
    result = run_python(code, cwd=tmp_path, env=installed)
    assert result.stdout == "['A', 'B', 'C']\n", result.stderr


def test_it_uses_only_public_names():
    code = "".join(path.read_text() for path in PLUGIN.glob("etlrelay_notes/*.py"))
    assert set(re.findall(r"from (etlrelay\b\S*) import", code)) == {"etlrelay", "etlrelay.ext"}
    assert not re.search(r"\._[a-z]", code)
