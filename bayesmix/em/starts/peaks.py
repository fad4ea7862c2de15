"""Starts with a new component where the rows lie far denser than a fit allows.

Partitions and splits find groups that are large or apart. A narrow peak of a few rows inside a broad group is neither,
and EM does not move towards it unless a component already lies on it.
"""

import math

import numpy as np
from scipy.spatial import KDTree

from bayesmix.em.model import ROUNDING_VARIANCE, pack
from bayesmix.em.problem import Problem
from bayesmix.em.search.cells import Cell
from bayesmix.em.starts.sample import filled
from bayesmix.mixture.predictor import Predictor

_LEADS = {8: 24, 32: 8}  # For runs of so many rows, how many of the densest are looked at closely
_SIZES = (8, 16, 32, 64, 128)  # Of the neighbourhoods that are tried as peaks


def _evidence(problem: Problem) -> float:
    """The weight that is one row of evidence. A surveyed row may stand for several, but proves no more than one."""
    return problem.count / problem.survey.stop * problem.row


def clear_gain(problem: Problem) -> float:
    """A gain in log-likelihood that is no accident of a few rows: half of what BIC asks of a diagonal component."""
    return (problem.d + 0.5) * math.log(problem.n / problem.row) / 2 * problem.row


def peak_start(problem: Problem, cell: Cell) -> np.ndarray | None:
    """A cell's solution with one more component, packed, on the peak that gains most; None if none beats chance."""
    columns, weights = problem.survey.arrays()
    points, (d, n) = filled(columns.T, weights) if problem.survey.missing else columns.T, columns.shape
    if n < 4 * _SIZES[0] or not d:
        return None
    mixture = problem.mixture(cell.best.mixture, cell.k).continuous
    log_densities = Predictor(mixture).log_density(points)

    def as_components(groups: np.ndarray) -> tuple[np.ndarray, ...]:
        """For each group of rows (groups, size): its gain as a component, and its weight, mean and variances."""
        totals = weights[groups].sum(axis=1)
        shares, cells = weights[groups] / totals[:, None], points[groups]
        means = np.einsum("gr,grj->gj", shares, cells)
        variances = np.einsum("gr,grj->gj", shares, (cells - means[:, None]) ** 2)
        variances += ROUNDING_VARIANCE * problem.steps + 1e4 * problem.floors
        # The log of a group's own density over the fit's, and from it the log-likelihood ratio of a Poisson count.
        excess = np.log(totals / problem.n) - np.log(2 * math.pi * math.e * variances).sum(axis=1) / 2
        excess -= (shares * log_densities[groups]).sum(axis=1)
        return totals * np.where(excess > 0, excess + np.expm1(-np.abs(excess)), excess), totals, means, variances

    # In the order of a tree's leaves, the rows of a dense spot follow each other. Cuts at midpoints, unlike those at
    # medians, seldom pass through it.
    spreads = np.exp(mixture.weights[0] @ np.log(np.diagonal(mixture.covariances[0], axis1=1, axis2=2)) / 2)
    tree, leads = KDTree(points / spreads, _SIZES[0], balanced_tree=False), []
    for size, count in _LEADS.items():
        runs = tree.indices[: n - n % size].reshape(-1, size)
        leads.append(np.median(tree.data[runs[np.argsort(-as_components(runs)[0])[:count]]], axis=1))
    sizes = [size for size in _SIZES if 4 * size <= n]
    neighbours = tree.query(np.concatenate(leads), sizes[-1])[1]
    gains, totals, means, variances = map(
        np.concatenate, zip(*(as_components(neighbours[:, :k]) for k in sizes), strict=True)
    )
    best, row = gains.argmax(), _evidence(problem)
    if gains[best] < (math.log(problem.n / row) + 1.2 * d) * row:  # About the most that Gaussian rows gain
        return None
    peak = pack(totals[best, None] / problem.n, means[best, None], variances[best, None, :, None], problem.shares[None])
    return np.vstack([problem.packing.convert(peak, cell.structure.diagonal), cell.best.moments])
