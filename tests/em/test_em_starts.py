"""Starts that the user gives, and what scikit-learn's users expect of them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning

from bayesmix import GaussianMixture, select


def test_a_given_start_keeps_its_numbering(spheres, groups):
    X, groups = spheres[100:], groups[100:]  # Group 0 is the smaller.
    backwards = pd.Series(pd.Categorical(np.array(["low", "high"])[groups], ["low", "high"]))
    for start in {"means_init": [[0] * 3, [5] * 3]}, {"labels_init": groups + 1}, {"labels_init": backwards}:
        fit = GaussianMixture(2, **start)
        assert_array_equal(fit.fit_predict(X), groups)
    assert_array_equal(GaussianMixture(2, labels_init=1 - groups).fit_predict(X), 1 - groups)
    fit.set_params(warm_start=True, labels_init=None)
    assert_array_equal(fit.fit_predict(X), groups)
    assert_array_equal(fit.fit_predict(spheres[:200]), np.repeat([0, 1], [150, 50]))


def test_labelled_starts_and_priors_are_read_by_name(iris):
    X, backwards = iris.data, iris.data.columns[::-1]
    means, precision = X.groupby(iris.target).mean(), pd.DataFrame(np.linalg.inv(X.cov()), X.columns, X.columns)
    plain = {"means_init": means.to_numpy(), "precisions_init": precision.to_numpy(), "tol": 1}
    named = {"means_init": means[backwards], "precisions_init": precision.loc[backwards, backwards], "tol": 1}
    plain["prior"] = {"mean": X.min().to_numpy(), "scale": X.cov().to_numpy(), "shrinkage": 5}
    named["prior"] = {"mean": X.min()[backwards], "scale": X[backwards].cov(), "shrinkage": 5}
    assert_array_equal(*(GaussianMixture(3, "tied", **options).fit(X).means_ for options in (plain, named)))
    labels = iris.target.sample(frac=1, random_state=0)
    assert_array_equal(*(GaussianMixture(3, labels_init=given).fit(X).means_ for given in (labels, iris.target)))
    with pytest.raises(ValueError, match=r"means_init has no entry for the column.* 'sepal_width'"):
        GaussianMixture(3, means_init=means.rename(columns={"sepal_width": "width"})).fit(X)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("reg_covar", [0, 0.3])
def test_a_warm_start_makes_scikit_learns_steps(reg_covar):
    rng = np.random.default_rng(0)
    X = np.r_[rng.normal(0, 1, (200, 2)), rng.normal(2.5, 2, (100, 2))]
    options = {"weights_init": [0.5, 0.5], "means_init": [[3, 3], [1, 0]], "precisions_init": [np.eye(2)] * 2}
    options |= {"warm_start": True, "max_iter": 1, "reg_covar": reg_covar}
    ours, theirs = GaussianMixture(2, **options), mixture.GaussianMixture(2, **options)
    for _ in range(5):
        assert_allclose(ours.fit(X).covariances_, theirs.fit(X).covariances_, atol=1e-9)
        assert not ours.converged_
    assert any(ours.fit(X).converged_ for _ in range(300))


@pytest.mark.parametrize("name", ["full", "tied", "diag", "spherical"])
@pytest.mark.parametrize("reg_covar", [0.01, 0.1])
def test_reg_covar_is_scikit_learns(iris, name, reg_covar):
    options = {"covariance_type": name, "reg_covar": reg_covar, "random_state": 0}
    theirs = mixture.GaussianMixture(3, tol=1e-12, max_iter=5000, **options).fit(iris.data)
    ours = GaussianMixture(3, means_init=theirs.means_ + 0.1, **options).fit(iris.data)
    assert ours.converged_
    assert_array_equal(ours.predict(iris.data), theirs.predict(iris.data))
    assert_allclose(ours.covariances_, theirs.covariances_, atol=1e-4)


def test_reg_covar_is_added_once_where_cells_are_missing(spheres):
    spheres[30:, 0] = np.nan
    fit = GaussianMixture(covariance_type="diag", reg_covar=0.5, tol=1e-14).fit(spheres)
    assert_allclose(fit.covariances_[0], np.nanvar(spheres, axis=0) + 0.5, rtol=1e-4)


def test_identical_components_are_not_a_converged_fit(spheres):
    start = {"weights_init": [0.3, 0.7], "means_init": np.ones((2, 3)), "precisions_init": [np.eye(3)] * 2}
    with pytest.warns(ConvergenceWarning, match="identical"):
        assert not GaussianMixture(2, **start).fit(spheres).converged_


def test_every_cell_that_a_search_calls_ok_is_converged(iris):
    search = select(iris.data.iloc[50:, :1], random_state=0)
    for line in search.table.query("status == 'ok'").itertuples():
        assert search.model(line.covariance_type, line.n_components).converged_
