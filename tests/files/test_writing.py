import csv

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
