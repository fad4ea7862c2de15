"""Data on which the wrong model could win: small groups, wide tables, narrow peaks and many groups."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import mixture
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from bayesmix import GaussianMixture, select


def spheres_apart(sizes, d, distance, seed):
    """Unit spheres, every two of them `distance` apart."""
    groups = np.repeat(range(len(sizes)), sizes)
    centres = np.eye(len(sizes), d) * distance / 2**0.5
    return np.random.default_rng(seed).normal(size=(len(groups), d)) + centres[groups], groups


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    ("sizes", "d", "distance"),
    [((60, 5), 4, 30), ((60, 4), 4, 9), ((5, 5, 5), 4, 30), ((4, 4, 4, 4), 8, 30), ((6, 6), 10, 30)],
)
def test_small_groups_that_stand_apart_are_found(sizes, d, distance, seed):
    X, groups = spheres_apart(sizes, d, distance, seed)
    for fit in select(X, random_state=0).best, GaussianMixture(len(sizes), "EII", random_state=0).fit(X):
        assert fit.converged_
        assert adjusted_rand_score(groups, fit.predict(X)) == 1


@pytest.mark.parametrize("code", ["EVE", "VVE"])
def test_a_covariance_cannot_collapse_along_an_axis_that_turns(code):
    """With fewer rows than columns, a component has no spread in some direction."""
    X, groups = spheres_apart((50, 50, 20), 24, 8, 0)
    with pytest.warns(ConvergenceWarning):
        assert not GaussianMixture(3, code, labels_init=groups).fit(X).converged_
    search = select(X, range(1, 6), [code, "EII"], random_state=0)
    assert (search.best.structure_, search.best.n_components) == ("EII", 3)
    for k in search.table.dropna().query("covariance_type == @code")["n_components"]:
        assert np.linalg.eigvalsh(search.model(code, k).full_covariances_).min() > 1e-4


def test_shares_that_sum_to_100_are_dependent_columns():
    rng = np.random.default_rng(0)
    X = (100 * np.r_[rng.dirichlet([60, 25, 15], 150), rng.dirichlet([30, 30, 40], 150)]).round(1)
    with pytest.raises(ValueError, match="'x2' is collinear"):
        select(X)
    with pytest.warns(ConvergenceWarning) as seen:
        assert not GaussianMixture(2, random_state=0).fit(X).converged_
    assert "'x2' is collinear" in str(seen[0].message)
    assert select(X[:, :2], range(1, 5), random_state=0).best.n_components == 2


@pytest.mark.parametrize(
    ("n", "size", "spread", "d"), [(20_000, 200, 0.05, 2), (2000, 40, 0.03, 2), (20_000, 100, 0.1, 5)]
)
@pytest.mark.parametrize("seed", range(3))
def test_a_narrow_peak_inside_a_group_is_found(n, size, spread, d, seed):
    groups, spreads, centres = np.repeat([0, 1, 2], [n // 2, n // 2, size]), np.array([1, 1, spread]), np.zeros((3, d))
    centres[1, 0], centres[2] = 10, 0.4
    X = np.random.default_rng(seed).normal(size=(len(groups), d)) * spreads[groups, None] + centres[groups]
    start = {"means_init": centres, "weights_init": np.bincount(groups) / len(X), "precisions_init": spreads**-2}
    optimum = len(X) * mixture.GaussianMixture(3, covariance_type="spherical", tol=1e-9, **start).fit(X).score(X)
    assert GaussianMixture(3, random_state=seed).fit(X).log_likelihood_ > optimum - 0.1
    best = select(X, range(1, 5), ["EII", "VII"], random_state=seed).best
    assert best.n_components == 3
    assert best.log_likelihood_ > optimum - 0.1


def lattice(count, width, size=30):
    places = np.array(divmod(np.arange(count * size) % count, width)).T
    return np.random.default_rng(0).normal(size=places.shape) + 9 * places


@pytest.mark.parametrize(("count", "width"), [(10, 4), (14, 4), (25, 5)])
def test_the_default_search_widens_to_many_groups(count, width):
    search = select(lattice(count, width), random_state=0)
    assert search.best.n_components == count
    assert search.wide().loc[count].notna().sum() > 7
    assert not search.notes


def test_many_rows_widen_the_search_only_for_many_groups():
    """What spare components gain by chance on the sample counts twenty times over, and so exceeds their penalty."""
    rng = np.random.default_rng(0)
    few = rng.normal(size=(60_000, 10)) + 8 * np.eye(2, 10)[np.arange(60_000) % 2]
    assert select(few, covariance_types="EEI", random_state=0).table["n_components"].max() == 9
    assert select(lattice(25, 5, 2400), covariance_types="EEI", random_state=0).best.n_components == 25


def test_a_given_range_is_kept_and_the_cap_is_stated():
    search = select(lattice(14, 4), range(1, 10), "EII", random_state=0)
    assert search.table["n_components"].max() == search.best.n_components == 9
    capped = select(np.random.default_rng(0).normal(size=900) + 9 * (np.arange(900) % 45), random_state=0)
    assert capped.table["n_components"].max() == capped.best.n_components == 40
    assert "largest that was tried" in search.notes[0] == capped.notes[0]


@pytest.mark.parametrize("code", ["VVI", "VVV"])
def test_a_blur_is_not_charged_to_missing_cells(code):
    """A group on one level of a rounded column has the rounding's variance there, however few rows show it."""
    rng, groups = np.random.default_rng(0), np.arange(1000) % 2
    X = np.c_[rng.normal(8 * groups), np.where(np.arange(1000) < 200, groups, np.nan)]
    with pytest.warns(UserWarning, match="rounded too coarsely"):
        fit = GaussianMixture(2, code, random_state=0).fit(X)
    assert_allclose(fit.full_covariances_[:, 1, 1], 1 / 12, rtol=0.01)
