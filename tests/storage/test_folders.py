import glob
import os

import pytest

from etlrelay.storage.folders import LocalFolder


@pytest.fixture
def folder(tmp_path):
    for name in ("a.csv", ".b.csv", "x/c.csv", "x/y/d.csv", "x/y/e.txt", ".z/f.csv", "w/y/g.csv"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    return LocalFolder(str(tmp_path))


@pytest.mark.parametrize(
    "pattern", ["*", "**", "**/*.csv", "*/y/*", "**/y/**", ".*/*", "?/c.csv", "[wx]/../*.csv"]
)
def test_a_glob_finds_the_files_that_pythons_does(folder, tmp_path, pattern):
    found = glob.glob(pattern, root_dir=tmp_path, recursive=True)
    assert sorted(folder.glob(pattern)) == sorted(p for p in found if (tmp_path / p).is_file())


def test_a_glob_fails_where_a_folder_that_may_match_cannot_be_read(folder, monkeypatch):
    def scandir(path, scandir=os.scandir):  # since root may read anything
        if path.endswith("/x/y/"):
            raise PermissionError(path)
        return scandir(path)

    monkeypatch.setattr(os, "scandir", scandir)
    assert folder.glob("*/*.csv") == ["x/c.csv"]
    with pytest.raises(PermissionError):
        folder.glob("**/*.csv")
