"""A fitted mixture in the user's units, evaluated on new rows a block at a time."""

from collections.abc import Callable
from functools import partial

import numpy as np

from bayesmix.core.missing import conditionals
from bayesmix.core.parallel import threads
from bayesmix.em.rows import Part, Request, divide

_LARGEST = 1e100  # In standard deviations. Farther cells are drawn in, so that their squares stay finite.


class Density:
    """Densities and membership probabilities.

    Parameters
    ----------
    weights : (K,) array, or (K + 1,) with noise
    means, covariances : (K, d) and (K, d, d) arrays
    noise_widths : (d,) array, or an empty one
    diagonal : bool
    """

    def __init__(
        self,
        weights: np.ndarray,
        means: np.ndarray,
        covariances: np.ndarray,
        noise_widths: np.ndarray,
        diagonal: bool,
        n_jobs: int | None,
    ) -> None:
        variances = np.diagonal(covariances, axis1=1, axis2=2)
        self.center, self.scale, self.n_jobs = means[0], np.sqrt(variances[0]), n_jobs
        scaled = (variances / variances[0])[..., None] if diagonal else covariances / np.outer(self.scale, self.scale)
        log_widths = np.log(noise_widths / self.scale[: len(noise_widths)])
        self.request = Request.of(weights, (means - self.center) / self.scale, scaled, log_widths)

    def _scores(self, values: np.ndarray) -> np.ndarray:
        """Log weights plus log densities (components, n), in the user's units."""
        with np.errstate(over="ignore"):
            columns = np.array(((values - self.center) / self.scale).clip(-_LARGEST, _LARGEST).T, order="C")
        absent = np.isnan(columns)
        scores, missing = np.empty((len(self.request.log_weights), len(values))), bool(absent.any())
        Part(columns, np.zeros(0), missing, 0, len(values)).sweep(self.request, scores)
        log_scale = np.log(self.scale)
        return scores - ((log_scale[:, None] * ~absent).sum(axis=0) if missing else log_scale.sum())

    def _in_blocks(self, function: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> np.ndarray:
        blocks = [slice(part.start, part.stop) for part in divide(values.T, np.zeros(0), False)]
        first = function(values[blocks[0]])
        if len(blocks) == 1:
            return first
        out = np.empty((len(values), *first.shape[1:]), first.dtype)
        out[blocks[0]] = first
        with threads(self.n_jobs) as mapper:
            list(mapper(lambda block: out.__setitem__(block, function(values[block])), blocks[1:]))
        return out

    def _normalised(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Probabilities (n, components), log densities (n,) and each row's largest score (n,)."""
        scores = self._scores(values)
        largest = scores.max(axis=0)
        terms = np.exp(scores - largest)
        totals = terms.sum(axis=0)
        return np.ascontiguousarray((terms / totals).T), largest + np.log(totals), largest

    def probabilities(self, values: np.ndarray) -> np.ndarray:
        """Membership probabilities (n, components) of the rows (n, d)."""
        return self._in_blocks(lambda block: self._normalised(block)[0], values)

    def labels(self, values: np.ndarray) -> np.ndarray:
        """The most probable components (n,), with -1 for noise."""
        labels = self._in_blocks(lambda block: self._scores(block).argmax(axis=0), values)
        labels[labels == len(self.request.means)] = -1
        return labels

    def log_densities(self, values: np.ndarray) -> np.ndarray:
        """The log density (n,) of each row's observed cells."""
        return self._in_blocks(lambda block: self._normalised(block)[1], values)

    def totals(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Over rows with an observed cell: the log-likelihood, the classification log-likelihood and the weight."""
        weights = (weights if len(weights) else 1.0) * ~np.isnan(values).all(axis=1)
        terms = self._in_blocks(lambda block: np.column_stack(self._normalised(block)[1:]), values)
        return np.append(weights @ terms, weights.sum())

    def imputed(self, noise_center: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The rows (n, d) with each missing cell replaced by its conditional mean."""
        return self._in_blocks(partial(self._impute, noise_center), values)

    def _impute(self, noise_center: np.ndarray, values: np.ndarray) -> np.ndarray:
        out, absent = np.array(values), np.isnan(values)
        rows = np.flatnonzero(absent.any(axis=1))
        if not len(rows):
            return out
        _, means, factors, _ = self.request
        probabilities, scaled = self._normalised(values[rows])[0], (values[rows] - self.center) / self.scale
        expected = probabilities[:, : len(means)] @ means
        if len(noise_center):
            expected += probabilities[:, -1:] * (noise_center - self.center) / self.scale
        if factors.shape[2] > 1:
            precisions = factors.mT @ factors
            patterns, pattern_of = np.unique(absent[rows], axis=0, return_inverse=True)
            for number, lacking in enumerate(patterns):
                own = np.flatnonzero(pattern_of == number)
                slopes = conditionals(precisions, lacking)[0]
                shifts = (scaled[own][:, ~lacking] - means[:, None, ~lacking]) @ slopes.mT
                expected[np.ix_(own, lacking)] += np.einsum("nk,knm->nm", probabilities[own, : len(means)], shifts)
        out[rows] = np.where(absent[rows], self.center + self.scale * expected, values[rows])
        return out
