"""The distribution of a row's missing cells given its others, averaged over a mixture's draws."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesmix.core.arguments import tails
from bayesmix.data.coding import chunk_of
from bayesmix.mixture.means import ConstantMeans
from bayesmix.mixture.predictor import Predictor
from bayesmix.mixture.simulation import draw_components, draw_levels
from bayesmix.mixture.truncation import Censored, Scales, given_drawn_limits, truncated_centres


class _Conditional(NamedTuple):
    """The m cells that some rows' continuous part lacks, as a mixture given their observed cells.

    All is in the kernel's units, and G counts the components other than the background.

    Attributes
    ----------
    rows : (rows,) array
    gaps : (d,) array
        Which cells they lack.
    shares : (draws, components, rows) array
        The memberships, which also allow for any censored cells.
    centres : (draws, G, rows, m) array
    covariances : (draws, G, m, m) array
    scales : Scales or None
        Under Student's t, the distribution of what each row multiplies each component's precision by.
    censored : Censored
        Those of the m cells that are.
    """

    rows: np.ndarray
    gaps: np.ndarray
    shares: np.ndarray
    centres: np.ndarray
    covariances: np.ndarray
    scales: Scales | None
    censored: Censored


def _regression(factors: np.ndarray, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How the m cells marked in `gaps` (d,) depend on the others, under precision factors (..., d, d) or (..., d, 1).

    Returns the slopes (..., m, d - m) on the others' deviations from their means, and the covariances (..., m, m).
    """
    if factors.shape[-1] == 1:
        own = factors[..., gaps, :]
        return np.zeros((*own.shape[:-1], (~gaps).sum())), np.eye(gaps.sum()) / own**2
    precisions = factors[..., gaps].mT @ factors
    covariances = np.linalg.inv(precisions[..., gaps])
    return -covariances @ precisions[..., ~gaps], covariances


class Imputer(Predictor):
    """A predictor of missing cells."""

    def _conditionals(self, values: np.ndarray) -> Iterator[_Conditional]:
        """The distribution of the unseen cells, for blocks of rows that have the same ones missing and censored."""
        means, factors = self._draws.means, self._draws.factors
        d = means.shape[-1]
        incomplete = np.flatnonzero(np.isnan(values[:, :d]).any(axis=1))
        chunk = chunk_of(values[incomplete], self._transform, self.mixture.coding)
        patterns, pattern_of = np.unique(
            np.vstack([np.isnan(chunk.columns), chunk.censored]).T, axis=0, return_inverse=True
        )
        for number, pattern in enumerate(patterns):
            gaps = pattern[:d]
            columns, sides, limits, _ = chunk.limits[pattern[d:]].T
            censored = Censored(np.searchsorted(np.flatnonzero(gaps), columns), sides, limits)
            slopes, covariances = _regression(factors, gaps)
            members = np.flatnonzero(pattern_of == number)
            numbers_a_row = means[0].size * (1 + len(sides))
            for block in self._blocks(len(members), numbers_a_row):
                rows = incomplete[members[block]]
                expected = ConstantMeans(means).expected(rows)
                offsets = chunk.columns[:, members[block]].T - expected
                offsets[..., gaps] = offsets[..., ~gaps] @ slopes.mT
                centres = (expected + offsets)[..., gaps]
                shares = self.evaluate(values[rows], True).responsibilities
                yield _Conditional(rows, gaps, shares, centres, covariances, self._scales(offsets, gaps), censored)

    def _scales(self, offsets: np.ndarray, gaps: np.ndarray) -> Scales | None:
        """The scales of rows that lie `offsets` (draws, G, rows, d) from the means once their `gaps` are filled."""
        if self.mixture.tails is None:
            return None
        factors, degrees = self._draws.factors, self._draws.tail
        whitened = offsets * factors.mT if self._draws.diagonal else offsets @ factors.mT
        return Scales((degrees + (~gaps).sum()) / 2, (degrees[:, None, None] + np.square(whitened).sum(axis=-1)) / 2)

    def _undone(self, cells: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        """Whole rows (..., d) in the user's units, of which the `gaps` are these cells (..., m) of the kernel's."""
        rows = np.zeros((*cells.shape[:-1], len(gaps)))
        rows[..., gaps] = cells
        return self._transform.inverse(rows)

    def _mean_cells(self, part: _Conditional) -> np.ndarray:
        """The unseen cells' means (rows, m), given that they lie on no point mass."""
        centres, coding = part.centres, self.mixture.coding
        if len(part.censored.places):
            centres = truncated_centres(centres, part.covariances[:, :, None], part.scales, part.censored)
        if self._background:
            centres = np.insert(centres, centres.shape[1], self._background.center[part.gaps], axis=1)
        off_mass = np.ones((*part.shares.shape[:2], len(part.gaps)))
        if coding:
            off_mass = coding.continuous_shares(self.mixture.all_levels)
        weights = part.shares[..., None] * off_mass[:, :, None, part.gaps]
        return (weights * centres).sum(axis=(0, 1)) / weights.sum(axis=(0, 1)).clip(1e-300)

    def impute(self, values: np.ndarray) -> np.ndarray:
        """The rows with each missing number at its predictive mean, and each category at its most probable level.

        The continuous part's mean is taken before any powers are undone, and is kept within any floor and ceiling.
        """
        out, coding, d = np.full(values.shape, np.nan), self.mixture.coding, self.mixture.means.shape[-1]
        levels = self.mixture.all_levels
        for conditional in self._conditionals(values):
            out[conditional.rows, :d] = self._undone(self._mean_cells(conditional), conditional.gaps)
        if coding and len(rows := np.flatnonzero(np.isnan(values).any(axis=1))):
            chances = self.summarise(
                values[rows], True, lambda terms: np.einsum("skr,skl->rl", terms.responsibilities, levels) / len(levels)
            )
            out[rows] = coding.imputed(out[rows, :d], chances)
        return np.where(np.isnan(values), out, values)

    def _drawn_cells(self, part: _Conditional, labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A value (draws, rows, m) of each unseen cell, from the components `labels` (draws, rows)."""
        draw, row = np.arange(len(labels))[:, None], np.arange(labels.shape[1])
        own = np.minimum(labels, part.centres.shape[1] - 1)  # The background is drawn last.
        centres, scales = part.centres[draw, own, row], None
        if part.scales:
            scales = part.scales._replace(rates=part.scales.rates[draw, own, row])
        if len(part.censored.places):
            centres, variances = given_drawn_limits(centres, part.covariances[draw, own], scales, part.censored, rng)
        else:
            variances = np.diagonal(part.covariances, axis1=2, axis2=3)[draw, own]
            variances = variances / scales.draw(rng)[..., None] if scales else variances
        cells = centres + np.sqrt(np.abs(variances)) * rng.standard_normal(centres.shape)
        if self._background:
            is_background = labels > own
            cells[is_background] = self._background.draw(is_background.sum(), rng)[:, part.gaps]
        return cells

    def cell_bounds(self, values: np.ndarray, ci_prob: float, rng: np.random.Generator) -> np.ndarray:
        """Equal-tailed bounds (2, rows, d) of the missing numbers, from one value in each draw."""
        d, draw = self.mixture.means.shape[-1], np.arange(self.mixture.n_draws)[:, None]
        out = np.zeros((2, len(values), d))
        for part in self._conditionals(values):
            labels = draw_components(part.shares, rng)
            cells = self._undone(self._drawn_cells(part, labels, rng), part.gaps).reshape(-1, d)
            if coding := self.mixture.coding:
                chances = self.mixture.all_levels[draw, labels].reshape(len(cells), -1)
                cells = coding.join(cells, draw_levels(chances, coding.bounds, rng))[:, :d]
            out[:, part.rows] = np.quantile(cells.reshape(*labels.shape, d), tails(ci_prob), axis=0)
        return out
