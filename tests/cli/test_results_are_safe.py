"""No input is written over, and whatever stops a run, its folder holds one whole run."""

import itertools
import json
import os
import shutil
import signal
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bayesmix import Analysis
from bayesmix.cli import main
from bayesmix.cli.folder import ResultsFolder

pytestmark = pytest.mark.skipif(os.name != "posix", reason="They need signals, modes and links.")

QUICK = ["--method", "em", "--em-components", "2", "--em-structures", "VVI"]
FIT = ["fit", "table.csv", "--out", "out", "--overwrite", *QUICK]
OLD = dict.fromkeys(["summary.json", "memberships.csv", "em.nc", "bayes.nc", "report.html"], "old")
NEW = dict.fromkeys(["summary.json", "memberships.csv", "em.nc"], "new")


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Analysis, "write_report", lambda self, path, **_: path.write_text(str(self.seed)))
    values = np.random.default_rng(0).normal(size=(80, 2)) + 8 * np.repeat([0, 1], 40)[:, None]
    (frame := pd.DataFrame(values, columns=["x", "y"])).to_csv("table.csv", index=False)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield frame
    signal.signal(signal.SIGINT, previous)


def texts(folder):
    return {path.name: path.read_text() for path in Path(folder).iterdir() if path.is_file()}


def publish(files, out="out"):
    folder = ResultsFolder(Path(out), overwrite=True)
    with folder.staged() as stage:
        for name, text in files.items():
            (stage / name).write_text(text)
        folder.publish()


def at_move(patch, number, action):
    """Call ``action`` before that move of a file or folder. The list that is returned says whether it came to it."""
    counter, reached = itertools.count(), []

    def move(original, *paths):
        if next(counter) == number:
            reached.append(True)
            action()
        return original(*paths)

    for name in ("rename", "replace"):
        patch.setattr(os, name, partial(move, getattr(os, name)))
    return reached


@pytest.mark.parametrize(
    "arguments",
    [
        ["predict", "out", "table.csv", "--out", "table.csv"],
        ["predict", "out", "table.csv", "--out", "absent/../table.csv"],
        ["predict", "out", "table.csv", "--out", "soft.csv"],
        ["predict", "out", "soft.csv", "--out", "hard.csv"],
        ["predict", "out", "-", "--out", "table.csv"],
        ["predict", "out", "table.csv", "--out", "out/em.nc"],
        ["predict", "out/em.nc", "table.csv", "--out", "out/em.nc"],
        ["predict", "out", "parts", "--out", "parts/year/0.parquet"],
        ["fit", "out/memberships.csv", "--out", "out", *QUICK],
        ["fit", "table.csv", "--out", "linked", *QUICK],
        ["fit", "-", "--out", "linked", *QUICK],
    ],
)
def test_no_output_replaces_an_input(table, tmp_path, monkeypatch, capsys, arguments):
    main(FIT)
    os.symlink("table.csv", "soft.csv"), os.link("table.csv", "hard.csv"), os.makedirs("parts/year"), os.mkdir("linked")
    os.symlink("../table.csv", "linked/report.html"), table.to_parquet("parts/year/0.parquet")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with open("table.csv") as redirected:
        monkeypatch.setattr(sys, "stdin", redirected)
        assert main([*arguments, "--overwrite"]) == 1
    assert "is an input" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_results_among_the_parts_of_a_folder_can_be_replaced(table):
    os.mkdir("parts"), table.to_parquet("parts/0.parquet")
    assert [main(["fit", "parts", "--out", "parts/results", "--overwrite", *QUICK]) for _ in range(2)] == [0, 0]


def test_an_error_at_any_step_of_the_swap_keeps_both_runs():
    def refuse():
        raise PermissionError(13, "In use")

    for step in itertools.count():
        publish(OLD, out := f"out{step}")
        with pytest.MonkeyPatch.context() as patch:
            reached = at_move(patch, step, refuse)
            try:
                publish(NEW, out)
            except OSError as error:
                assert texts(out) == OLD and texts(str(error).partition("are in ")[2][:-1]) == NEW
                assert not list(Path(out).glob(".*"))
            else:
                assert texts(out) == NEW
        if not reached:
            break
    assert step > len(OLD) + len(NEW)


def test_results_that_cannot_move_at_all_are_copied_elsewhere(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Read-only")

    publish(OLD)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(os, "rename", refuse)
    with pytest.raises(OSError) as error:
        publish(NEW)
    assert texts("out") == OLD and texts(str(error.value).partition("are in ")[2][:-1]) == NEW


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_after_a_kill_at_any_step_of_the_swap_the_next_run_recovers():
    for step in itertools.count():
        publish(OLD, out := f"out{step}")
        if not (child := os.fork()):
            try:
                at_move(pytest.MonkeyPatch(), step, lambda: os._exit(9))
                publish(NEW, out)
            finally:
                os._exit(0)
        if not os.waitpid(child, 0)[1]:
            break
        with ResultsFolder(Path(out), overwrite=True).staged():
            pass
        assert texts(out) == (NEW if step else OLD) and not list(Path(out).glob(".*"))
    assert step > len(OLD) + len(NEW)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_waits_for_the_swap_and_the_run_says_where_its_results_are(monkeypatch, capsys, number):
    def replace(source, destination, original=os.replace):
        if Path(destination) == Path("out/em.nc"):
            signal.raise_signal(number)
        original(source, destination)

    publish(OLD)
    monkeypatch.setattr(os, "replace", replace)
    assert main([*FIT, "--seed", "7"]) == 128 + number
    assert "The results are in out." in capsys.readouterr().err
    assert sorted(os.listdir("out")) == sorted(NEW) and json.loads(Path("out/summary.json").read_text())["seed"] == 7


def test_runs_that_publish_at_once_do_not_mix():
    with ThreadPoolExecutor(4) as pool:
        for _ in range(5):
            list(pool.map(publish, [dict.fromkeys(OLD, str(run)) for run in range(4)]))
            assert set(texts("out")) == set(OLD) and len(set(texts("out").values())) == 1


def test_a_late_report_does_not_join_another_runs_results(monkeypatch, capsys):
    monkeypatch.setattr(Analysis, "write_report", lambda _, path, **__: (publish(NEW), path.write_text("late")))
    assert main(FIT) == 1
    assert texts("out") == NEW and "Another run" in capsys.readouterr().err


def test_private_results_stay_private_and_links_are_written_through():
    publish(NEW)
    for name, mode in {"": 0o700, "summary.json": 0o640, "memberships.csv": 0o600, "em.nc": 0o400}.items():
        Path("out", name).chmod(mode)
    shutil.move("out/summary.json", "summary.json"), os.symlink("../summary.json", "out/summary.json")
    assert main([*FIT, "--seed", "7"]) == 0
    modes = {path.name: path.stat().st_mode & 0o777 for path in [Path("out"), *Path("out").iterdir()]}
    assert modes == {
        "out": 0o700,
        "summary.json": 0o640,
        "memberships.csv": 0o600,
        "em.nc": 0o400,
        "report.html": 0o600,
    }
    assert Path("out/summary.json").is_symlink() and json.loads(Path("summary.json").read_text())["seed"] == 7
