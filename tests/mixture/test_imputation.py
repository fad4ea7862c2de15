"""Imputed cells against simulation and closed forms, and the table that they are put into."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import bayesmix as bm
from bayesmix.data.coding import Coding
from bayesmix.data.heaps import Heap
from bayesmix.data.labels import Header, Naming
from bayesmix.mixture.imputation import Imputer
from bayesmix.mixture.records import Mixture

pytestmark = pytest.mark.filterwarnings("ignore:In columns? '")
COVARIANCE = np.array([[1, -0.5, 0.6, 0.2], [-0.5, 2, -0.9, 0.3], [0.6, -0.9, 1, 0.1], [0.2, 0.3, 0.1, 1]])


def imputer(draws=1, tail=None):
    """Copies of one normal or t whose first column has a ceiling at 1, and whose second has a floor at -1."""
    heaps = [Heap(0, 1.0, "ceiling", 1.0), Heap(1, -1.0, "floor", -1.0)]
    coding = Coding(Header(list("abcd"), Naming.NAMES), heaps, np.zeros(0), np.full(2, 0.2))
    ones, covariances = np.ones((draws, 1)), np.tile(COVARIANCE, (draws, 1, 1, 1))
    tails, levels = None if tail is None else np.full(draws, tail), np.zeros((draws, 1, 0))
    return Imputer(Mixture(ones, np.zeros((draws, 1, 4)), covariances, ones, None, tails, None, levels, coding))


def test_a_missing_cell_is_at_its_regression_on_the_others():
    row = np.array([0.3, 0.5, np.nan, -1.2])
    seen = ~np.isnan(row)
    expected = COVARIANCE[2, seen] @ np.linalg.solve(COVARIANCE[np.ix_(seen, seen)], row[seen])
    assert_allclose(imputer().impute(row[None])[0], np.nan_to_num(row, nan=expected))


@pytest.mark.parametrize("row", [[1, np.nan], [np.nan, -1], [1, -1]])
@pytest.mark.parametrize("tail", [None, 5.0])
def test_censored_cells_inform_a_missing_one(row, tail):
    truth = stats.multivariate_t(np.zeros(4), COVARIANCE, tail or np.inf).rvs(400_000, np.random.default_rng(0))
    like = truth[((truth[:, 0] > 1) | np.isnan(row[0])) & ((truth[:, 1] < -1) | np.isnan(row[1])), 2]
    values = np.array([[*row, np.nan, np.nan]])
    assert imputer(1, tail).impute(values)[0, 2] == pytest.approx(like.mean(), abs=4 * like.std() / len(like) ** 0.5)
    bounds = imputer(20_000, tail).cell_bounds(values, 0.9, np.random.default_rng(1))[:, 0, 2]
    error = np.sqrt(0.05 * 0.95 * (1 / 20_000 + 1 / len(like)))
    assert_allclose([(like < bound).mean() for bound in bounds], [0.05, 0.95], atol=4 * error)


def test_observed_cells_and_types_stay():
    rng = np.random.default_rng(0)
    group = np.arange(200) % 2
    X = pd.DataFrame(
        {
            "single": (rng.normal(size=200) + 5 * group).astype("float32"),
            "nullable": pd.array(rng.normal(size=200), "Float64"),
            "band": pd.cut(group + rng.random(200) / 2, [-1, 0.9, 2, 3]),
            "day": pd.Categorical(pd.to_datetime(["2020-01-01", "2020-02-01"])[group]),
            "code": pd.Categorical(group + 1.0, [2.0, 1.0], ordered=True),
            "text": np.array([" yes", "no "])[group],
            "flag": pd.Categorical(group == 1),
        }
    )
    lacking = X.mask(np.eye(200, 7, dtype=bool))
    fit = bm.GaussianMixture(2, "EEI", random_state=0).fit(lacking)
    filled = fit.impute(lacking)
    pd.testing.assert_frame_equal(filled.iloc[:, 2:], X.iloc[:, 2:])
    pd.testing.assert_frame_equal(filled[2:], X[2:])
    assert filled.notna().all(axis=None)
    with pytest.warns(UserWarning, match="'text' has 'maybe'"):
        assert fit.impute(X[:3].assign(text=["maybe", " ", None]))["text"].tolist() == ["maybe", "no", "yes"]
    assert fit.impute(X[:2].assign(code=np.nan))["code"].tolist() == [1, 2]
