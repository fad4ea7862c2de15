"""How EM fits a noise component: its box, the rows that it starts with, and the lead that a search asks of it."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.spatial import KDTree

from bayesmix.data.chunk import Chunk
from bayesmix.data.prepare import Data
from bayesmix.em.rows import Rows
from bayesmix.mixture.noise import Noise
from bayesmix.mixture.records import Mixture


@dataclass(frozen=True)
class NoiseModel:
    """A noise `component` in the scaled units, whose box `follows_rows` unless the user has stated its volume."""

    component: Noise
    follows_rows: bool
    n_parameters: ClassVar[int] = 2  # Its weight and its volume

    @classmethod
    def of(cls, rows: Rows, data: Data, noise: bool | float) -> Self:
        """The component that the user's argument asks for on these rows."""
        center, widths = noise_box(rows, data, noise)
        return cls(Noise(np.zeros(0), center, widths), noise is True)

    def stretched(self, columns: np.ndarray, factors: np.ndarray) -> Self:
        """The component once new powers have stretched the range of some columns by these factors."""
        if not self.follows_rows:
            return self
        widths = self.component.widths.copy()
        widths[columns] *= factors
        return replace(self, component=self.component._replace(widths=widths))

    def starts_with(self, points: np.ndarray) -> np.ndarray:
        """Which points (n, d) are clutter, by the distance to their fifth neighbour (after Byers and Raftery 1998)."""
        if len(points) < 20:
            return np.zeros(len(points), dtype=bool)
        distances = np.log(KDTree(points).query(points, [6])[0][:, 0] + 1e-12)
        limit = distances.mean()
        for _ in range(10):
            if (distances > limit).any():
                limit = (distances[distances <= limit].mean() + distances[distances > limit].mean()) / 2
        return distances > np.clip(limit, *np.quantile(distances, [0.3, 0.95]))

    @staticmethod
    def lead(best: Mixture, n: float, resolution: np.ndarray, stray_clusters: int) -> float:
        """What the criterion fails to charge the `best` mixture with noise, beside one without.

        No criterion charges for fitting the box's two ends in each column to the `n` rows, nor for ending it at the
        centres of the outermost rounding steps, whose widths are the `resolution`. Both gain as far as the box holds
        rows. On the other side, none charges the rival's `stray_clusters`, of a row or two each, for where in the box
        they lie, as noise is charged.
        """
        box, own_box = best.noise, best.local().noise
        assert box is not None and own_box is not None
        share, d = best.background_weight, len(box.widths)
        for_ends = share * 2 * d * math.log(n)
        for_steps = 2 * share * n * np.log1p(resolution / own_box.widths).sum()
        log_spread = np.linalg.slogdet(2 * math.pi * best.covariances[0, best.weights[0].argmax()])[1]
        for_strays = stray_clusters * max(2 * np.log(box.widths).sum() - log_spread, 0)
        return float(for_ends + for_steps - for_strays)


def noise_box(rows: Rows, data: Data, noise: Any) -> np.ndarray:
    """The centre and sides (2, d) of the noise component's box in scaled units, or (2, 0) without noise.

    The box spans each column's values. It reaches past a floor or a ceiling just so far that noise is censored there as
    often as all rows are. If `noise` is a number, the box keeps those proportions and has that volume.
    """
    if not noise:
        return np.zeros((2, 0))
    if not data.d:
        raise ValueError("noise=True needs a numeric column, in which a row can stray. Leave it out.")
    ends = rows.reduce(_extent, _widen)
    beyond, is_limit = np.zeros((2, data.d)), np.zeros((2, data.d), bool)
    for column, side, limit, share in data.limits:
        end = int(side > 0), int(column)
        ends[end], beyond[end], is_limit[end] = limit, share, True
    widths = (ends[1] - ends[0]) / (1 - beyond.sum(axis=0))
    if noise is not True:
        is_free = ~is_limit.all(axis=0)
        if not is_free.any():
            raise ValueError(
                f"noise={noise:g} states a volume, but every column's floor and ceiling fix it. Use noise=True."
            )
        log_excess = np.log(noise) - np.log(widths * data.transform.stretch()).sum()
        widths[is_free] *= np.exp(log_excess / is_free.sum())
    from_floor = ends[0] + widths * (0.5 - beyond[0])
    from_ceiling = ends[1] - widths * (0.5 - beyond[1])
    center = np.select([is_limit[0], is_limit[1]], [from_floor, from_ceiling], ends.mean(axis=0))
    return np.array([center, widths])


def _extent(part: Chunk) -> np.ndarray:
    """The least and greatest value (2, d) of each column."""
    columns = part.arrays()[0]
    return np.array([np.fmin.reduce(columns, axis=1, initial=np.nan), np.fmax.reduce(columns, axis=1, initial=np.nan)])


def _widen(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.array([np.fmin(first[0], second[0]), np.fmax(first[1], second[1])])
