"""A row gets the same probabilities from `bayesmix predict` and from Python, whichever other rows its file has."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from numpy.testing import assert_allclose

import bayesmix as bm
from bayesmix.cli import main

EM = ["--method", "em", "--em-components", "2", "--em-structures", "EII", "--no-report", "--seed", "0", "--jobs", "1"]
REGIONS = {1: "North", 2: "Centre", 3: "South"}


def write_folder(frame, path):
    Path(path).mkdir(exist_ok=True)
    frame.to_parquet(Path(path, "0.parquet"), index=False)


WRITERS = {
    "new.csv": lambda frame, path: frame.to_csv(path, index=False),
    "new.txt": lambda frame, path: frame.to_csv(path, index=False, sep="\t"),
    "new.xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "new.parquet": lambda frame, path: frame.to_parquet(path, index=False),
    "new.sav": pyreadstat.write_sav,
    "new.dta": pyreadstat.write_dta,
    "new": write_folder,
}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def predict(capsys):
    """The probability of cluster 0 and the log density that the command gives each row."""

    def predict(path, saved="out", method="em"):
        capsys.readouterr()
        assert main(["predict", saved, path, "--jobs", "1"]) in (0, 3), capsys.readouterr().err
        return pd.read_csv(io.StringIO(capsys.readouterr().out))[[f"{method}_p0", f"{method}_log_density"]].to_numpy()

    return predict


def scores(fit, rows):
    return np.column_stack([fit.predict_proba(rows)[:, 0], fit.score_samples(rows)])


def survey(levels):
    """Two overlapping groups, which the category helps to tell apart. The first rows have each level in turn."""
    rng = np.random.default_rng(0)
    groups = rng.random(200) < 0.5
    places = np.where(rng.random(200) < 0.1 + 0.8 * groups, 0, rng.integers(1, len(levels), 200))
    places[: len(levels)] = range(len(levels))
    x, y = (rng.normal(size=(2, 200)) + 2 * groups + 5).round(3)
    return pd.DataFrame({"kind": [levels[place] for place in places], "x": x, "y": y})


def fit_file(path, *options):
    assert main(["fit", path, "--out", "out", *EM, *options]) == 0
    return bm.load("out/em.nc")


def fit_frame(frame):
    bm.save(fit := bm.GaussianMixture(2, "EII", random_state=0, n_jobs=1).fit(frame), "fit.nc")
    return fit


@pytest.mark.parametrize("path", WRITERS)
def test_each_row_alone_is_read_by_the_fits_levels(predict, path):
    levels = ["01", "1", "NA", "Aa", "aa", "Average", "(none)", "1,5", "# 2"]
    fit = fit_frame((frame := survey(levels)).astype({"kind": "category"}))
    rows = frame[: len(levels) + 1].copy()
    rows.loc[[2, 6], ["x", "y"]] = rows.loc[0, "x"] = np.nan
    rows.loc[len(levels), "kind"] = ""
    for chosen in [rows.index, [0, 0, 0], [1, 5], [6, 1], [1, 6], *([row] for row in rows.index)]:
        WRITERS[path](rows.loc[chosen], path)
        assert_allclose(predict(path, "fit.nc"), scores(fit, rows.loc[chosen]), atol=2e-6, err_msg=str(chosen))


@pytest.mark.parametrize(
    ("levels", "stored"),
    [
        (["01", "02", "2A"], [1, 2]),
        ([1, 2, 3], ["01", "2.0"]),
        ([True, False], [1, 0]),
        ([0, 1], ["FALSE", "TRUE"]),
        (np.float32([0.1, 0.2]), [0.1, 0.2]),
        (pd.to_datetime(["2024-01-01", "2024-02-01"]), ["2024-01-01", "2024-02-01"]),
    ],
)
def test_a_level_is_known_in_another_type(predict, levels, stored):
    fit = fit_frame(frame := survey(levels).astype({"kind": "category"}))
    (rows := frame[:2].assign(kind=stored)).to_csv("new.csv", index=False)
    assert_allclose(predict("new.csv", "fit.nc"), scores(fit, frame[:2]), atol=2e-6)
    assert_allclose(scores(fit, rows), scores(fit, frame[:2]))


def test_a_spelling_between_two_levels_is_neither():
    fit = fit_frame(frame := survey(["Aa", "aa"]))
    with pytest.warns(UserWarning, match="'AA' in 1 row"):
        assert_allclose(fit.predict_proba(frame[:1].assign(kind="AA")), fit.predict_proba(frame[:1].assign(kind=None)))


@pytest.mark.parametrize("path", ["new.csv", "new.xlsx", "new.parquet"])
def test_booleans_that_were_fitted_as_numbers(predict, path):
    fit = fit_frame(frame := survey([True, False]))
    WRITERS[path](frame[:2], path)
    assert_allclose(predict(path, "fit.nc"), scores(fit, frame[:2]), atol=2e-6)


def labelled_survey():
    """Writes old.sav, and returns its first rows as codes and as what they mean."""
    frame = survey([1, 2, 3, 8, 9])
    frame.loc[0, "x"], frame.loc[1, "y"] = -3, 77
    labels = {"kind": REGIONS | {8: "Refused"}, "y": {77: "Don't know"}}
    declared = {"kind": [9], "x": [{"lo": -np.inf, "hi": -1}]}
    pyreadstat.write_sav(frame, "old.sav", variable_value_labels=labels, missing_ranges=declared)
    codes = frame[:6]
    return codes, codes.assign(kind=codes["kind"].map(REGIONS)).replace({"x": -3, "y": 77}, np.nan)


@pytest.mark.filterwarnings("error")
def test_a_fit_to_a_labelled_file_knows_its_codes(predict):
    codes, meant = labelled_survey()
    fit = fit_file("old.sav", "--categorical", "kind")
    expected = scores(fit, meant)
    assert_allclose(pd.read_csv("out/memberships.csv")["em_p0"][:6], expected[:, 0], atol=2e-6)
    for rows in [codes, codes.astype({"kind": "category"}), codes[fit.feature_names_in_].to_numpy()]:
        assert_allclose(scores(fit, rows), expected)
    for path, write in WRITERS.items():
        for rows in (codes, meant):
            write(rows, path)
            assert_allclose(predict(path), expected, atol=2e-6)
    renumbered = codes.assign(kind=4 - codes["kind"])[:3]
    pyreadstat.write_sav(renumbered, "new.sav", variable_value_labels={"kind": {3: "North", 2: "Centre", 1: "South"}})
    assert_allclose(predict("new.sav"), expected[:3], atol=2e-6)


def test_a_new_label_on_an_old_code_is_a_new_level(capsys):
    codes, _ = labelled_survey()
    fit_file("old.sav", "--categorical", "kind")
    pyreadstat.write_sav(codes[:1], "new.sav", variable_value_labels={"kind": {1: "Islands"}})
    assert main(["predict", "out", "new.sav"]) == 0 and "'Islands' in 1 row" in capsys.readouterr().err


@pytest.mark.parametrize("levels", [[1, 2, 8], ["North", "Centre", "Refused"]])
def test_a_labelled_file_is_read_by_a_fit_to_its_codes_or_labels(predict, levels):
    fit = fit_frame(frame := survey(levels).astype({"kind": "category"}))
    labels = {"kind": REGIONS | {8: "Refused"}}
    pyreadstat.write_dta(frame[:3].assign(kind=[1, 2, 8]), "new.dta", variable_value_labels=labels)
    assert_allclose(predict("new.dta", "fit.nc"), scores(fit, frame[:3]), atol=2e-6)


def test_a_cell_that_is_both_a_label_and_a_code_is_refused(predict, capsys):
    frame = survey([1, 2, 3])
    pyreadstat.write_sav(frame, "old.sav", variable_value_labels={"kind": {1: "0", 2: "1", 3: "2+"}})
    fit = fit_file("old.sav", "--categorical", "kind")
    assert_allclose(predict("old.sav")[:3], scores(fit, frame[:3].assign(kind=["0", "1", "2+"])), atol=2e-6)
    frame[:1].to_csv("new.csv", index=False)
    assert main(["predict", "out", "new.csv"]) == 1
    assert "1 could be the label '1' or the code of '0'" in capsys.readouterr().err
    with pytest.raises(ValueError, match="could be the label"):
        fit.predict(frame[:1])


def test_known_labels_keep_their_codes_and_do_not_bind_new_rows(predict):
    frame = survey([2, 1])
    frame["kind"] = frame["kind"].where(frame.index < 50)
    pyreadstat.write_sav(frame, "old.sav", variable_value_labels={"kind": {1: "Well", 2: "Ill"}})
    fit = fit_file("old.sav", "--labels", "kind")
    assert list(fit.cluster_names_) == ["Well", "Ill"]
    assert_allclose(predict("old.sav"), scores(fit, frame), atol=2e-6)
    assert list(fit.predict(frame[:50], labels=frame["kind"][:50])) == list(frame["kind"][:50] - 1)


@pytest.mark.parametrize("method", ["em", "bayes"])
def test_what_was_stated_as_missing_stays_so(predict, method):
    frame = survey([1, 2])[["x", "y"]]
    frame.loc[0, "x"] = 9.9
    frame.astype(object).mask(frame == frame["y"][1], "ND").to_csv("old.csv", index=False)
    bayes = ["--method", "nuts", "--draws", "10", "--tune", "10", "--chains", "2"] if method == "bayes" else []
    assert main(["fit", "old.csv", "--out", "out", *EM, *bayes, "--missing", "9.9", "ND"]) in (0, 3)
    fit, rows = bm.load(f"out/{method}.nc"), frame[:2].astype("float32")
    expected = scores(fit, rows.mask(np.eye(2, dtype=bool)))
    assert_allclose(predict("old.csv", method=method)[:2], expected, atol=1e-5)
    assert_allclose(scores(fit, rows[:1]), expected[:1])
    write_folder(rows[:1], "new")
    assert_allclose(predict("new", method=method), expected[:1], atol=1e-5)


@pytest.mark.parametrize("decimal", [",", "."])
def test_one_row_takes_its_decimal_mark_from_the_fitted_file(predict, decimal):
    frame = survey([1, 2])[["x", "y"]]
    frame.to_csv("old.csv", sep=";", decimal=decimal, index=False)
    fit = fit_file("old.csv")
    Path("new.csv").write_text("x;y\n5.125;6.375\n".replace(".", decimal))
    assert_allclose(predict("new.csv"), scores(fit, [[5.125, 6.375]]), atol=2e-6)


def test_a_last_row_that_happens_to_be_one_columns_sum_is_scored(predict):
    fit = fit_frame(survey([1, 2])[["x", "y"]])
    (rows := pd.DataFrame({"x": [1, 1, 2, 1, 2, 7], "y": [5, 6, 5, 7, 6, 5]})).to_csv("new.csv", index=False)
    assert_allclose(predict("new.csv", "fit.nc"), scores(fit, rows), atol=2e-6)


def test_numbers_as_names_above_one_row(predict):
    fit = fit_frame(survey([1, 2])[["x", "y"]].set_axis(["5", "7"], axis=1))
    Path("new.csv").write_text("5,7\n6,6\n")
    assert_allclose(predict("new.csv", "fit.nc"), scores(fit, [[6, 6]]), atol=2e-6)
