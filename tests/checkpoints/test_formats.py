"""What each release saved still opens. The folders `format_N` are never made anew."""

import json
import os
import shutil
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest

from etlrelay import Checkpoint, Distinct, Scan
from etlrelay.checkpoints.store import Store
from tests.checkpoints.parts import Pages, Staged
from tests.helpers import ROOT, run_python


def copy_of(version, tmp_path):
    return shutil.copytree(Path(__file__).with_name(f"format_{version}"), tmp_path / "state")


def finish_format_1(folder, checkpoint_id):
    log = {}
    (Pages(5) | Staged(log)).run(checkpoint=Checkpoint(folder))
    assert log == {f"{checkpoint_id}-1": [0, 1, 2], f"{checkpoint_id}-2": [3, 4]}
    version, header, position = Store.look_at(folder)
    assert (version, header.rows, position) == (2, 5, {"next": 5})


def test_format_1_is_migrated_with_its_pending_commit(tmp_path):
    folder = copy_of(1, tmp_path)
    saved = (folder / "checkpoint.json").read_text()
    assert Store.look_at(folder)[0] == 1
    assert (folder / "checkpoint.json").read_text() == saved
    finish_format_1(folder, json.loads(saved)["id"])


@pytest.mark.parametrize(
    "death",
    [
        "store.Store.move = die",
        "store.Store.save = die",
        "store.os.replace = die",
        "store.Store._load = die",
        "Staged.recover = die",
    ],
)
def test_a_process_may_die_while_migrating(tmp_path, death):
    folder = copy_of(1, tmp_path)
    saved = json.loads((folder / "checkpoint.json").read_text())
    code = f"""
        import os
        from etlrelay import Checkpoint
        from etlrelay.checkpoints import store
        from tests.checkpoints.parts import Pages, Staged
        die = lambda *_: os._exit(9)
        {death}
        (Pages(5) | Staged({{}})).run(checkpoint=Checkpoint({os.fspath(folder)!r}))
    """
    assert run_python(code, cwd=ROOT).returncode == 9
    finish_format_1(folder, saved["id"])


def tally(state, number):
    total, days = state
    state = total + Decimal("0.10"), days | {date(2026, 1, 1 + number)}
    return state, [number, str(state[0]), len(state[1])]


def format_2_job(pages, sink):
    totals = Scan(tally, (Decimal(0), frozenset()), key=lambda n: ("odd", n % 2))
    return Pages(pages) | Distinct(lambda n: n % 4, name="fours") | totals | sink


def test_format_2_opens_with_its_state_and_its_pending_commit(tmp_path):
    folder, log = copy_of(2, tmp_path), {}
    format_2_job(9, Staged(log)).run(checkpoint=Checkpoint(folder))
    assert list(log.values()) == [
        [[0, "0.10", 1], [1, "0.10", 1], [2, "0.20", 2]],
        [[3, "0.20", 2]],
    ]
