"""A noise component: a uniform density on a box, for rows that belong to no cluster (Banfield and Raftery 1993)."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from bayesmix.data.chunk import Chunk
from bayesmix.data.coding import IMPOSSIBLE, Coding

NO_OFFSETS: np.ndarray = np.zeros((0, 0))
NAME = "noise"


def noise_terms(coding: Coding | None) -> np.ndarray:
    """The log probability of each level code in a noise component, which has the fitted rows' shares and no label."""
    if not coding:
        return np.zeros(1)
    return np.r_[0, np.log(coding.shares[: coding.bounds[-1]].clip(1e-15)), [IMPOSSIBLE] * len(coding.header.groups)]


def noise_offsets(widths: np.ndarray, log_levels: np.ndarray, clusters: int, rows: Chunk) -> np.ndarray:
    """The kernel's offsets for a last component that is uniform on a box with these sides (d,), if there are any.

    `log_levels` are the `noise_terms` of any discrete variables. A censored cell has the probability of the part of the
    box beyond its limit, which is the share of such cells among all rows.
    """
    if not len(widths):
        return NO_OFFSETS
    observed = ~np.isnan(rows.arrays()[0]) if rows.missing else np.ones((len(widths), 1))
    terms = -np.log(widths) @ observed
    if len(log_levels) > 1:
        terms = terms + log_levels[rows.level_codes].sum(axis=0)
    if len(rows.limits):
        terms = terms + np.log(rows.limits[:, 3].clip(1e-15)) @ rows.censored
    return np.vstack([np.zeros((clusters, len(terms))), terms])


class Noise(NamedTuple):
    """A uniform component: its `weights` (draws,), and the `center` and `widths` (d,) of its box.

    The box reaches past any floor or ceiling, and what falls there is censored like a cluster's values. A new row
    outside the box is scored as if it lay on the box's side, so that the farthest rows are noise too.
    """

    weights: np.ndarray
    center: np.ndarray
    widths: np.ndarray

    def offsets(self, coding: Coding | None, clusters: int, rows: Chunk) -> np.ndarray:
        """The rows' log densities as a last line below those of so many `clusters`, which are 0."""
        return noise_offsets(self.widths, noise_terms(coding), clusters, rows)

    def level_probabilities(self, coding: Coding) -> np.ndarray:
        """The probability of each level of the discrete variables, (levels,)."""
        return np.exp(noise_terms(coding)[1:])

    def draw(self, n: int, rng: np.random.Generator) -> np.ndarray:
        """The latent values of `n` rows, (n, d)."""
        return self.center + self.widths * rng.uniform(-0.5, 0.5, (n, len(self.widths)))

    def marginal(self, columns: list[int]) -> Self:
        """The component in some of the columns."""
        return self._replace(center=self.center[columns], widths=self.widths[columns])

    def rescaled(self, shift: np.ndarray, factor: np.ndarray) -> Self:
        """The component of ``shift + factor * value``."""
        return self._replace(center=shift + factor * self.center, widths=factor * self.widths)

    def mapped(self, function: Callable[[np.ndarray], np.ndarray]) -> Self:
        """For reading: the box that an increasing `function` of each column makes of this one."""
        low, high = function(self.center + np.outer([-0.5, 0.5], self.widths))
        return self._replace(center=(low + high) / 2, widths=high - low)

    @property
    def words(self) -> str:
        """What the component is, for a methods section."""
        return "a uniform noise component"
