"""Rows and labels drawn from a mixture."""

from itertools import pairwise

import numpy as np

from bayesmix.mixture.components import NO_CLUSTER
from bayesmix.mixture.linalg import cholesky
from bayesmix.mixture.means import ConstantMeans
from bayesmix.mixture.records import Mixture


def draw_components(shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each row's component (..., rows), drawn in proportion to `shares` (..., components, rows)."""
    levels = shares.cumsum(axis=-2)
    totals = levels[..., -1:, :]
    return (levels < totals * rng.random(totals.shape)).sum(axis=-2)


def draw_levels(chances: np.ndarray, bounds: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each variable's level (rows, variables), from all levels' `chances` (rows, levels), which `bounds` divide."""
    drawn = [draw_components(chances[:, first:last].T, rng) for first, last in pairwise(bounds)]
    return np.array(drawn, int).reshape(len(drawn), len(chances)).T


def simulate(
    mixture: Mixture, draw: int, n: int, rng: np.random.Generator, labels: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """`n` rows from one draw of a mixture, and their components, which are drawn unless given."""
    mixture = mixture.take([draw])
    if labels is None:
        weights = mixture.all_weights[0]
        labels = mixture.labels[rng.choice(len(weights), n, p=weights / weights.sum())]
    rows = rng.standard_normal((n, mixture.means.shape[-1]))
    rows /= np.sqrt(mixture.family.draw_precisions(0, n, rng))[:, None]
    means = ConstantMeans(mixture.means[0])
    for k in np.unique(labels[labels != NO_CLUSTER]):
        members = np.flatnonzero(labels == k)
        rows[members] = means.expected(members)[k] + rows[members] @ cholesky(mixture.covariances[0, k].copy()).T
    if mixture.background:
        members = np.flatnonzero(labels == NO_CLUSTER)
        rows[members] = mixture.background.draw(len(members), rng)
    rows = mixture.powers.inverse(rows) if mixture.powers else rows
    if coding := mixture.coding:
        rows = coding.join(rows, draw_levels(mixture.all_levels[0, labels], coding.bounds, rng))
    return rows, labels


def predictive_rows(mixture: Mixture, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """`n` independent rows, each from a draw chosen at random, and their components."""
    rows, labels = np.empty((n, mixture.width)), np.empty(n, np.int64)
    chosen = rng.integers(mixture.n_draws, size=n)
    order, (used, starts) = np.argsort(chosen, kind="stable"), np.unique(np.sort(chosen), return_index=True)
    for draw, members in zip(used, np.split(order, starts[1:]), strict=True):
        rows[members], labels[members] = simulate(mixture, draw, len(members), rng)
    return rows, labels
