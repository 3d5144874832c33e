"""Local drafts: synced before they are published, and swept once their run is dead."""

import io
import os
import signal
import subprocess

import pytest

from etlrelay import CsvWriter, FileSink, Tee, source
from etlrelay.storage.places import LocalPath
from tests.helpers import python_command, run_python

WAITING = """
    import sys
    from etlrelay import FileSink
    def rows():
        yield {"n": %d}
        print("midway", flush=True)
        sys.stdin.read()
    FileSink("a.csv").write(rows())
"""


def waiting(folder, number):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    process = subprocess.Popen(python_command(WAITING % number), cwd=folder, **pipes)
    assert process.stdout.readline() == b"midway\n"
    return process


@pytest.mark.parametrize("death", [signal.SIGTERM, signal.SIGKILL])
def test_a_dead_runs_draft_is_removed_and_a_live_ones_is_not(tmp_path, death):
    with waiting(tmp_path, 1) as live:
        with waiting(tmp_path, 2) as dead:
            dead.send_signal(death)
            dead.wait()
        assert len(list(tmp_path.glob(".*.tmp"))) == 2
        FileSink(tmp_path / "a.csv").write([{"n": 3}])
        assert len(list(tmp_path.glob(".*.tmp"))) == 1
    assert live.returncode == 0
    assert (os.listdir(tmp_path), (tmp_path / "a.csv").read_text()) == (["a.csv"], "n\n1\n")


@pytest.mark.parametrize("has_links", [True, False])
def test_drafts_of_one_process_leave_each_other_alone(tmp_path, monkeypatch, has_links):
    def refuse(*_):
        raise PermissionError

    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    drafts = [LocalPath(str(tmp_path / "a")).draft() for _ in range(12)]
    for number, draft in enumerate(drafts):
        draft.stream.write(b"%d" % number)
        draft.prepare()
        draft.commit()
        assert (tmp_path / "a").read_text() == str(number)
    assert os.listdir(tmp_path) == ["a"]


def test_many_waiting_drafts_list_no_folder_and_share_a_descriptor(tmp_path):
    code = """
        import os, resource
        from etlrelay import CsvWriter, FileSink
        from etlrelay.ext import RunStage
        class Many(RunStage):
            def stream_in(self, run, items):
                run.write(FileSink("first.csv"), [{"n": 0}])
                os.scandir = os.listdir = None
                for n in range(200):
                    run.write(FileSink(f"{n}.csv"), [{"n": n}])
                return items
        resource.setrlimit(resource.RLIMIT_NOFILE, (30, 30))
        list(Many().stream([]))
    """
    assert run_python(code, cwd=tmp_path).stderr == ""
    assert len(os.listdir(tmp_path)) == 201


def test_without_locks_everything_is_still_written(tmp_path):
    code = """
        import sys, pyarrow.parquet
        sys.modules["fcntl"] = None
        from etlrelay import FileSink, FileSource, FolderSink
        FileSink("a.csv").write([{"k": 1, "n": 2}])
        for _ in range(2):
            (FileSource("a.csv") | FolderSink("t", partition_by="k")).run()
        print([batch.rows() for batch in FileSource("t")])
    """
    assert run_python(code, cwd=tmp_path).stdout == "[[{'k': 1, 'n': 2}]]\n"
    assert (sorted(os.listdir(tmp_path)), os.listdir(tmp_path / "t")) == (["a.csv", "t"], ["k=1"])


@pytest.mark.parametrize("way", ["sink", "replace"])
def test_all_of_a_draft_is_synced_and_then_renamed_and_then_its_folder(tmp_path, monkeypatch, way):
    events, fsync, replace = [], os.fsync, os.replace

    def syncing(descriptor):
        found = os.fstat(descriptor)
        events.append("folder" if os.path.samestat(found, tmp_path.stat()) else found.st_size)
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", syncing)
    monkeypatch.setattr(os, "replace", lambda *paths: events.append("rename") or replace(*paths))
    if way == "sink":
        FileSink(tmp_path / "a.csv").write([{"n": 1}])
    else:
        LocalPath(str(tmp_path / "a.csv")).replace(b"n\n1\n")
    assert events == [4, "rename", "folder"]


@pytest.mark.parametrize("as_object", [False, True])
@pytest.mark.parametrize("full_is_side", [False, True])
def test_a_full_device_commits_nothing(tmp_path, as_object, full_is_side):
    (side := tmp_path / "side.csv").write_text("old")
    with io.FileIO("/dev/full", "w") as raw:
        full = io.BufferedWriter(raw) if as_object else "/dev/full"
        sinks = [FileSink(side), FileSink(full, CsvWriter())]
        with pytest.raises(OSError, match="No space left"):
            (source([{"n": 1}]) | Tee(sinks[full_is_side]) | sinks[not full_is_side]).run()
    assert (side.read_text(), list(tmp_path.iterdir())) == ("old", [side])


@pytest.mark.parametrize("can_advise", [True, False])
def test_a_large_draft_goes_to_the_disk_as_it_grows(tmp_path, monkeypatch, can_advise):
    starts, part = [], bytes(range(256)) * 4096
    monkeypatch.setattr(os, "posix_fadvise", lambda _, start, *__: starts.append(start), False)
    if not can_advise:
        monkeypatch.delattr(os, "posix_fadvise")
    with LocalPath(str(tmp_path / "a")).replacing() as stream:
        stream.writelines([part] * 17)
    assert starts == ([0, 8 << 20] if can_advise else [])
    assert (tmp_path / "a").read_bytes() == part * 17
