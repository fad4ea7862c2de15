"""Darts and renaming against the posterior that the jump step samples."""

from dataclasses import replace

import numpy as np
import pytest
from arviz_stats.base import array_stats
from calibration import small_priors, unscaled

from bayesmix.bayes.density.coordinates import layout_of, to_mixtures
from bayesmix.bayes.inference.darts import Darts, Normal
from bayesmix.bayes.inference.renaming import Renaming
from bayesmix.bayes.inference.starts import draw_start, observed, walk

DRAWS = [3000, pytest.param(40_000, marks=pytest.mark.slow)]


def statistics(prior, vector, sizes):
    log_weights, means, covariances, *_ = (part[0] for part in to_mixtures(prior, vector[None]))
    largest = sizes.argmax()
    return np.r_[
        (sizes > 0).sum() == [1, 2, 3],
        largest,
        sizes.max(),
        np.exp(log_weights[largest]),
        means[largest],
        sizes[0],
        np.exp(log_weights[0]),
        np.tanh(means[0]),
        np.linalg.slogdet(covariances[[largest, sizes.argmin()]])[1],
        np.tanh(vector[layout_of(prior).hyper :]),
    ]


def overlapping(priors, rng):
    """Rows with a missing cell whose count is in doubt, and their ranks along the gaps.

    They are two groups. Two known labels force two clusters, so they come with three groups, and on rows that leave it
    open which cluster has which label.
    """
    groups = 3 if priors.named else 2
    rows = rng.normal(size=(60, 2)) + 2.5 * np.outer(np.arange(60) % groups - (groups - 1) / 2, [1, 0])
    ranks = rows[:, 0].argsort().argsort()
    rows[0, 1] = np.nan
    if priors.named:
        rows = np.c_[rows, np.select([ranks == 18, ranks == 42], [0, 1], np.nan)]
    return unscaled(rows, priors), ranks


def changes_by(move, data, ranks, draws, rng, times=1):
    """What so many moves do to the `statistics` of the jump step's draws, (statistics, draws)."""
    prior = move.prior
    vector, sizes = draw_start(prior, data, ranks // 30, rng)
    path = walk(prior, vector, sizes, observed(prior, data.chunk), [1] * draws, rng)
    changes = []
    for before in zip(path.vectors, path.sizes, strict=True):
        after = before
        for _ in range(times):
            after = move.move(*after, rng)
        changes.append(statistics(prior, *after) - statistics(prior, *before))
    return np.array(changes).T


def drift(changes):
    """The largest z-score of a mean change. It is standard normal for a move that keeps the posterior."""
    changes = changes[np.count_nonzero(changes, axis=1) >= 20]
    return np.abs(changes.mean(axis=1) / array_stats.mcse(changes[:, None])).max()


@pytest.mark.parametrize("draws", DRAWS)
@pytest.mark.parametrize(
    ("code", "kind", "weights", "form"),
    [
        ("VVV", "fixed", "dirichlet_process", ""),
        ("VVV", "learnt", "sparse_dirichlet", ""),
        ("VEI", "learnt", "dirichlet_process", "tn"),
        ("EVE", "fixed", "sparse_dirichlet", "n"),
        ("EEE", "lkj", "dirichlet_process", "t"),
        ("VVV", "fixed", "dirichlet_process", "l"),
        ("EEI", "learnt", "sparse_dirichlet", "ln"),
    ],
)
def test_a_dart_keeps_the_posterior(code, kind, weights, form, draws):
    """From the jump step's draws, as many darts lead to a count as from it, and nothing else moves on average."""
    rng, priors = np.random.default_rng(0), small_priors(code, kind, 2, 4, weights, 0.2, form=form)
    prior, (data, ranks) = priors.record(), overlapping(priors, rng)
    partitions = ([30], [20, 40], [40], [20, 45]) if priors.named else ([], [30], [15], [20, 40])
    modes = [Normal.near(prior, data, np.digitize(ranks, cuts), rng) for cuts in partitions]
    darts = Darts(prior, layout_of(prior), data.chunk, modes, np.array([0.0, 1.5, -1.0, -2.0]))
    changes = changes_by(darts, data, ranks, draws, rng, times=2)
    assert np.abs(changes[1]).mean() > 0.01
    assert drift(changes) < 4.5


@pytest.mark.parametrize("draws", DRAWS)
def test_a_dart_keeps_the_posterior_with_a_prior_for_each_cluster(draws):
    rng, priors = np.random.default_rng(0), small_priors("VVI", "learnt", 2, 2, "dirichlet_distribution", 3.0)
    priors = replace(priors, mean=np.array([[1.5, 0], [-1.5, 0]]))
    prior, (data, ranks) = priors.record(), overlapping(priors, rng)
    darts = Darts(prior, layout_of(prior), data.chunk, [Normal.near(prior, data, ranks // 30, rng)], np.zeros(1))
    changes = changes_by(darts, data, ranks, draws, rng, times=2)
    assert changes.any(axis=0).mean() > 0.05
    assert drift(changes) < 4.5


@pytest.mark.parametrize("draws", DRAWS)
@pytest.mark.parametrize(
    ("code", "weights", "form"), [("VVV", "dirichlet_process", "l"), ("VEI", "sparse_dirichlet", "ltn")]
)
def test_renaming_keeps_the_posterior(code, weights, form, draws):
    rng, priors = np.random.default_rng(0), small_priors(code, "learnt", 2, 4, weights, 0.3, form=form)
    data, ranks = overlapping(priors, rng)
    changes = changes_by(Renaming.of(priors.record(), data.chunk), data, ranks, draws, rng)
    assert np.abs(changes[3]).mean() > 0.05  # The largest cluster has changed its slot.
    assert drift(changes) < 4.5
