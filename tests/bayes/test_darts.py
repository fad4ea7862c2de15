"""Darts against the posterior that the jump step samples, and on counts that moves on the labels cannot reach."""

import numpy as np
import pytest
from arviz_stats.base import array_stats
from calibration import small_priors, unscaled

from bayesmix import BayesianGaussianMixture
from bayesmix.bayes.density.coordinates import layout_of, to_mixtures
from bayesmix.bayes.inference.darts import Darts, Normal
from bayesmix.bayes.inference.starts import draw_start, observed
from bayesmix.bayes.jump.modes import modes_of
from bayesmix.bayes.jump.step import NOT_HELD, jump


def statistics(prior, vector, sizes):
    log_weights, means, covariances, *_ = (part[0] for part in to_mixtures(prior, vector[None]))
    largest = sizes.argmax()
    return np.r_[
        (sizes > 0).sum() == [1, 2, 3],
        largest,
        sizes.max(),
        np.exp(log_weights[largest]),
        means[largest],
        np.linalg.slogdet(covariances[[largest, sizes.argmin()]])[1],
        np.tanh(vector[layout_of(prior).hyper :]),
    ]


@pytest.mark.parametrize("draws", [3000, pytest.param(40_000, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("code", "kind", "weights", "form"),
    [
        ("VVV", "fixed", "dirichlet_process", ""),
        ("VVV", "learnt", "sparse_dirichlet", ""),
        ("VEI", "learnt", "dirichlet_process", "tn"),
        ("EVE", "fixed", "sparse_dirichlet", "n"),
        ("EEE", "lkj", "dirichlet_process", "t"),
    ],
)
def test_a_dart_keeps_the_posterior(code, kind, weights, form, draws):
    """From the jump step's draws, as many darts lead to a count as from it, and nothing else moves on average."""
    rng, priors = np.random.default_rng(0), small_priors(code, kind, 2, 4, weights, 0.2, form=form)
    rows = rng.normal(size=(60, 2)) + 2.5 * np.outer(np.arange(60) % 2 - 0.5, [1, 0])
    ranks, rows[0, 1] = rows[:, 0].argsort().argsort(), np.nan
    prior, data = priors.record(), unscaled(rows, priors)
    modes = [Normal.near(prior, data, np.digitize(ranks, cuts), rng) for cuts in ([], [30], [15], [20, 40])]
    darts = Darts(prior, layout_of(prior), data.chunk, modes, np.array([0.0, 1.5, -1.0, -2.0]))
    sweeps, seen = np.ones(draws, np.int64), observed(prior, data.chunk)
    path = jump(prior, *draw_start(prior, data, ranks // 30, rng), seen, sweeps, modes_of([]), NOT_HELD, rng)
    changes = np.array(
        [statistics(prior, *darts.move(*draw, rng)) - statistics(prior, *draw) for draw in zip(*path[:2], strict=True)]
    ).T
    assert np.abs(changes[1]).mean() > 0.01
    changes = changes[np.count_nonzero(changes, axis=1) >= 20]
    assert np.abs(changes.mean(axis=1) / array_stats.mcse(changes[:, None])).max() < 4.5


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in (1, 2, 3))])
def test_two_groups_that_overlap_among_many_rows_are_told_apart(seed):
    """Moves on the labels hardly ever split them, and BIC, which does not pool their covariances, joins them."""
    groups = np.arange(6000) % 3
    rows = np.random.default_rng(seed).normal(size=(6000, 8)) + (np.eye(3, 8) * [[0], [2.1], [5]])[groups]
    fit = BayesianGaussianMixture(draws=400, max_extensions=0, random_state=0).fit(rows)
    assert fit.converged_ and fit.n_clusters_proba_[3] > 0.95
