"""What the draws say about rows: densities, memberships, labels, missing cells and new rows.

Everything works through blocks of rows, so memory never holds draws x rows x components.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
import xarray as xr

from bayesmix.core.arguments import tails
from bayesmix.core.compiled import compiled
from bayesmix.core.kernel import log_densities
from bayesmix.core.linalg import precision_factors
from bayesmix.core.parallel import threads
from bayesmix.core.simulation import simulate
from bayesmix.posterior.records import Draws

_BLOCK_CELLS = 2**22  # Numbers held for one block of rows.


@compiled
def _evaluate(
    columns: np.ndarray,
    log_weights: np.ndarray,
    means: np.ndarray,
    factors: np.ndarray,
    missing: bool,
    totals: np.ndarray,
    shares: np.ndarray,
) -> None:
    """Fill log densities ``totals`` (draws, rows) and, unless it is empty, ``shares`` (draws, components, rows)."""
    for s in range(len(log_weights)):
        scores = log_densities(columns, log_weights[s], means[s], factors[s], False, missing)
        for row in range(columns.shape[1]):
            top, total = -math.inf, 0.0
            for k in range(len(scores)):
                top = max(top, scores[k, row])
            for k in range(len(scores)):
                scores[k, row] = math.exp(scores[k, row] - top) if scores[k, row] > top - 700 else 0.0
                total += scores[k, row]
            totals[s, row] = top + math.log(total)
            for k in range(len(scores) * (len(shares) > 0)):
                shares[s, k, row] = scores[k, row] / total


def draw_components(shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each row's component (..., rows), drawn in proportion to ``shares`` (..., components, rows)."""
    levels = shares.cumsum(axis=-2)
    totals = levels[..., -1:, :]
    return (levels < totals * rng.random(totals.shape)).sum(axis=-2)


class Predictor:
    """Draws made ready for the kernel."""

    def __init__(self, draws: Draws, workers: int = 1) -> None:
        self.workers = workers
        self.means, self.factors = np.array(draws.means, order="C"), precision_factors(draws.covariances)
        with np.errstate(divide="ignore"):
            self.log_weights = np.log(np.ascontiguousarray(draws.weights))
        # Only an empty component, drawn from a very wide prior, can be singular to working precision.
        singular = np.isnan(self.factors).any(axis=(2, 3))
        self.log_weights[singular], self.factors[singular] = -np.inf, np.eye(self.means.shape[-1])

    def evaluate(self, values: np.ndarray, memberships: bool) -> tuple[np.ndarray, np.ndarray]:
        """Log densities (draws, rows), and membership probabilities (draws, components, rows) if asked for."""
        draws, components = self.log_weights.shape
        totals, shares = np.empty((draws, len(values))), np.empty((draws * memberships, components, len(values)))
        columns = np.array(values.T, dtype=float, order="C")
        _evaluate(columns, self.log_weights, self.means, self.factors, bool(np.isnan(columns).any()), totals, shares)
        return totals, shares

    def blocks(self, n: int, memberships: bool) -> Iterator[slice]:
        """Slices that cover ``n`` rows."""
        size = max(16, _BLOCK_CELLS // (self.log_weights.size if memberships else len(self.log_weights)))
        return (slice(first, first + size) for first in range(0, n, size))

    def _reduce(self, values: np.ndarray, memberships: bool, summary: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Summarise over draws block by block, and join the blocks on the last axis."""

        def work(rows: slice) -> np.ndarray:
            return summary(self.evaluate(values[rows], memberships)[memberships])

        with threads(self.workers) as mapper:
            return np.concatenate(list(mapper(work, list(self.blocks(len(values), memberships)))), axis=-1)

    def log_density(self, values: np.ndarray) -> np.ndarray:
        """The log of the posterior predictive density, (rows,)."""

        def log_mean(totals: np.ndarray) -> np.ndarray:
            top = totals.max(axis=0)
            return top + np.log(np.exp(totals - top).mean(axis=0))

        return self._reduce(values, False, log_mean)

    def probabilities(self, values: np.ndarray) -> np.ndarray:
        """Posterior mean membership probabilities, (rows, components)."""
        return self._reduce(values, True, lambda shares: shares.mean(axis=0)).T

    def intervals(self, values: np.ndarray, ci_prob: float) -> np.ndarray:
        """The mean and equal-tailed bounds of each membership probability, (3, components, rows)."""
        places = (len(self.log_weights) - 1) * tails(ci_prob)

        def summary(shares: np.ndarray) -> np.ndarray:
            ordered = np.ascontiguousarray(shares.transpose(1, 2, 0))
            ordered.sort(axis=-1)
            # Vectorised sorting and interpolation are several times faster here than np.quantile's selection.
            bounds = []
            for place in places:
                below, above = ordered[..., math.floor(place)], ordered[..., math.ceil(place)]
                bounds.append(below + place % 1 * (above - below))
            return np.stack([shares.mean(axis=0), *bounds])

        return self._reduce(values, True, summary)

    def labels(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A draw of every row's component for each draw of the parameters, (draws, rows)."""
        draws, components = self.log_weights.shape
        labels = np.empty((draws, len(values)), np.int8 if components < 128 else np.int16)
        for rows in self.blocks(len(values), True):
            labels[:, rows] = draw_components(self.evaluate(values[rows], True)[1], rng)
        return labels


def predictive_rows(draws: Draws, n: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """``n`` independent rows from the posterior predictive distribution, and their components."""
    rows, labels = np.empty((n, draws.means.shape[-1])), np.empty(n, np.int64)
    chosen = rng.integers(len(draws.weights), size=n)
    order, (used, starts) = np.argsort(chosen, kind="stable"), np.unique(np.sort(chosen), return_index=True)
    for s, members in zip(used, np.split(order, starts[1:]), strict=True):
        rows[members], labels[members] = simulate(
            draws.weights[s], draws.means[s], draws.covariances[s], len(members), rng
        )
    return rows, labels


def replicate(variables: xr.Dataset, n: int, rng: np.random.Generator, keep_sizes: bool = False) -> xr.Dataset:
    """A table of ``n`` new rows for each draw in an ArviZ group, optionally with the component sizes of that draw."""
    draws = Draws.of(variables)
    tables = np.empty((len(draws.weights), n, draws.means.shape[-1]))
    for s, table in enumerate(tables):
        labels = rng.permutation(np.repeat(range(draws.sizes.shape[1]), draws.sizes[s])) if keep_sizes else None
        table[:] = simulate(draws.weights[s], draws.means[s], draws.covariances[s], n, rng, labels)[0]
    dims = ("chain", "draw", "row", "column")
    tables = tables.reshape(*variables["weights"].shape[:2], *tables.shape[1:])
    return xr.Dataset({"x": (dims, tables)}, {name: variables[name] for name in ("chain", "draw", "column")})
