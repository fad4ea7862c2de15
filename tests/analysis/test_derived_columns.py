"""`analyze` sets aside a column that others determine, and its fits still take the table as it was given."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesmix as bm
from bayesmix.cli import main

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
QUICK = {"em_components": range(1, 4), "em_structures": ["VVV", "EEE"], "random_state": 0, "progress": False}


@pytest.fixture(scope="module")
def parts():
    rng = np.random.default_rng(0)
    return pd.DataFrame(20 + rng.normal(size=(200, 3)) + 6 * (np.arange(200) % 2)[:, None], columns=list("abc"))


@pytest.mark.parametrize(
    ("column", "words"),
    [
        (lambda t: t["a"] + 2 * t["c"], "a linear function of 'a', 'c'"),
        (lambda t: t.sum(axis=1).round(2), "up to rounding, a linear function of 'a', 'b', 'c'"),
        (lambda t: t["a"] / t["b"] ** 2, "a product of powers of 'a', 'b'"),
        (lambda t: t["c"] ** 0.5, "a product of powers of 'c'"),
        (lambda t: 7.0, "always 7"),
    ],
)
def test_the_answer_is_that_of_the_other_columns(parts, column, words):
    table = parts.assign(extra=column)
    with pytest.warns(UserWarning, match=f"'extra' is set aside, since it is {words}"):
        analysis = bm.analyze(table, inference="em", **QUICK)
    assert analysis.set_aside == {"extra": words} and "'extra' is set aside" in analysis.summary()
    plain = bm.analyze(parts, inference="em", **QUICK)
    assert not plain.set_aside and analysis.em.bic() == pytest.approx(plain.em.bic())
    assert_allclose(analysis.em.predict_proba(table), plain.em.predict_proba(parts), atol=1e-9)


def test_a_column_that_is_only_close_to_a_function_stays(parts):
    errors = np.random.default_rng(1).normal(scale=0.05, size=200)
    table = parts.assign(total=(parts.sum(axis=1) + errors).round(2))
    assert not bm.analyze(table, inference="em", **QUICK).set_aside


def test_the_column_with_the_most_gaps_goes(parts):
    table = parts.assign(total=parts["a"] + parts["b"])
    table.loc[::5, "a"] = np.nan
    assert list(bm.analyze(table, inference="em", **QUICK).set_aside) == ["a"]


def test_columns_that_an_argument_names_are_kept_and_refused(parts):
    with pytest.raises(ValueError, match="'total' is collinear"):
        bm.analyze(parts.assign(total=parts.sum(axis=1)), inference="em", heaps={"total": {0: "missing"}}, **QUICK)


def test_both_fits_of_an_array_take_that_array_and_save(parts, tmp_path):
    values, groups = np.insert(parts.to_numpy(), 1, 3 * parts["a"], axis=1), np.arange(200) % 2
    labels = np.where(np.arange(200) < 10, groups, np.nan)
    analysis = bm.analyze(values, labels=labels, known=groups, outcomes=pd.Series(groups * 1.5), draws=300, **QUICK)
    assert list(analysis.set_aside) == ["x1"] and analysis.converged
    for name, fit in analysis.fits.items():
        bm.save(fit, tmp_path / f"{name}.nc")
        for own in fit, bm.load(tmp_path / f"{name}.nc"):
            assert own.header_.names == ["x0", "x2", "x3"] and "'x1'" in str(own.specification_)
            assert (own.predict(values) == groups).all() and (own.predict(parts.to_numpy()) == groups).all()
            assert own.predict_proba(values, labels=labels).shape[0] == 200
    assert "is set aside" in analysis.write_report(tmp_path / "report.html").read_text()


def test_the_command_sets_it_aside_and_predicts(parts, tmp_path, capsys):
    parts.assign(total=parts.sum(axis=1)).to_csv(rows := tmp_path / "rows.csv", index=False)
    words = ["fit", rows, "--method", "em", "--em-components", "2", "--no-report", "--out", tmp_path / "out"]
    assert main([str(word) for word in words]) == 0
    assert "'total' is set aside" in capsys.readouterr().out
    assert list(json.loads((tmp_path / "out/summary.json").read_text())["columns_set_aside"]) == ["total"]
    assert main([str(word) for word in ["predict", tmp_path / "out", rows, "--out", tmp_path / "new.csv"]]) == 0
    assert pd.read_csv(tmp_path / "new.csv")["em_cluster"].value_counts().tolist() == [100, 100]


def test_dask_rows_are_treated_alike(parts):
    dd = pytest.importorskip("dask.dataframe")
    table = parts.assign(total=parts.sum(axis=1))
    analysis = bm.analyze(dd.from_pandas(table, npartitions=2), inference="em", **QUICK)
    assert list(analysis.set_aside) == ["total"] and len(analysis.memberships()) == 200
