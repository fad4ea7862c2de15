"""How EM fits a noise component: its box, the rows that it starts with, and the lead that a search asks of it."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.spatial import KDTree

from bayesmix.data.chunk import Chunk
from bayesmix.data.coding import values_of
from bayesmix.data.prepare import Data
from bayesmix.em.rows import Rows
from bayesmix.mixture.noise import Noise
from bayesmix.mixture.predictor import Predictor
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
    def lead(best: Mixture, data: Data, survey: Chunk, stray_clusters: int) -> float:
        """What the criterion fails to charge the `best` mixture with noise, beside one without.

        Each end of the box that a noise row sets is a parameter fitted to the noise's rows, and is charged as BIC
        would charge it. The box also gains by ending at the centres of the outermost rounding steps. On the other side,
        no criterion charges the rival's `stray_clusters`, of a row or two each, for where in the box they lie, as noise
        is charged. `survey` holds rows that stand for the `data`.
        """
        box, own_box = best.noise, best.local().noise
        assert box is not None and own_box is not None
        noise_rows = best.background_weight * survey.arrays()[1].sum()
        for_ends = _ends_set_by_noise(best, data, survey) * math.log(max(noise_rows, 1))
        for_steps = 2 * noise_rows * np.log1p(data.resolution / own_box.widths).sum()
        log_spread = np.linalg.slogdet(2 * math.pi * best.covariances[0, best.weights[0].argmax()])[1]
        for_strays = stray_clusters * max(2 * np.log(box.widths).sum() - log_spread, 0)
        return float(for_ends + for_steps - for_strays)


def _ends_set_by_noise(mixture: Mixture, data: Data, survey: Chunk) -> float:
    """The expected number of the box's ends at which the outermost row is noise. A limit sets its own end."""
    columns = survey.arrays()[0]
    is_at_end = columns == _extent(survey)[:, :, None]  # (2, d, rows)
    for column, side, _, _ in data.limits:
        is_at_end[int(side > 0), int(column)] = False
    is_outermost = is_at_end.any(axis=(0, 1))
    values = values_of(survey.take(np.flatnonzero(is_outermost)), data.transform, data.coding)
    memberships = Predictor(mixture).probabilities(values)[:, -1]
    weights = is_at_end[..., is_outermost] * survey.arrays()[1][is_outermost]
    return float((weights @ memberships / weights.sum(axis=-1).clip(1e-300)).sum())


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
