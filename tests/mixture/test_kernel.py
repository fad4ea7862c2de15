"""The kernel and the small linear algebra, against SciPy and NumPy."""

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

from bayesmix.data.chunk import Chunk
from bayesmix.jit.simd import exp
from bayesmix.mixture import linalg
from bayesmix.mixture.kernel import accumulate, kernel_pass
from bayesmix.mixture.noise import NO_OFFSETS, noise_offsets
from bayesmix.mixture.records import Factored, RowTerms

NONE = np.zeros(0)


def problem(n, d, k, diagonal=False, missing=False):
    rng = np.random.default_rng([n, d, k])
    X, means, roots = 2 * rng.normal(size=(n, d)), rng.normal(size=(k, d)), rng.normal(size=(k, d, d))
    covariances = (roots @ roots.mT / d + np.eye(d)) * (np.eye(d) if diagonal else 1)
    if missing:
        X[rng.random(X.shape) < 0.2] = np.nan
        X[0] = np.nan
    factors = np.tril(np.linalg.inv(np.linalg.cholesky(covariances)))
    return X, rng.normal(size=k), means, covariances, factors


def by_blocks(x, mean, covariance, rounding):
    """Marginal log density, filled row and conditional covariance, from the partitioned covariance.

    All three are averaged over errors of the given variances in the observed cells.
    """
    seen = ~np.isnan(x)
    if not seen.any():
        return 0.0, mean, covariance
    part = covariance[np.ix_(seen, seen)]
    gain = covariance[:, seen] @ np.linalg.inv(part)
    density = multivariate_normal.logpdf(x[seen], mean[seen], part) - np.diag(np.linalg.inv(part)) @ rounding[seen] / 2
    spread = covariance - gain @ covariance[seen] + gain * rounding[seen] @ gain.T
    return density, mean + gain @ (x - mean)[seen], spread


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("missing", [False, True])
@pytest.mark.parametrize("diagonal", [False, True])
@pytest.mark.parametrize(
    ("n", "d", "k"), [(1, 1, 1), (33, 2, 3), (256, 3, 2), (300, 4, 2), (70, 9, 3), (9, 70, 2), (40, 5, 11)]
)
def test_statistics_match_scipy(n, d, k, diagonal, missing, plain):
    X, log_weights, means, covariances, factors = problem(n, d, k, diagonal, missing)
    rounding, offsets = (not plain) * (np.arange(d) % 3 != 1) / 5, np.sin(np.arange(k * n)).reshape(k, n)
    parts = [[by_blocks(x, m, c, rounding) for x in X] for m, c in zip(means, covariances, strict=True)]
    densities, filled, spread = (np.array([[row[i] for row in part] for part in parts]) for i in range(3))
    densities += log_weights[:, None] + (not plain) * offsets
    weights = np.arange(n) % 3 + 0.5
    shares = weights * np.exp(densities - logsumexp(densities, axis=0))
    deviations = filled - means[:, None]
    scatters = np.einsum("kn,knij->kij", shares, deviations[..., None] * deviations[..., None, :] + spread)

    rows, terms = Chunk(X.T.copy(), weights, missing, 0, n), RowTerms(np.zeros(n), np.zeros((k, n)))
    mixture = Factored(log_weights, means, factors, diagonal, NONE if plain else rounding)
    found = kernel_pass(rows, mixture, offsets := NO_OFFSETS if plain else offsets, terms, True)
    assert_allclose(terms.log_densities, logsumexp(densities, axis=0), atol=1e-10)
    assert_allclose(terms.responsibilities, shares, atol=1e-10)
    assert_allclose(found.log_likelihood, weights @ logsumexp(densities, axis=0), atol=1e-9)
    assert_allclose(found.counts, shares.sum(axis=1), atol=1e-10)
    assert_allclose(found.sums, np.einsum("kn,kni->ki", shares, deviations), atol=1e-9)
    assert_allclose(found.scatters, scatters * (np.eye(d) if diagonal else 1), atol=1e-9)
    if diagonal:
        narrow = mixture._replace(factors=np.diagonal(factors, axis1=1, axis2=2)[..., None].copy())
        assert_allclose(accumulate(rows, narrow, offsets).scatters * np.eye(d), found.scatters)


def statistics(X, log_weights, means, factors):
    return accumulate(Chunk.of(X.T.copy()), Factored(log_weights, means, factors, False, NONE), NO_OFFSETS)


@pytest.mark.parametrize("log_weight", [-np.inf, -1e300, -2000.0])
def test_a_component_without_weight_changes_nothing(log_weight):
    X, log_weights, means, _, factors = problem(50, 3, 3)
    log_weights[0] = log_weight
    found = statistics(X, log_weights, means, factors)
    expected = statistics(X, log_weights[1:], means[1:], factors[1:])
    assert_allclose(found[0], expected[0])
    assert not any(part[0].any() for part in found[2:6])


@pytest.mark.parametrize("tail", [np.inf, 4.0])
def test_a_faint_component_counts_wherever_it_could_be_seen(tail):
    """One row lies on the faint component and far from the others, in the second of two blocks."""
    X, _, means, _, factors = problem(400, 3, 3)
    X[300] = means[1] = 1e7
    rows, log_weights, offsets = Chunk.of(X.T.copy()), np.array([-1.0, -90, -2]), np.zeros((3, 400))
    offsets[1, 5] = 1e15
    for given in (NO_OFFSETS, offsets):
        # The same mixture, with the small weight in the offsets, where nothing is left out.
        whole = (
            Factored(np.zeros(3), means, factors, False, NONE, tail),
            log_weights[:, None] + (given if given.size else 0),
        )
        found, expected = accumulate(rows, whole[0]._replace(log_weights=log_weights), given), accumulate(rows, *whole)
        assert_allclose(found.counts, expected.counts, atol=1e-12)
        assert found.counts[1] >= 1 - 1e-3 and found.log_likelihood == pytest.approx(expected.log_likelihood, rel=1e-13)


def test_labels_are_picked_by_the_responsibilities():
    X, log_weights, means, _, factors = problem(700, 2, 4)
    uniforms, log_weights[1] = np.random.default_rng(0).random(700), -np.inf
    terms = RowTerms(NONE, np.zeros((4, 700)), uniforms.copy())
    kernel_pass(Chunk.of(X.T.copy()), Factored(log_weights, means, factors, False, NONE), NO_OFFSETS, terms, False)
    assert (terms.picks == (terms.responsibilities.cumsum(axis=0) < uniforms).sum(axis=0)).all()


@pytest.mark.parametrize("k", [0, 1])
def test_a_broken_factor_gives_nan(k):
    X, log_weights, means, _, factors = problem(50, 3, 2)
    factors[k] = np.nan
    assert np.isnan(statistics(X, log_weights, means, factors)[0])


@pytest.mark.parametrize("missing", [False, True])
def test_the_uniform_component_is_marginalised_over_missing_cells(missing):
    X, log_weights, means, covariances, factors = problem(40, 3, 2, missing=missing)
    widths, rows = np.array([3.0, 5.0, 7.0]), Chunk(X.T.copy(), NONE, missing, 5, 40)
    gaussians = [[by_blocks(x, m, c, np.zeros(3))[0] for x in X] for m, c in zip(means, covariances, strict=True)]
    expected = np.vstack([gaussians + log_weights[:, None], -1 - ~np.isnan(X) @ np.log(widths)])[:, 5:]
    mixture = Factored(np.append(log_weights, -1), means, factors, False, NONE)
    log_likelihood, classification, *_ = accumulate(rows, mixture, noise_offsets(widths, np.zeros(1), 2, rows))
    assert_allclose([log_likelihood, classification], [logsumexp(expected, axis=0).sum(), expected.max(axis=0).sum()])


def test_the_polynomial_exponential():
    function = numba.njit(lambda x: exp(x))
    points = np.linspace(-499, 700, 5001)
    assert_allclose([function(x) for x in points], np.exp(points), rtol=1e-15)
    assert function(-np.inf) == 0
    assert np.isnan(function(np.nan))


@pytest.mark.parametrize("d", [1, 2, 5, 8, 20, 33])
def test_linear_algebra(d):
    a = problem(1, d, 1)[3][0]
    lower = linalg.cholesky(a)
    assert_allclose(lower, np.linalg.cholesky(a), atol=1e-12)
    assert_allclose(linalg.matmul(linalg.invert_lower(lower), lower), np.eye(d), atol=1e-12)
    factor, singular = linalg.precision_factors(np.array([a, -a]))
    assert_allclose(factor.T @ factor, np.linalg.inv(a), atol=1e-12)
    assert np.isnan(singular[0, 0])
    values, vectors = linalg.eigh(a)
    assert_allclose(values, np.linalg.eigvalsh(a)[::-1])
    assert_allclose(vectors * values @ vectors.T, a, atol=1e-12)
    assert np.isnan(linalg.cholesky(-a)).all()


def test_small_eigenvalues_stay_accurate_beside_huge_ones_and_beside_none():
    a, units = problem(1, 6, 1)[3][0], 10.0 ** np.array([0, 6, -6, 3, -3, 1])
    values = linalg.eigh(a * np.outer(units, units))[0]
    assert np.log(values).sum() == pytest.approx(np.linalg.slogdet(a)[1] + 2 * np.log(units).sum(), abs=1e-9)
    values, vectors = linalg.eigh(singular := a[:, :2] @ a[:, :2].T)
    assert_allclose(vectors * values @ vectors.T, singular, atol=1e-12)
