"""The whole schedule: exact on every path that it can take, and finding counts that moves on the labels miss."""

import itertools

import calibration
import numpy as np
import pytest
from arviz_stats.base import array_stats
from bayes_support import log_evidence
from calibration import EVERY_PATH, FORCED, small_priors, unscaled
from scipy.special import betaln, expit, gammaln, softmax
from scipy.stats import norm

from bayesmix import BayesianGaussianMixture
from bayesmix.bayes.density.coordinates import to_mixtures
from bayesmix.bayes.inference.schedule import MixtureSchedule, Overrides, sample_nuts


def enumerated_sizes(priors, values, known):
    """The slot sizes of every labelling of a few rows among three slots, and their posterior probabilities."""
    n = len(values)
    every = np.array(list(itertools.product(range(3), repeat=n)))
    every = every[((every == known) | np.isnan(known)).all(axis=1)]
    subsets = np.array([log_evidence(priors, values[(code >> np.arange(n)) & 1 == 1]) for code in range(2**n)])
    members = every[:, None, :] == np.arange(3)[:, None]
    sizes = members.sum(axis=2)
    if priors.partition.is_ordered:
        later_labels = np.array([max(priors.named - 1, 0), 0, 0])
        log_prior = betaln(1 + sizes, priors.concentration + later_labels + n - sizes.cumsum(axis=1))[:, :2]
    else:
        log_prior = gammaln(priors.concentration + sizes)
    return sizes, softmax(log_prior.sum(axis=1) + subsets[members @ 2 ** np.arange(n)].sum(axis=1))


def features(sizes):
    """Indicators of the count, each slot's size, and the largest size."""
    counts = (sizes > 0).sum(axis=-1, keepdims=True)
    return np.concatenate([counts == [2, 3], sizes, sizes.max(axis=-1, keepdims=True)], axis=-1).astype(float)


@pytest.mark.parametrize(
    ("weights", "form"), [("dirichlet_process", ""), ("dirichlet_process", "l"), ("sparse_dirichlet", "l")]
)
def test_every_path_together_gives_the_enumerated_posterior(weights, form):
    """Sweeps are so far apart that the other moves have much of the say."""
    values = np.array([-1.9, -1.5, -1.2, -0.8, -0.5, 0.7, 1.1, 1.4, 1.8, 2.3])[:, None]
    known = np.full(10, np.nan)
    if form:
        known[[4, 5]] = 0, 1
    priors = small_priors("V", d=1, slots=3, weights=weights, concentration=0.5, form=form)
    data = unscaled(np.c_[values, known] if form else values, priors)
    options = {"chains": 2, "tune": 200, "draws": 2500, "workers": 1, "rng": np.random.default_rng(0)}
    schedule = MixtureSchedule(priors, data, overrides=EVERY_PATH._replace(sweep_every=10), **options)
    run = next(sample_nuts(schedule, target_accept=0.8, workers=1, progress=False))
    assert schedule.catalogue.suggestions and schedule.darts and run.stats["n_steps"].any()
    assert (run.stats["sweeps"] > 0).mean() == 0.1
    sizes, probabilities = enumerated_sizes(priors, values, known)
    found = np.moveaxis(features(run.sizes), -1, 0)
    errors = array_stats.mcse(found)
    assert errors[:2].max() < 0.02
    assert np.abs((found.mean(axis=(1, 2)) - probabilities @ features(sizes)) / errors).max() < 4


@pytest.mark.slow
def test_calibration_on_every_path():
    results = [calibration.replicate_of(*model, number, True) for model in FORCED for number in range(30)]
    schedules = [schedule for _, schedule in results]
    assert any(schedule.darts and schedule.renaming for schedule in schedules)
    assert any(len(schedule.chains[0].metric.ridges) for schedule in schedules)
    assert calibration.p_values(np.array([ranks for ranks, _ in results])).min() > 0.001


def two_near_and_one_far(n, d, gap, seed):
    groups = np.arange(n) % 3
    return np.random.default_rng(seed).normal(size=(n, d)) + (np.eye(3, d) * [[0], [gap], [5]])[groups], groups


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3))])
def test_two_groups_that_overlap_among_many_rows_are_told_apart(seed):
    """Moves on the labels hardly ever split them, and BIC, which does not pool their covariances, joins them."""
    rows, _ = two_near_and_one_far(6000, 8, 2.1, seed)
    fit = BayesianGaussianMixture(draws=400, max_extensions=0, random_state=0).fit(rows)
    assert fit.converged_ and fit.n_clusters_proba_[3] > 0.95


@pytest.mark.parametrize("n", [900, 1100])
def test_the_same_groups_are_found_among_fewer_rows(n):
    """BIC joins two of them, and EM's third component fits a few stray rows unless all share a covariance."""
    rows, _ = two_near_and_one_far(n, 8, 2.9, 0)
    fit = BayesianGaussianMixture(draws=300, tune=300, max_extensions=1, random_state=0).fit(rows)
    assert fit.converged_ and fit.n_clusters_proba_[3] > 0.95


def test_a_few_right_labels_do_not_hide_a_group():
    rows, groups = two_near_and_one_far(4000, 8, 2.2, 0)
    labels, shown = np.full(4000, np.nan), np.flatnonzero(groups != 1)[:5]
    labels[shown] = groups[shown]
    fit = BayesianGaussianMixture(draws=400, max_extensions=0, random_state=0).fit(rows, labels=labels)
    assert fit.converged_ and fit.n_clusters_proba_[3] > 0.95


def test_it_stays_open_which_cluster_a_label_names():
    """With one labelled row between two large clusters, the odds are those of that row's own membership."""
    group = norm.ppf((np.arange(500) + 0.5) / 500)
    values = np.c_[np.r_[group - 3, group + 3, 0.1, 12], np.r_[np.full(1000, np.nan), 0, 1]]
    priors = small_priors("E", d=1, slots=3, weights="dirichlet_distribution", concentration=1.0, form="l")
    options = {"chains": 2, "tune": 100, "draws": 1000, "workers": 1, "rng": np.random.default_rng(0)}
    schedule = MixtureSchedule(priors, unscaled(values, priors), overrides=Overrides(nuts_every=5), **options)
    run = next(sample_nuts(schedule, target_accept=0.8, workers=1, progress=False))
    means = to_mixtures(priors.record(), np.concatenate(run.vectors))[1]
    is_right = (means[:, 0, 0] > 0).reshape(2, -1).astype(float)
    error = array_stats.mcse(is_right)
    assert error < 0.04 and abs(is_right.mean() - expit(6 * 0.1)) < 4 * error
