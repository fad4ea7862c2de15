"""Missing cells, frequency weights, noise and the conjugate prior. mclust's figures are from version 6.1.3."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score

from bayesmix import ConjugatePrior, GaussianMixture, select
from bayesmix.datasets import load_faithful
from bayesmix.mixture.structures import CODES


def with_holes(X, share=0.15):
    return np.where(np.random.default_rng(1).random(X.shape) < share, np.nan, X)


def marginal_terms(X, weights, means, covariances):
    """Weight times SciPy's density of each row's observed cells, (n, K)."""
    terms, seen = np.tile(weights, (len(X), 1)), ~np.isnan(X)
    for cells in np.unique(seen[seen.any(axis=1)], axis=0):
        rows = (seen == cells).all(axis=1)
        for k, (mean, covariance) in enumerate(zip(means, covariances, strict=True)):
            terms[rows, k] *= multivariate_normal.pdf(X[rows][:, cells], mean[cells], covariance[cells][:, cells])
    return terms


@pytest.mark.parametrize("code", CODES)
def test_missing_cells_give_a_maximum_of_the_marginal_likelihood(iris, code):
    X = with_holes(iris.data.to_numpy()) * 1.7
    X[0] = np.nan
    fit = GaussianMixture(2, code, n_init=2, random_state=0).fit(X)
    terms = marginal_terms(X, fit.weights_, fit.means_, fit.covariances_)
    assert_allclose(fit.log_likelihood_, np.log(terms.sum(axis=1)).sum())
    assert_allclose(fit.score_samples(X), np.log(terms.sum(axis=1)), atol=1e-9)
    assert_allclose(fit.predict_proba(X), terms / terms.sum(axis=1, keepdims=True), atol=1e-9)
    assert_allclose(fit.bic(X), fit.bic())
    for step in (-1e-3, 1e-3):
        for means, covariances in (fit.means_ + step, fit.covariances_), (fit.means_, fit.covariances_ * (1 + step)):
            assert np.log(marginal_terms(X, fit.weights_, means, covariances).sum(axis=1)).sum() < fit.log_likelihood_


def test_cells_missing_at_random_match_andersons_closed_form():
    rng = np.random.default_rng(0)
    x = rng.normal(size=400)
    y = np.where(x < 0.3, 2 * x + rng.normal(size=400), np.nan)
    fit, seen = GaussianMixture(tol=1e-14).fit(np.c_[x, y]), x < 0.3
    slope, intercept = np.polyfit(x[seen], y[seen], 1)
    residual = np.var(y[seen] - slope * x[seen])
    assert_allclose(fit.means_[0], [x.mean(), intercept + slope * x.mean()], atol=1e-5)
    assert_allclose(fit.covariances_[0, 1], [slope * x.var(), residual + slope**2 * x.var()], atol=1e-5)
    assert_allclose(fit.impute(np.c_[x, y])[:, 1], np.where(seen, y, intercept + slope * x), atol=1e-5)


@pytest.mark.parametrize("code", ["VVI", "VVV"])
def test_impute_averages_over_components_and_keeps_labels(iris, code):
    fit = GaussianMixture(3, code, random_state=0).fit(iris.data)
    frame = pd.DataFrame([["kept", np.nan, 4.9, 2.9, 6.1]], ["row"], ["note", *iris.data.columns[::-1]])
    grid = np.c_[np.tile([6.1, 2.9, 4.9], (4001, 1)), np.linspace(-2, 6, 4001)]
    expected = np.average(grid[:, 3], weights=np.exp(fit.score_samples(grid)))
    pd.testing.assert_frame_equal(fit.impute(frame), frame.fillna(expected))


@pytest.mark.parametrize("options", [{}, {"noise": True}, {"prior": "conjugate"}])
def test_weights_equal_repeated_rows(iris, options):
    X, weights = with_holes(iris.data.to_numpy(), 0.03), np.random.default_rng(1).integers(0, 4, 150)
    X[np.flatnonzero(weights == 0)[0]] = 1e30
    grid = {"n_components": range(1, 4), "covariance_types": ["EII", "VVI", "VEV", "VVV"], "random_state": 0, **options}
    weighted, repeated = select(X, sample_weight=weights, **grid), select(X.repeat(weights, axis=0), **grid)
    pd.testing.assert_frame_equal(weighted.table, repeated.table, atol=1e-3)
    assert_allclose(weighted.best.bic(X, weights), repeated.best.bic())


def test_noise_matches_mclust(iris):
    fit = GaussianMixture(2, "EEE", noise=131.868801, random_state=0).fit(load_faithful().data)  # mclust's hypvol
    assert_allclose([fit.noise_widths_.prod(), fit.log_likelihood_], [131.868801, -1138.13518], atol=1e-4)
    assert_allclose([*fit.weights_, fit.noise_weight_], [0.58146, 0.32950, 0.08905], atol=1e-4)
    assert fit.n_parameters_ == 10
    assert_allclose(
        GaussianMixture(noise=True).fit(iris.data).noise_widths_.prod(), np.ptp(iris.data.to_numpy(), axis=0).prod()
    )
    assert_allclose(GaussianMixture(noise=500.0).fit(iris.data).noise_widths_.prod(), 500)


def test_noise_rows_are_labelled_minus_one(spheres, groups):
    X = with_holes(np.r_[spheres, np.random.default_rng(2).uniform(-15, 20, (200, 3))], 0.05)
    fit = select(X, range(1, 5), ["EII", "VVV"], noise=True, random_state=0).best
    labels = fit.predict(X)
    assert len(fit.weights_) == 2
    assert adjusted_rand_score(np.r_[groups, np.full(200, -1)], labels) > 0.9
    assert (labels[300:] == -1).mean() > 0.9
    assert_array_equal(fit.assign(X, 0), labels)
    assert_allclose(fit.predict_proba(X).mean(axis=0), [*fit.weights_, fit.noise_weight_], atol=1e-4)
    assert_allclose(fit.score_samples(X).sum(), fit.log_likelihood_)
    assert np.isfinite(fit.impute(X)).all()
    assert abs((fit.sample(4000)[1] == -1).mean() - fit.noise_weight_) < 4 * np.sqrt(0.25 / 4000)


# me(iris[, 1:4], code, unmap(iris$Species), prior = priorControl(), control = emControl(tol = 1e-12))$loglik
@pytest.mark.parametrize(("code", "expected"), {"VII": -384.478676, "EEE": -257.739377, "VVV": -192.695284}.items())
def test_the_default_prior_matches_mclust(iris, code, expected):
    fit = GaussianMixture(3, code, prior="conjugate", labels_init=iris.target, tol=1e-13).fit(iris.data)
    assert_allclose(fit.log_likelihood_, expected, atol=1e-4)


def test_a_given_prior_has_the_closed_form_mode(spheres):
    X, mean, scale = spheres[:20] * [1, 10, 100], np.array([1.0, 2, 3]), np.diag([2.0, 30, 400]) + 1
    fit = GaussianMixture(prior=ConjugatePrior(mean, 5, 7, scale)).fit(X)
    gap = X.mean(axis=0) - mean
    assert_allclose(fit.means_[0], mean + 20 / 25 * gap)
    assert_allclose(fit.covariances_[0], (scale + 19 * np.cov(X.T) + 4 * np.outer(gap, gap)) / (7 + 20 + 3 + 2))


@pytest.mark.parametrize("code", CODES)
def test_a_prior_fits_more_columns_than_rows(code):
    groups = np.repeat([0, 1], 8)
    X = np.random.default_rng(0).normal(size=(16, 20)) + 4 * groups[:, None]
    fit = GaussianMixture(2, code, prior="conjugate", n_init=1, random_state=0).fit(X)
    assert fit.converged_
    assert adjusted_rand_score(groups, fit.predict(X)) == 1


def test_a_start_decides_between_optima():
    corners = np.random.default_rng(0).normal(size=(400, 2)) + 10 * np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (100, 1))
    for axis in (0, 1):
        side = corners[:, axis] > 5
        labels = np.where(np.arange(400) < 40, np.where(side, "high", "low"), None)
        means = [corners[side].mean(axis=0), corners[~side].mean(axis=0)]
        for start in {"labels_init": labels}, {"means_init": means}:
            assert adjusted_rand_score(side, GaussianMixture(2, **start).fit_predict(corners)) == 1


def test_reg_covar_is_in_the_users_units(spheres):
    fit = GaussianMixture(reg_covar=0.5).fit(spheres * [1, 10, 100])
    assert_allclose(fit.covariances_[0], np.cov((spheres * [1, 10, 100]).T, bias=True) + 0.5 * np.eye(3))
    assert_allclose(fit.log_likelihood_, fit.score_samples(spheres * [1, 10, 100]).sum())
