"""The distribution of a row's missing cells given its others, averaged over a mixture's draws."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesmix.core.arguments import tails
from bayesmix.mixture.missing import conditionals
from bayesmix.mixture.predictor import Predictor
from bayesmix.mixture.simulation import draw_components, draw_levels


class _Conditional(NamedTuple):
    """The m cells that some rows' continuous part lacks, as a mixture given their other cells."""

    rows: np.ndarray
    gaps: np.ndarray  # (d,) Which cells they lack.
    shares: np.ndarray  # (draws, components, rows)
    centres: np.ndarray  # (draws, components, rows, m)
    deviations: np.ndarray  # (draws, Gaussian components, m)
    offsets: np.ndarray  # (draws, Gaussian components, rows, d) The filled rows less the means, in the kernel's units.


class Imputer(Predictor):
    """A predictor of missing cells. A censored cell informs them through the row's memberships alone."""

    def _conditionals(self, values: np.ndarray) -> Iterator[_Conditional]:
        """The distribution of the missing cells given the others, for blocks of rows that lack the same ones."""
        _, means, factors, diagonal, *_ = self._draws
        transform, noise, numbers = self._transform, self.mixture.noise, self.continuous_part(values)
        incomplete = np.flatnonzero(np.isnan(values[:, : means.shape[-1]]).any(axis=1))
        patterns, pattern_of = np.unique(np.isnan(numbers[incomplete]), axis=0, return_inverse=True)
        precisions = factors**2 if diagonal else factors.mT @ factors
        for number, gaps in enumerate(patterns):
            slopes, variances = conditionals(precisions, gaps)
            deviations, members = np.sqrt(np.abs(variances)) * transform.scale[gaps], incomplete[pattern_of == number]
            for rows in (members[block] for block in self._blocks(len(members), means[0].size)):
                offsets = transform.forward(numbers[rows]) - means[:, :, None]
                offsets[..., gaps] = offsets[..., ~gaps] @ slopes.mT
                centres = transform.center[gaps] + transform.scale[gaps] * (means[:, :, None] + offsets)[..., gaps]
                if noise:
                    centres = np.insert(centres, means.shape[1], noise.center[gaps], axis=1)
                yield _Conditional(rows, gaps, self.evaluate(values[rows], True)[1], centres, deviations, offsets)

    def _undone(self, cells: np.ndarray, gaps: np.ndarray) -> np.ndarray:
        """Whole rows (..., d) in the user's units, of which the `gaps` are these transformed cells (..., m)."""
        rows = np.zeros((*cells.shape[:-1], len(gaps)))
        rows[..., gaps] = cells
        return self.mixture.powers.inverse(rows) if self.mixture.powers else rows

    def impute(self, values: np.ndarray) -> np.ndarray:
        """The rows with each missing number at its predictive mean, and each category at its most probable level.

        The continuous part's mean is taken before any powers are undone, and is kept within any floor and ceiling.
        """
        out, coding, d = np.full(values.shape, np.nan), self.mixture.coding, self.mixture.means.shape[-1]
        levels, starts = self.mixture.all_levels, {}
        if coding:
            starts = dict(zip(coding.masses, coding.bounds[len(coding.header.categories) :], strict=False))
        for rows, gaps, shares, centres, _, _ in self._conditionals(values):
            off_heap = np.ones((*shares.shape[:2], d))
            off_heap[..., list(starts)] = levels[..., list(starts.values())]
            weights = shares[..., None] * off_heap[:, :, None, gaps]
            out[rows, :d] = self._undone(
                (weights * centres).sum(axis=(0, 1)) / weights.sum(axis=(0, 1)).clip(1e-300), gaps
            )
        if coding and len(rows := np.flatnonzero(np.isnan(values).any(axis=1))):
            chances = self.summarise(
                values[rows], True, lambda terms: np.einsum("skr,skl->rl", terms.responsibilities, levels) / len(levels)
            )
            parts = np.split(chances, coding.bounds[1:], axis=1)[:-1]
            likeliest = np.array([part.argmax(axis=1) for part in parts]).T.reshape(len(rows), -1)
            likeliest[:, len(coding.header.categories) :] = 0
            out[rows] = coding.join(out[rows, :d], likeliest)
            for (j, masses), part in zip(coding.masses.items(), parts[len(coding.header.categories) :], strict=True):
                out[rows, j] = part[:, 0] * out[rows, j] + part[:, 1:] @ masses
        return np.where(np.isnan(values), out, values)

    def cell_bounds(self, values: np.ndarray, ci_prob: float, rng: np.random.Generator) -> np.ndarray:
        """Equal-tailed bounds (2, rows, d) of the missing numbers, from one value in each draw."""
        _, means, factors, diagonal, _, degrees, _ = self._draws
        out, draw = np.zeros((2, len(values), d := means.shape[-1])), np.arange(self.mixture.n_draws)[:, None]
        for rows, gaps, shares, centres, deviations, offsets in self._conditionals(values):
            labels, place = draw_components(shares, rng), np.arange(len(rows))
            own = np.minimum(labels, means.shape[1] - 1)
            errors = deviations[draw, own] * rng.standard_normal((*labels.shape, gaps.sum()))
            if self.mixture.tails is not None:  # A row that is far out in its observed cells is so in the others too.
                distances = np.square(offsets * factors.mT if diagonal else offsets @ factors.mT).sum(axis=-1)
                squares = rng.chisquare(degrees[draw] + (~gaps).sum(), labels.shape)
                errors *= np.sqrt((degrees[draw] + distances[draw, own, place]) / squares)[..., None]
            if noise := self.mixture.noise:
                errors[labels > own] = noise.widths[gaps] * rng.uniform(-0.5, 0.5, errors[labels > own].shape)
            cells = self._undone(centres[draw, labels, place] + errors, gaps).reshape(-1, d)
            if coding := self.mixture.coding:
                chances = self.mixture.all_levels[draw, labels].reshape(len(cells), -1)
                cells = coding.join(cells, draw_levels(chances, coding.bounds, rng))[:, :d]
            out[:, rows] = np.quantile(cells.reshape(*labels.shape, d), tails(ci_prob), axis=0)
        return out
