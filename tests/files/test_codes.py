"""Value labels, declared types and codes for a missing cell."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyreadstat
import pytest

FRAME = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)).round(3), columns=list("ab"))
OFTEN = {1: "Never", 2: "Sometimes", 10: "Always"}


def spss(cells, labels=None, measure=None, missing=None):
    """Writes a file with these cells, repeated, in its column q."""
    about = {"variable_value_labels": labels, "variable_measure": measure, "missing_ranges": missing}
    about = {name: {"q": value} for name, value in about.items() if value}
    return lambda path: pyreadstat.write_sav(FRAME.assign(q=cells * (40 // len(cells))), path, **about)


def test_stata_labels_beside_a_missing_cell(read):
    frame = FRAME.assign(q=pd.array([10, 2, 1, 8, None] * 8, "Int8"))

    def write(path):
        frame.to_stata(path, write_index=False, value_labels={"q": OFTEN | {8: "Refused"}})

    for role, part in {"categorical": "data", "outcomes": "outcomes", "covariates": "covariates"}.items():
        column = getattr(read(write, ".dta", {role: ["q"]}), part)["q"]
        assert list(column.cat.categories) == ["Never", "Sometimes", "Always"]
        assert list(column.cat.codes[:5]) == [2, 1, 0, -1, -1]
    assert list(read(write, ".dta", {"known": "q"}).known.cat.categories) == ["Never", "Sometimes", "Always"]


@pytest.mark.parametrize(
    ("write", "levels", "n_missing"),
    [
        (
            spss(["z", "NA", "x", ""], {"z": "Asia", "NA": "North America"}, missing=["x"]),
            ["North America", "Asia"],
            20,
        ),
        (spss(["10", "2", "1", "9"], {str(code): label for code, label in OFTEN.items()}), None, 0),
        (spss([1, 2, 3, 4], {1: "Aa", 2: "aa", 3: "b", 4: "b"}), ["Aa", "aa", "b (3)", "b (4)"], 0),
        (spss([1, 2, 10, 99], {1: "Low", 10: "High"}, missing=[{"lo": 90, "hi": 99}]), ["Low", "2", "High"], 10),
        (spss(["10", "02"]), ["02", "10"], 0),
    ],
)
def test_levels_follow_their_codes(read, write, levels, n_missing):
    column = read(write, ".sav", {"categorical": ["q"]}).data["q"]
    assert list(column.cat.categories) == (levels or ["Never", "Sometimes", "9", "Always"])
    assert column.isna().sum() == n_missing


@pytest.mark.parametrize("role", ["outcomes", "covariates"])
@pytest.mark.parametrize(
    ("labels", "measure", "is_category"),
    [
        (OFTEN, None, True),
        (OFTEN, "ordinal", True),
        (None, "nominal", True),
        (OFTEN, "scale", False),
        ({1: "Low", 10: "High"}, "ordinal", False),
        (None, None, False),
    ],
)
def test_the_file_says_whether_numbers_are_codes(read, role, labels, measure, is_category):
    write = spss([1, 2, 10, -1], labels, measure, missing=[-1])
    column = getattr(read(write, ".sav", {role: ["q"]}), role)["q"]
    assert (column.dtype == "category") == is_category and column.isna().sum() == 10
    assert getattr(read(write, ".sav", {role: ["q"], "numeric": ["q"]}), role)["q"].sum() == 130


def test_numeric_is_only_for_outcomes_and_covariates(read):
    with pytest.raises(ValueError, match=r"--numeric is for outcomes.*'a'"):
        read(spss([1, 2]), ".sav", {"numeric": ["a"]})


@pytest.mark.parametrize(
    ("suffix", "kind", "code"),
    [
        (".dta", "float32", "99.9"),
        (".dta", "float32", "999999999"),
        (".parquet", "float32", "99,9"),
        (".parquet", "float16", "99.9"),
        (".parquet", "decimal", "99.9"),
        (".sav", "float32", "99.9"),
        (".xpt", "float64", "99.9"),
    ],
)
def test_a_stated_code_matches_cells_of_any_precision(read, suffix, kind, code):
    cells = pd.Series([code.replace(",", "."), "99.7", "1.5", "2.5"] * 10)
    cells = cells.map(Decimal) if kind == "decimal" else cells.astype(float).astype(kind)
    frame = FRAME.assign(q=cells, r=cells, s=cells)
    write = {
        ".dta": lambda path: frame.to_stata(path, write_index=False),
        ".parquet": frame.to_parquet,
        ".sav": lambda path: pyreadstat.write_sav(frame, path),
        ".xpt": lambda path: pyreadstat.write_xport(frame, path),
    }[suffix]
    found = read(write, suffix, {"outcomes": ["r"], "categorical": ["s"]}, missing=[code])
    for column in found.data["q"], found.outcomes["r"], found.data["s"]:
        assert list(column.isna()) == [True, False, False, False] * 10


def test_a_whole_code_does_not_take_its_neighbour_in_double_precision(read):
    frame = FRAME.assign(q=[99_999_999.0, 100_000_000.0, 1.5, 2.5] * 10)
    assert read(frame.to_parquet, ".parquet", missing=["99999999"]).data["q"].isna().sum() == 10
