"""Starts for EM, from partitions of a sample of the rows seen in several coordinate systems."""

from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

from bayesmix.data.chunk import Chunk
from bayesmix.data.coding import Coding
from bayesmix.em.backgrounds import LEAST_START, BackgroundModel, with_background
from bayesmix.em.model import Packing
from bayesmix.em.starts.moves import from_labels
from bayesmix.em.starts.partitions import agglomerate, cut, k_means

_MOST_AGGLOMERATED = 400  # Agglomeration is quadratic in rows and cubic in columns.
_MOST_AXES = 15
_PLAN = ("scaled", "hierarchy", "whitened", "raw", "random", "scaled", "whitened", "random")
METHODS = {
    "auto": "",
    "hierarchical": "hierarchy",
    "kmeans": "scaled",
    "k-means++": "random",
    "random": "random",
    "random_from_data": "random",
}


class Starts:
    """Packed starts from one sample.

    Parameters
    ----------
    part : Chunk
        The sample.
    typical : (d,) array
        Each column's typical deviation, in the sample's units.
    background : BackgroundModel or None
        It starts with some of the rows, and the clusters with the others.
    coding : Coding or None
    """

    def __init__(
        self, part: Chunk, typical: np.ndarray, background: BackgroundModel | None, coding: Coding | None
    ) -> None:
        self.weights, self.marks = part.arrays()[1], marks_of(part, coding)
        self.points = np.ascontiguousarray(
            filled(part.at_limits().T, self.weights) if part.missing else part.arrays()[0].T
        )
        # Drawing in the far tails keeps one outlier from setting a column's scale.
        tamed = np.arcsinh((self.points - np.median(self.points, axis=0)) / (10 * typical))
        self.scaled = _standardised(tamed, self.weights)
        learnt = coding.bounds[-1] if coding else 0
        self.background_weight = 0.0
        if background:
            is_labelled = self.marks[:, learnt:].any(axis=1)
            kept = is_labelled | ~background.starts_with(self.scaled)
            self.background_weight = max(1 - self.weights[kept].sum() / self.weights.sum(), LEAST_START)
            self.points, self.marks, self.weights = self.points[kept], self.marks[kept], self.weights[kept]
            self.scaled = _standardised(tamed[kept], self.weights)
        self.known, self.packing = self.marks[:, learnt:], Packing(len(typical), self.marks.shape[1])
        if coding and learnt:  # Each discrete variable has the spread of one column.
            shares = coding.shares[:learnt]
            spreads = np.add.reduceat(shares * (1 - shares), coding.bounds[:-1]).repeat(np.diff(coding.bounds))
            self.scaled = np.hstack([self.scaled, (self.marks[:, :learnt] - shares) / np.sqrt(spreads + 1e-12)])

    @cached_property
    def _principal(self) -> tuple[np.ndarray, np.ndarray]:
        """Principal component scores of unit variance, and the components' standard deviations."""
        shares = np.sqrt(self.weights / self.weights.sum())
        _, deviations, axes = np.linalg.svd(self.scaled * shares[:, None], full_matrices=False)
        kept = min((deviations >= 1e-5 * deviations[0]).sum(), max(len(self.points) // 4, 2))
        deviations = np.maximum(deviations[:kept], 1e-10)
        return self.scaled @ axes[:kept].T / deviations, deviations

    @cached_property
    def _hierarchy(self) -> tuple[np.ndarray, np.ndarray]:
        """Some of the rows, and their agglomeration in the scaled SVD coordinates of Scrucca and Raftery (2015)."""
        scores, deviations = self._principal
        rows = np.linspace(0, len(scores) - 1, min(len(scores), _MOST_AGGLOMERATED)).round().astype(int)
        points = np.ascontiguousarray((scores * np.sqrt(deviations))[rows, :_MOST_AXES]) / len(rows) ** 0.25
        # Rounded data have many equal distances. A fixed nudge settles them, so that rounding errors do not.
        points += 1e-7 * np.random.default_rng(0).random(points.shape)
        return rows, agglomerate(points, points.var(axis=0).mean())

    def make(self, k: int, count: int, diagonal: bool, rng: np.random.Generator, method: str = "auto") -> np.ndarray:
        """`count` starts with `k` components, as (count, components, length), by one of `METHODS`."""
        starts, given = np.zeros((count, k, self.packing.length(diagonal))), self._from_known(k)
        for number, start in enumerate(starts):
            way = METHODS[method] or _PLAN[number if number < 4 else 4 + number % 4]
            from_labels(
                self.points, self.marks, self.weights, given.pop() if given else self._labels(k, way, rng), start
            )
        return with_background(starts, self.background_weight)

    def around(self, means: np.ndarray, diagonal: bool) -> np.ndarray:
        """One start with the given means (K, d), and the weights and spreads of the rows nearest to each."""
        k, d = means.shape
        deviations = self.points.std(axis=0) + 1e-100
        labels = cdist(self.points / deviations, means / deviations).argmin(axis=1)
        starts = np.zeros((1, k, self.packing.length(diagonal)))
        from_labels(self.points, self.marks, self.weights, labels, starts[0])
        starts[0, :k, 0], starts[0, :k, 1 : 1 + d] = np.maximum(starts[0, :k, 0], 1 / len(labels)), means
        return with_background(starts, self.background_weight)

    def _from_known(self, k: int) -> list[np.ndarray]:
        """If `k` labels are known: the labelled rows alone, and with each other row at their nearest centre."""
        if self.known.shape[1] != k or not self.known.any(axis=0).all():
            return []
        is_known, centres = self.known.any(axis=1), self.known.T @ self.scaled / self.known.sum(axis=0)[:, None]
        return [
            np.where(is_known, self.known.argmax(axis=1), rest)
            for rest in (-1, cdist(self.scaled, centres).argmin(axis=1))
        ]

    def _labels(self, k: int, method: str, rng: np.random.Generator) -> np.ndarray:
        if k == 1:
            return np.zeros(len(self.points), dtype=np.int64)
        if method == "hierarchy" and k <= min(len(self.points), _MOST_AGGLOMERATED // 8):
            rows, merges = self._hierarchy
            labels = np.full(len(self.points), -1)
            labels[rows] = cut(merges, k)
            return labels
        view = (
            self._principal[0]
            if method == "whitened"
            else self.points
            if method == "raw" and self.packing.d
            else self.scaled
        )
        trials, rounds = (1, 0) if method == "random" else (2 + int(2 * np.log(k)), 8)
        return k_means(view.T.copy(), self.weights, rng.random((k, trials)), rounds)


def marks_of(part: Chunk, coding: Coding | None) -> np.ndarray:
    """The rows' indicators of all levels, (rows, levels)."""
    return coding.indicators(part.own_codes) if coding else np.zeros((part.stop - part.start, 0))


def _standardised(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    if not points.size:
        return points
    centred = points - np.average(points, axis=0, weights=weights)
    return centred / np.sqrt(np.average(centred**2, axis=0, weights=weights) + 1e-200)


def filled(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Missing cells by repeated ridge regression on the other columns. Column means would make false groups."""
    absent = np.isnan(points)
    means = weights @ np.where(absent, 0, points) / np.maximum(weights @ ~absent, 1e-300)
    centred = np.where(absent, 0, points - means)
    scales = np.sqrt(np.average(centred**2, axis=0, weights=weights) + 1e-200)
    scaled = centred / scales
    for _ in range(8):
        precision = np.linalg.inv(scaled.T * weights @ scaled / weights.sum() + 0.05 * np.eye(len(means)))
        # Damped, because all of a row's missing cells move at once.
        scaled -= absent * (scaled @ precision / np.diag(precision)) / np.maximum(absent.sum(axis=1), 1)[:, None]
    return means + scales * scaled
