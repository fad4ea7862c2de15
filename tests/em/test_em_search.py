"""The search over structures and counts. mclust's figures are from version 6.1.3."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from bayesmix import select
from bayesmix.datasets import load_banknotes, load_galaxies


@pytest.fixture(scope="module")
def search(iris):
    return select(iris.data, random_state=0)


def test_iris(search, iris):
    best = search.best
    assert (best.covariance_type, best.n_components, best.n_parameters_) == ("VEV", 2, 26)
    assert_allclose([best.log_likelihood_, best.bic(iris.data)], [-215.726, 561.728], atol=1e-3)
    assert np.bincount(best.predict(iris.data)).tolist() == [100, 50]
    limits = pd.Series({"EII": 878.77, "VII": 853.82, "VEI": 779.16, "EEE": 632.97, "VEV": 562.56, "VVV": 580.84})
    assert (search.wide().loc[3, limits.index] <= limits).all()


def test_the_tables(search, iris):
    search = pickle.loads(pickle.dumps(search))
    assert search.wide("icl").shape == (9, 14)
    assert search.top()[["covariance_type", "n_components"]].to_numpy().tolist() == [["VEV", 2], ["VEV", 3], ["VVV", 2]]
    assert "lower is better" in str(search)
    assert "<table" in search._repr_html_()
    for line in search.table.dropna().iloc[::7].itertuples():
        model = search.model(line.covariance_type, line.n_components)
        assert_allclose(
            [model.bic(iris.data), model.aic(iris.data), model.icl(iris.data)], [line.bic, line.aic, line.icl]
        )
    with pytest.raises(ValueError, match="not in the search"):
        search.model("full", 12)


def test_banknotes():
    assert select(load_banknotes().data, range(1, 5), random_state=0).best.bic() <= 1607.58


def test_one_column_has_two_structures():
    search = select(load_galaxies().data.to_numpy().ravel(), random_state=0)
    assert search.wide().columns.tolist() == ["E", "V"]
    assert search.best.covariances_.shape[1:] == (1, 1)


@pytest.mark.parametrize("criterion", ["bic", "icl", "aic"])
def test_the_criterion_chooses(iris, criterion):
    search = select(iris.data, range(1, 5), ["diag", "VEV"], criterion, random_state=0)
    assert_allclose(getattr(search.best, criterion)(iris.data), search.table[criterion].min())


def test_workers_and_row_order_do_not_change_the_table(search, iris):
    pd.testing.assert_frame_equal(select(iris.data, random_state=0, n_jobs=1).table, search.table, check_exact=True)
    pd.testing.assert_frame_equal(
        select(iris.data[::-1], random_state=0, n_jobs=3).table, search.table, check_exact=True
    )


def test_column_order_does_not_change_the_choice(search, iris):
    assert_allclose(select(iris.data.iloc[:, [2, 0, 3, 1]], range(1, 5), random_state=1).best.bic(), search.best.bic())


def test_failed_cells_have_reasons(spheres):
    table = select(spheres[::40], random_state=0).table
    failed = table["status"] != "ok"
    assert failed.equals(table["bic"].isna())
    assert {"only 8 distinct rows", "a component was left with too few rows"} <= set(table["status"][failed])


def test_an_unconverged_cell_does_not_win_silently(iris):
    with pytest.warns(UserWarning, match="would have won"):
        search = select(iris.data, [1, 3], "VVV", max_iter=6, random_state=0)
    assert search.best.n_components == 1
    assert search.table["status"][1] == "not converged in 6 passes"


@pytest.mark.parametrize(("n", "d"), [(100, 1), (100, 2), (80, 6)])
def test_one_gaussian_gives_one_component(n, d):
    assert select(np.random.default_rng(0).normal(size=(n, d)), random_state=0).best.n_components == 1


def test_clear_groups_are_reached_by_most_starts(spheres):
    best = select(spheres, 2, "EEE", random_state=0).best
    assert best.n_best_starts_ > best.n_starts_ / 2


def test_a_small_remote_group_in_many_rows_is_found():
    X = np.random.default_rng(0).normal(size=(40_000, 3))
    X[:20] += 9
    best = select(X, range(1, 4), ["EII", "VVV"], random_state=0).best
    assert_allclose(best.weights_ * len(X), [39_980, 20], atol=0.1)
