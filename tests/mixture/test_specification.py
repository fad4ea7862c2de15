"""The stated model, and the single reading of a table that leads to it."""

import numpy as np
import pandas as pd
import pytest

import bayesmix as bm
from bayesmix.data.description import describe
from bayesmix.data.tables import read_table
from bayesmix.em import source

pytestmark = pytest.mark.filterwarnings("ignore:In column", "ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=400)
    pay = np.exp(rng.normal(2 + 2 * group, 0.3))
    pay[:12] = -999
    score = np.minimum(rng.normal(4 + 4 * group, 1), 8.5)
    return pd.DataFrame({"pay": pay, "score": score, "site": rng.choice(["north", "south"], 400)})


@pytest.fixture(scope="module")
def fit(table):
    return bm.GaussianMixture(2, "VVI", transform={"pay": "log"}, random_state=0).fit(table)


def test_it_states_all_that_was_found_and_chosen(fit, table):
    text = repr(fit.specification_)
    assert "The model has 2 clusters." in text
    assert "The structure is VVI: the clusters lie along the axes, and differ in volume and shape." in text
    assert "Column 'pay' is numeric, under logs." in text
    assert "Column 'site' is categorical, with the levels 'north' and 'south'." in text
    assert "In column 'pay' (12 rows), the value -999 lies far outside" in text
    assert f"In column 'score' ({(table['score'] == 8.5).sum()} rows), the value 8.5 is a ceiling" in text


def test_it_reads_a_lone_row_as_it_read_the_table(fit, table):
    values, _ = fit.specification_.read(table.iloc[[0], ::-1])
    site = ["north", "south"].index(table["site"][0])
    np.testing.assert_array_equal(values, [[np.nan, table["score"][0], site]])


def test_its_arguments_give_a_few_rows_the_same_reading(fit, table):
    arguments = fit.specification_.column_arguments | fit.specification_.form_arguments
    refit = bm.GaussianMixture(1, "VVI", **arguments).fit(table.iloc[11:31])
    pd.testing.assert_frame_equal(refit.heaps_.drop(columns="rows"), fit.heaps_.drop(columns="rows"))
    assert refit.powers_.index.tolist() == ["pay"]


def test_the_rounding_that_em_allowed_for_is_stated_and_saved(tmp_path):
    rng = np.random.default_rng(0)
    rows = np.r_[np.full(100, 3.0), rng.normal(10, 2, 100).round()]
    fit = bm.GaussianMixture(2, "V", heaps=False, random_state=0)
    with pytest.warns(UserWarning, match="rounded too coarsely"):
        fit.fit(rows)
    bm.save(fit, tmp_path / "fit.nc")
    assert "rounded to steps of 1." in repr(fit.specification_)
    assert repr(bm.load(tmp_path / "fit.nc").specification_) == repr(fit.specification_)


def test_analyze_reads_its_table_and_seeks_its_heaps_once(table, monkeypatch):
    """The sampler's starts run EM on rows of their own, which are read as the model states."""
    tables, arguments = [], []
    monkeypatch.setattr(source, "read_table", lambda X: tables.append(X) or read_table(X))
    monkeypatch.setattr(source, "describe", lambda *given: arguments.append(given[-1]) or describe(*given))
    options = {"em_components": [1, 2, 3], "em_structures": "VVI", "draws": 50, "tune": 50, "max_extensions": 0}
    analysis = bm.analyze(table, random_state=0, progress=False, **options)
    assert len(analysis.search.forms) > 1
    assert sum(X is table for X in tables) == sum(heaps is True for heaps in arguments) == 1
    assert analysis.bayes.specification_.lines()[0] == "The count is inferred, up to 10 clusters."
    assert analysis.to_dict()["em"]["specification"] == analysis.em.specification_.lines()
