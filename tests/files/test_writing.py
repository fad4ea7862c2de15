import csv
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from bayesmix.files.writing import atomic_path, write_csv


def test_a_failed_write_leaves_the_earlier_file_and_nothing_else(tmp_path):
    path = tmp_path / "result.txt"
    path.write_text("good")
    with pytest.raises(KeyboardInterrupt), atomic_path(path, overwrite=True) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert path.read_text() == "good"
    assert list(tmp_path.iterdir()) == [path]


def test_nothing_is_overwritten_unasked(tmp_path):
    path = tmp_path / "table.csv"
    write_csv(pd.DataFrame({"a": [1]}), path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        write_csv(pd.DataFrame({"a": [2]}), path)
    write_csv(pd.DataFrame({"a": [3]}), path, overwrite=True)
    assert path.read_text() == "a\n3\n"


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    ids = ["=1+1", "+A1", "-A1", "@SUM(A1)", " =A1", "-5", "a=b", None]
    write_csv(pd.DataFrame({"=name": ids, "x": -1.5}), tmp_path / "table.csv")
    header, *rows = csv.reader((tmp_path / "table.csv").read_text().splitlines())
    assert header == ["'=name", "x"]
    assert [row[0] for row in rows] == ["'=1+1", "'+A1", "'-A1", "'@SUM(A1)", "' =A1", "-5", "a=b", ""]
    assert {row[1] for row in rows} == {"-1.5"}


@pytest.mark.skipif(os.name != "posix", reason="It needs modes and links.")
def test_overwriting_goes_through_a_link_and_keeps_a_private_file_private(tmp_path):
    (private := tmp_path / "private.csv").touch(0o600)
    (link := tmp_path / "link.csv").symlink_to("private.csv")
    write_csv(pd.DataFrame({"a": [1]}), link, overwrite=True)
    assert link.is_symlink() and private.read_text() == "a\n1\n"
    assert private.stat().st_mode & 0o777 == 0o600


@pytest.mark.skipif(os.name != "posix", reason="It needs a named pipe.")
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        write_csv(pd.DataFrame({"a": [1]}), pipe, overwrite=True)
        assert reader.read() == "a\n1\n"


def test_leftovers_of_a_killed_writer_are_cleared_and_those_of_a_live_one_are_not(tmp_path):
    code = "import os, sys; from bayesmix.files.writing import atomic_path\nwith atomic_path(sys.argv[1]): os._exit(0)"
    (tmp_path / ".bayesmix-notes").mkdir()
    with atomic_path(tmp_path / "live") as temporary:
        temporary.write_text("alive")
        subprocess.run([sys.executable, "-c", code, tmp_path / "killed"], check=True)
        write_csv(pd.DataFrame({"a": [1]}), tmp_path / "later")
    assert sorted(os.listdir(tmp_path)) == [".bayesmix-notes", "later", "live"]


@pytest.mark.parametrize("obstacle", ["locked", "written meanwhile"])
def test_a_finished_file_that_cannot_take_its_place_is_kept(tmp_path, monkeypatch, obstacle):
    def refuse(*_):
        raise PermissionError(13, "In use")

    path = tmp_path / "result.txt"
    with pytest.raises(OSError, match="kept as") as error, atomic_path(path, obstacle == "locked") as temporary:
        temporary.write_text("new")
        path.write_text("theirs")
        if obstacle == "locked":
            monkeypatch.setattr(os, "replace", refuse)
    assert path.read_text() == "theirs"
    assert Path(str(error.value).partition("kept as ")[2][:-1]).read_text() == "new"
