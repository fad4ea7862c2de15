"""Data on which a Bayesian mixture could collapse, overflow or be led by its prior."""

import numpy as np
import pytest
from bayes_support import quick, two_groups
from sklearn.metrics import adjusted_rand_score

from bayesmix import GaussianMixture
from bayesmix.mixture.structures import CODES


def variances(fit):
    return np.linalg.eigvalsh(fit.full_covariances_[: fit.n_clusters_])


@pytest.mark.parametrize("options", [{}, {"covariance_prior": 0.01}, {"inference": "advi"}])
def test_a_rating_scale_gives_no_spike(options):
    rows = np.clip(np.rint(3 + np.random.default_rng(1).normal(size=(300, 2))), 1, 5)
    fit = quick(**options).fit(rows)
    assert fit.n_clusters_ == 1
    assert variances(fit).min() > 0.5


@pytest.mark.parametrize("gap", [300, 1e6])
def test_far_apart_groups_keep_their_own_spread(gap):
    rows, groups = two_groups(n=150, gap=gap)
    fit = quick().fit(rows)
    expected = [np.linalg.eigvalsh(np.cov(rows[groups == k].T)) for k in range(2)]
    np.testing.assert_allclose(variances(fit), expected, rtol=2 * np.sqrt(2 / 100))


@pytest.mark.parametrize("distance", [1e3, 1e6])
def test_a_far_outlier_is_a_cluster_of_its_own(distance):
    rows, groups = two_groups()
    rows[0], groups[0] = distance, 2
    np.testing.assert_array_equal(quick().fit(rows).predict(rows), groups)


def test_repeated_rows_do_not_break_the_other_clusters():
    rows, groups = two_groups(n=120, d=3)
    fit = quick().fit(np.r_[rows, np.repeat(rows[:1], 40, axis=0)])
    assert adjusted_rand_score(groups[1:], fit.predict(rows[1:])) > 0.95
    assert variances(fit).min() > 1e-3


def test_more_columns_than_rows_needs_a_prior_or_a_diagonal():
    rows = np.random.default_rng(0).normal(size=(8, 10))
    with pytest.raises(ValueError, match="only 8 distinct rows"):
        quick().fit(rows)
    assert quick(covariance_type="diag").fit(rows).n_clusters_ == 1
    assert np.isfinite(quick(covariance_prior=10.0).fit(rows).score(rows))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("seed", [*range(14), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(14, 100))])
def test_random_shapes_scales_and_missing_cells(seed):
    rng = np.random.default_rng(seed)
    n, d, code = int(rng.integers(12, 80)), int(rng.integers(1, 6)), CODES[seed % 14]
    rows = rng.normal(size=(n, d)) + 4 * rng.integers(0, 2, (n, 1))
    rows = np.round(rows, int(rng.choice([0, 1, 12]))) * 10.0 ** (rng.uniform(-8, 8) + rng.uniform(-1.5, 1.5, d))
    rows[rng.random((n, d)) < rng.choice([0, 0.2])] = np.nan
    weights = rng.choice(["dirichlet_process", "sparse_dirichlet", "dirichlet_distribution"])
    fit = quick(
        int(rng.integers(1, 5)),
        covariance_type=code,
        weight_concentration_prior_type=str(weights),
        inference="advi" if seed % 7 == 6 else "nuts",
        draws=30,
        tune=40,
        chains=2,
        max_extensions=0,
    ).fit(rows)
    assert np.isfinite(fit.score_samples()).all()
    assert np.isfinite(fit.summary().to_numpy()).all()
    assert np.isfinite(fit.impute()).all()
    np.testing.assert_allclose(fit.predict_proba().sum(axis=1), 1)
    assert (np.diagonal(fit.full_covariances_[0]) > 1e-3 * np.nanvar(rows, axis=0)).all()


@pytest.mark.parametrize("inference", ["nuts", "advi"])
@pytest.mark.parametrize("rounded", [0, 1])
def test_missing_cells_are_not_charged_for_rounding(inference, rounded):
    """One column is mostly missing. Either one may be rounded, and adds its own rounding variance and no more."""
    rows = np.random.default_rng(0).multivariate_normal([0, 0], [[1.5, 1.2], [1.2, 1.5]], 2000)
    rows[:, rounded], rows[200:, 0] = rows[:, rounded].round(), np.nan
    fit = quick(1, inference=inference).fit(rows)
    expected = GaussianMixture().fit(rows).covariances_[0] + np.diag(np.arange(2) == rounded) / 12
    # Within a posterior standard deviation of the sparse column's variance
    assert np.abs(fit.covariances_[0] - expected).max() < 1.5 * np.sqrt(2 / 200)


@pytest.mark.parametrize("seed", [0, pytest.param(2, marks=pytest.mark.slow)])
def test_advi_finds_clear_groups_where_bic_finds_one_full_covariance(seed):
    groups = np.arange(300) % 3
    rows = np.random.default_rng(seed).normal(size=(300, 20)) + 8 / 2**0.5 * np.eye(3, 20)[groups]
    fit = quick(inference="advi", random_state=seed).fit(rows)
    assert adjusted_rand_score(groups, fit.predict()) == 1


@pytest.mark.slow
@pytest.mark.parametrize("inference", ["nuts", "advi"])
def test_a_narrow_peak_among_many_rows_is_a_cluster(inference):
    groups, centres = np.repeat([0, 1, 2], [10_000, 10_000, 200]), np.array([[0, 0], [10, 0], [0, 0.5]])
    rows = np.random.default_rng(1).normal(size=(20_200, 2)) * np.array([1, 1, 0.05])[groups, None] + centres[groups]
    fit = quick(inference=inference, draws=500, tune=300).fit(rows)
    assert fit.converged_
    assert fit.n_clusters_proba_[3] > 0.9
