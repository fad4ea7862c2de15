"""The prior and likelihood against SciPy, finite differences and the prior's own draws."""

import numpy as np
import pytest
from bayes_support import MODELS
from calibration import small_priors
from scipy import stats
from scipy.special import logsumexp

from bayesmix.bayes.components import offsets_of
from bayesmix.bayes.density.coordinates import to_mixtures, to_state, to_vector
from bayesmix.bayes.density.log_density import log_likelihood, log_prior
from bayesmix.bayes.density.prior_draws import draw_from_prior
from bayesmix.data.chunk import Chunk
from bayesmix.mixture.noise import NO_OFFSETS


def model(code, kind, **options):
    number = MODELS.index((code, kind))
    weights = ["dirichlet_process", "sparse_dirichlet"][number % 2]
    return small_priors(code, kind, weights=weights, **options).record(), np.random.default_rng(number)


def draw(prior, rng):
    return to_vector(prior, draw_from_prior(prior, rng))


def differences(function, vector):
    return np.array([(function(vector + step) - function(vector - step)) / 2e-6 for step in 1e-6 * np.eye(len(vector))])


@pytest.mark.parametrize(("code", "kind"), MODELS)
def test_gradients_match_finite_differences(code, kind):
    prior, rng = model(code, kind, resolution=0.3)
    vector, columns = draw(prior, rng), rng.normal(size=(3, 20))
    columns[0, 3] = columns[1:, 4] = np.nan
    rows = Chunk.of(columns), rng.normal(size=(prior.slots, 20))
    for density in (lambda point: log_prior(prior, point), lambda point: log_likelihood(prior, point, *rows)):
        expected = differences(lambda point, density=density: density(point)[0], vector)
        np.testing.assert_allclose(density(vector)[1], expected, rtol=1e-5, atol=1e-5)
    np.testing.assert_allclose(to_vector(prior, to_state(prior, vector)), vector, atol=1e-7)


@pytest.mark.parametrize(("code", "kind"), MODELS)
def test_prior_density_is_that_of_the_prior_draws(code, kind):
    """Stein's identity: E[g'(u) + g(u) dlogp/du] = 0 in every coordinate, here for g = sin and g = cos."""
    prior, rng = model(code, kind, slots=2)
    vectors = np.array([draw(prior, rng) for _ in range(3000)])
    slopes = np.array([log_prior(prior, vector)[1] for vector in vectors])
    terms = np.c_[np.cos(vectors) + np.sin(vectors) * slopes, np.cos(vectors) * slopes - np.sin(vectors)]
    assert np.abs(terms.mean(axis=0) / stats.sem(terms)).max() < 4.8  # Some 1,300 z-scores in all.


def test_likelihood_matches_scipy_marginals():
    prior, rng = model("VEV", "fixed")
    vector, rows = draw(prior, rng), rng.normal(size=(30, 3))
    rows[rng.random(rows.shape) < 0.25] = np.nan
    log_weights, means, covariances, *_ = (part[0] for part in to_mixtures(prior, vector[None]))
    expected = 0.0
    for row, seen in zip(rows, ~np.isnan(rows), strict=True):
        if seen.any():
            parts = [
                stats.multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)]).logpdf(row[seen])
                for mean, covariance in zip(means, covariances, strict=True)
            ]
            expected += logsumexp(log_weights + parts)
    assert log_likelihood(prior, vector, Chunk.of(rows.T.copy()), NO_OFFSETS)[0] == pytest.approx(expected)


@pytest.mark.parametrize("kind", ["fixed", "lkj"])
def test_full_prior_is_the_stated_one(kind):
    """Dirichlet, normal, and inverse Wishart or LKJ with log-normal scales, with a numerical Jacobian."""
    priors, rng = small_priors("VVV", kind, d=2, slots=3, weights="sparse_dirichlet"), np.random.default_rng(0)
    prior = priors.record()

    def natural(vector):
        log_weights, means, covariances, *_ = (part[0] for part in to_mixtures(prior, vector[None]))
        if kind == "lkj":
            deviations = np.sqrt(covariances[:, [0, 1], [0, 1]])
            entries = np.c_[deviations, covariances[:, 0, 1] / deviations.prod(axis=1)]
        else:
            entries = covariances[:, [0, 1, 0], [0, 1, 1]]
        return np.r_[np.exp(log_weights[:2]), means.ravel(), entries.ravel()]

    vector = draw(prior, rng)
    log_weights, means, covariances, *_ = (part[0] for part in to_mixtures(prior, vector[None]))
    expected = np.linalg.slogdet(differences(natural, vector))[1] + stats.dirichlet([0.7] * 3).logpdf(
        np.exp(log_weights)
    )
    for mean, covariance, entries in zip(means, covariances, natural(vector)[-9:].reshape(3, 3), strict=True):
        expected += stats.multivariate_normal(priors.mean, covariance / 0.3).logpdf(mean)
        if kind == "lkj":
            expected += stats.lognorm(1, scale=np.diag(priors.typical_covariance) ** 0.5).logpdf(entries[:2]).sum()
            expected += stats.beta(2, 2, loc=-1, scale=2).logpdf(entries[2])
        else:
            expected += stats.invwishart(4.5, 4.5 * priors.typical_covariance).logpdf(covariance)
    assert log_prior(prior, vector)[0] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("code", "kind"), MODELS)
def test_any_vector_keeps_the_structure(code, kind):
    prior, rng = model(code, kind)
    covariances = to_mixtures(prior, rng.normal(size=(1, len(draw(prior, rng)))))[2][0]
    values = np.linalg.eigvalsh(covariances)
    volumes = values.prod(axis=1) ** (1 / 3)
    shapes, units = values / volumes[:, None], covariances / volumes[:, None, None]
    assert np.allclose(volumes, volumes[0]) == (code[0] == "E")
    assert np.allclose(shapes, 1) == (code[1] == "I")
    assert np.allclose(shapes, shapes[0]) == (code[1] != "V")
    assert np.allclose(units, units * np.eye(3)) == (code[2] == "I")
    assert np.allclose(units @ units[0], units[0] @ units) == (code[2] != "V")


@pytest.mark.parametrize("form", ["t", "n", "tn"])
@pytest.mark.parametrize("code", ["VVV", "EVI", "VEV"])
def test_gradients_with_tails_and_noise(code, form):
    prior, rng = small_priors(code, "learnt", resolution=0.3, form=form).record(), np.random.default_rng(0)
    vector, columns = draw(prior, rng), 2 * rng.standard_t(3, (3, 20))
    columns[0, 3] = columns[1:, 4] = np.nan
    rows = Chunk.of(columns), offsets_of(prior, Chunk.of(columns))
    for density in (lambda point: log_prior(prior, point), lambda point: log_likelihood(prior, point, *rows)):
        expected = differences(lambda point, density=density: density(point)[0], vector)
        np.testing.assert_allclose(density(vector)[1], expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("code", "form"), [("VVV", "cl"), ("VVI", "cfn"), ("EEV", "ctn")])
def test_gradients_with_levels_limits_and_labels(code, form):
    priors, rng = small_priors(code, "learnt", form=form), np.random.default_rng(0)
    prior, values = priors.record(), np.c_[rng.normal(size=(20, 3)).clip(-1, 1), rng.integers(0, 2, (20, 3))]
    values[:5, 0], values[rng.random(values.shape) < 0.2] = 0, np.nan
    vector, rows = draw(prior, rng), (chunk := priors.chunk(values), offsets_of(prior, chunk))
    for density in (lambda point: log_prior(prior, point), lambda point: log_likelihood(prior, point, *rows)):
        expected = differences(lambda point, density=density: density(point)[0], vector)
        np.testing.assert_allclose(density(vector)[1], expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("weights", ["dirichlet_process", "sparse_dirichlet"])
def test_the_prior_density_of_levels_and_labelled_weights_is_that_of_their_draws(weights):
    prior, rng = small_priors("VVI", slots=3, weights=weights, form="cl").record(), np.random.default_rng(0)
    vectors = np.array([draw(prior, rng) for _ in range(3000)])
    slopes = np.array([log_prior(prior, vector)[1] for vector in vectors])
    terms = np.c_[np.cos(vectors) + np.sin(vectors) * slopes, np.cos(vectors) * slopes - np.sin(vectors)]
    assert np.abs(terms.mean(axis=0) / stats.sem(terms)).max() < 4.5
