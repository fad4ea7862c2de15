"""NUTS, alone and with the jump step, against closed forms, calibration and published results."""

import calibration
import numpy as np
import pytest
from arviz_stats.base import array_stats
from bayes_support import conjugate_update, quick, two_groups

from bayesmix import BayesianGaussianMixture
from bayesmix.bayes.density.coordinates import to_mixtures
from bayesmix.bayes.density.log_density import log_likelihood
from bayesmix.bayes.inference.chain import JumpSteps, MixtureChain, Transition, posterior_of
from bayesmix.bayes.inference.starts import draw_start
from bayesmix.bayes.jump.modes import sweep_of
from bayesmix.datasets import load_galaxies
from bayesmix.mixture.noise import NO_OFFSETS
from bayesmix.mixture.structures import CODES
from bayesmix.sampling.driver import Runner
from bayesmix.sampling.moves import Phase


def chain_at(priors, rows, groups, rng):
    prior, data = priors.record(), calibration.unscaled(rows, priors)
    chain = MixtureChain(posterior_of(prior, data.chunk), prior, data.chunk, draw_start(prior, data, groups, rng), rng)
    chain.aim(0.8)
    return chain


def test_nuts_alone_reaches_the_conjugate_posterior():
    """Far-apart groups fix the labels, so weights, means and covariances have closed forms."""
    (rows, groups), rng = two_groups(gap=15), np.random.default_rng(0)
    priors = calibration.small_priors("VVV", d=2, slots=2, weights="dirichlet_distribution", concentration=2.0)
    prior, chain, vectors = priors.record(), chain_at(priors, rows, groups, rng), []
    chain.fit_metric(ridges=False)
    for step in range(6200):
        Transition(1, tuning=step < 200).step(chain, range(1))
        vectors.append(chain.vector)
    log_weights, means, covariances, *_ = to_mixtures(prior, np.array(vectors[200:]))
    found, expected = [np.exp(log_weights[:, :1])], [[62 / 104]]
    for k in range(2):
        mean, pull, degrees, scale = conjugate_update(priors, rows[groups == k])
        found += [means[:, k], (means[:, k] - mean) ** 2, covariances[:, k].reshape(-1, 4)]
        expected += [mean, np.diag(scale) / (degrees - 3) / pull, scale.ravel() / (degrees - 3)]
    found = np.hstack(found).T
    assert array_stats.ess(found[:, None]).min() > 900
    assert np.abs((found.mean(axis=1) - np.concatenate(expected)) / array_stats.mcse(found[:, None])).max() < 4


def test_each_draw_has_its_own_log_likelihood_and_is_counted_once():
    rows, groups = two_groups()
    chain, told = chain_at(calibration.small_priors("VVV", d=2), rows, groups, np.random.default_rng(0)), []
    record = Runner([chain], advance=told.append).run(Phase(10, [JumpSteps(4, 2, 3, sweep_of())]))
    assert sum(told) == 10 and record["sweeps"][0].tolist() == [2, 0, 0] * 3 + [2]
    expected = [log_likelihood(chain.prior, vector, chain.rows.chunk, NO_OFFSETS)[0] for vector in record["vector"][0]]
    np.testing.assert_allclose(record["total_log_likelihood"][0], expected, rtol=1e-10)


def test_a_wide_full_covariance_is_left_to_the_jump_step():
    rows, groups = two_groups(n=150, d=30, gap=3)
    fit = quick(2, weight_concentration_prior_type="dirichlet_distribution", nuts_every=10).fit(rows)
    assert fit.converged_ and fit.n_transitions_ > 0 and (fit.predict() == groups).all()


@pytest.mark.parametrize("d", [2, 25])
def test_nuts_runs_regularly_at_any_width(d):
    rows = np.random.default_rng(0).normal(size=(100, d))
    stats = quick(1, covariance_type="VVI", draws=305, nuts_every=10, max_extensions=0).fit(rows).idata_["sample_stats"]
    transitions = np.flatnonzero(stats["n_steps"].any("chain"))
    assert len(transitions) > 1 and len(set(np.diff(transitions))) == 1
    np.testing.assert_array_equal(stats["step_size"].isnull(), stats["n_steps"] == 0)
    assert stats["total_log_likelihood"].notnull().all()


def test_nuts_runs_only_where_gibbs_steps_are_slow():
    options = {"weight_concentration_prior_type": "dirichlet_distribution", "max_extensions": 0, "tune": 200}
    apart, overlapping = (quick(2, **options).fit(two_groups(n=1500, gap=gap)[0]) for gap in (15, 1.5))
    assert apart.n_transitions_ == 0 and apart.converged_ and overlapping.n_transitions_ > 0


def test_a_slice_of_simulation_based_calibration():
    table = [calibration.ranks(*model, replicate) for model in calibration.MODELS for replicate in range(3)]
    assert calibration.p_values(np.array(table)).min() > 0.001


@pytest.mark.parametrize("code", CODES)
def test_chains_from_one_cluster_and_from_many_agree(code):
    weights = ["dirichlet_process", "sparse_dirichlet"][CODES.index(code) % 2]
    groups = np.repeat(range(3), [50, 40, 30])
    rows = np.random.default_rng(0).normal(size=(120, 2)) + np.array([[0, 0], [9, 0], [3, 9]])[groups]
    fit = quick(6, covariance_type=code, weight_concentration_prior_type=weights, draws=100).fit(rows)
    assert fit.converged_
    assert (fit.idata_["posterior"]["n_clusters"].median("draw") == 3).all()
    np.testing.assert_array_equal(fit.predict(rows), groups)


def test_galaxies_as_published():
    """Wade and Ghahramani (2018), with the count's probabilities from their draws."""
    speeds = load_galaxies().data / 1000
    fit = BayesianGaussianMixture(
        30,
        weight_concentration_prior=(1, 1),
        mean_prior=speeds.mean(),
        mean_precision_prior=0.5,
        degrees_of_freedom_prior=4,
        covariance_prior=2 * speeds.var().item(),
        random_state=0,
    ).fit(speeds)
    assert fit.converged_
    counts, published = fit.idata_["posterior"]["n_clusters"].to_numpy(), [0.01, 0.13, 0.21, 0.20, 0.16, 0.11, 0.08]
    for count, probability in enumerate(published, start=2):
        # Their draws are taken to be no more precise than ours, and their figures are rounded.
        error = np.sqrt(2) * array_stats.mcse((counts == count).astype(float))
        assert abs(fit.n_clusters_proba_[count] - probability) < 0.005 + 3 * error
    best = fit.partition(draws=4000)
    assert list(best.sizes) == [72, 7, 3]
    assert best.radius == pytest.approx(1.83, abs=0.1)


def test_a_ridge_between_overlapping_clusters_is_stretched_and_the_momenta_match():
    rng, priors = np.random.default_rng(0), calibration.small_priors("VVV", d=2, slots=3)
    rows = rng.normal(size=(5000, 2)) + 1.3 * (groups := rng.integers(2, size=5000))[:, None]
    chain = chain_at(priors, rows, groups, rng)
    chain.fit_metric(ridges=True)
    assert chain.metric.follow(chain.vector) and len(chain.metric.across)
    momenta = np.array([chain.metric.random() for _ in range(4000)])
    free = np.flatnonzero(momenta[0])
    inverse = np.array([chain.metric.velocity(axis) for axis in np.eye(len(chain.vector))])[np.ix_(free, free)]
    whitened = momenta[:, free] @ np.linalg.cholesky(inverse)
    assert np.abs(whitened.T @ whitened / 4000 - np.eye(len(free))).max() < 4.5 * (2 / 4000) ** 0.5
    assert chain.metric.energy(momenta[0]) == pytest.approx(whitened[0] @ whitened[0] / 2)
    assert chain.metric.velocity_energy(momenta[0], 0 * momenta[0]) == pytest.approx(whitened[0] @ whitened[0] / 2)


def test_nuts_along_a_ridge_agrees_with_gibbs_steps():
    """Each chain has one kind of move only. The clusters overlap, but are too large to trade places or to empty."""
    rng = np.random.default_rng(0)
    priors = calibration.small_priors("E", d=1, slots=2, weights="dirichlet_distribution", concentration=4.0)
    groups = rng.integers(2, size=600)
    chain, vectors = chain_at(priors, (rng.normal(size=600) + 2.2 * groups)[:, None], groups, rng), []
    chain.fit_metric(ridges=True)
    for step in range(1700):
        Transition(1, tuning=step < 200).step(chain, range(1))
        vectors.append(chain.vector)
    assert len(chain.metric.across)
    by_nuts = np.array(vectors[200:])
    by_gibbs = JumpSteps(1, 0, 1, sweep_of()).step(chain, range(20_000))["vector"]
    first, second = (np.c_[own, (own - by_gibbs.mean(axis=0)) ** 2].T[:, None] for own in (by_nuts, by_gibbs))
    errors = np.hypot(array_stats.mcse(first), array_stats.mcse(second))
    assert array_stats.ess(first).min() > 200
    assert np.abs((first.mean(axis=(1, 2)) - second.mean(axis=(1, 2))) / errors).max() < 4


@pytest.mark.filterwarnings("ignore:The Bayesian fit did not")
def test_only_a_transition_has_an_energy(monkeypatch):
    reported, step = [], Transition.step

    def recording(move, chain, draws):
        report = step(move, chain, draws)
        if report and not move.tuning:
            reported.extend(report["energy"])
        return report

    monkeypatch.setattr(Transition, "step", recording)
    options = {"draws": 40, "tune": 20, "chains": 1, "nuts_every": 4, "random_state": 0}
    fit = BayesianGaussianMixture(3, **options).fit(np.random.default_rng(0).normal(size=(60, 2)))
    energy, steps = (fit.idata_["sample_stats"][name].to_numpy() for name in ("transition_energy", "n_steps"))
    assert energy[steps > 0].tolist() == reported and len(reported) == 10 and np.isnan(energy[steps == 0]).all()
    assert "energy" not in fit.idata_["sample_stats"]
    reported.clear()
    fit.set_params(nuts_every=1).fit(np.random.default_rng(0).normal(size=(60, 2)))
    assert fit.idata_["sample_stats"]["energy"].to_numpy().ravel().tolist() == reported
