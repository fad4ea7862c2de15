"""Starts with a new component where the rows lie far denser than a fit allows.

Partitions and splits find groups that are large or apart. A narrow peak of a few rows inside a broad group is neither,
and EM does not move towards it unless a component already lies on it (compare Verbeek, Vlassis and Kroese 2003).
"""

import math
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from bayesmix.core.parallel import Mapper
from bayesmix.core.predictor import Predictor
from bayesmix.em.cells import Cell, enter, hold
from bayesmix.em.model import ROUNDING_VARIANCE, convert, pack
from bayesmix.em.moves import merges
from bayesmix.em.problem import Problem
from bayesmix.em.starts import Starts

_SIZES = (8, 16, 32, 64, 128, 256)  # Of the runs of neighbouring rows that are tried as peaks
_MOST_AXES = 15  # A tree cuts across only a few columns in any case.


class Peaks:
    """The problem's surveyed rows, in an order in which those of any dense spot follow each other."""

    def __init__(self, problem: Problem) -> None:
        view = Starts(problem.survey, problem.typical, False)
        # Cuts at midpoints, unlike those at medians, pass by a narrow peak and leave it whole.
        order = KDTree(view.scaled[:, :_MOST_AXES], _SIZES[0], balanced_tree=False).indices
        self.problem, self.points, self.weights = problem, view.points[order], view.weights[order]
        # A row of a sample stands for several, but is no more evidence than one.
        self.row = problem.count / len(order) * min(problem.n / problem.count, 1)
        # What BIC charges for a component with its own variances, in log-likelihood.
        self.chance = (problem.d + 0.5) * math.log(problem.n / self.row)

    def start(self, cell: Cell) -> np.ndarray | None:
        """A cell's solution with one more component, packed, on the peak that gains most; None if none beats chance."""
        problem, (n, d) = self.problem, self.points.shape
        log_densities = Predictor(problem.mixture(cell.best.mixture, cell.k)).log_density(self.points)
        least, bar, peak = ROUNDING_VARIANCE * problem.steps + 1e4 * problem.floors, self.chance * self.row, None
        for size in (size for size in _SIZES if 4 * size <= n):
            runs, weights, fitted = (
                array[: n - n % size].reshape(-1, size, *array.shape[1:])
                for array in (self.points, self.weights, log_densities)
            )
            totals = weights.sum(axis=1)
            shares = (weights / totals[:, None])[:, None]
            means = shares @ runs
            variances = (shares @ (runs - means) ** 2)[:, 0] + least
            # The log of a run's own density over the fit's, and from it the log-likelihood ratio of a Poisson count.
            excess = np.log(totals / problem.n) - np.log(2 * math.pi * math.e * variances).sum(axis=1) / 2
            excess = np.maximum(excess - (shares[:, 0] * fitted).sum(axis=1), 0)
            gains = totals * (excess + np.expm1(-excess))
            if gains[run := gains.argmax()] > bar:
                bar, peak = gains[run], pack(totals[run, None] / problem.n, means[run], variances[run, None, :, None])
        return None if peak is None else np.vstack([convert(peak, d, cell.structure.diagonal), cell.best.moments])

    def improve(self, source: Cell, cells: list[Cell], mapper: Mapper, n_jobs: int | None) -> list[Cell]:
        """Those of the cells that gain clearly from a peak that `source` misses. They have its count, or one more."""
        problem = self.problem
        if not source.sound or (start := self.start(source)) is None:
            return []
        races = []
        for cell in cells:
            starts = start[None] if cell.k > source.k else merges(start, source.k + 1, problem.d, 2)
            races.append(race := enter(problem, cell, starts, problem.rows))
            race.heats, race.bar = [(6, 1)], cell.best.objective + self.chance / 2 if cell.sound else -np.inf
        return [
            replace(cell, solutions=found[:1], n_starts=cell.n_starts + 1, n_best_starts=1)
            for cell, race in zip(cells, hold(problem, races, mapper, n_jobs), strict=True)
            if (found := race.solutions()) and found[0].sound and found[0].objective > race.bar
        ]
