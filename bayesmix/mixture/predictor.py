"""What a mixture says of rows: their densities, memberships and labels, averaged over its draws.

Everything works through blocks of rows, so memory never holds draws x rows x components.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np

from bayesmix.core.arguments import tails
from bayesmix.core.parallel import threads
from bayesmix.data.chunk import Chunk
from bayesmix.data.coding import chunk_of
from bayesmix.data.transform import Transform
from bayesmix.jit.compiled import compiled
from bayesmix.mixture.components import background_offsets
from bayesmix.mixture.kernel import kernel_pass
from bayesmix.mixture.records import Factored, Mixture, RowTerms
from bayesmix.mixture.simulation import draw_components

_BLOCK_CELLS = 2**20  # Numbers held for one block of rows.
_BLOCK_ROWS = 2**14  # With few draws, a block of this many stays in the processor's cache.
_LARGEST = 1e100  # In standard deviations. Farther cells are drawn in, so that their squares stay finite.


@compiled
def evaluate_draws(rows: Chunk, draws: Factored, offsets: np.ndarray, out: RowTerms) -> None:
    """The kernel's terms by draw. All arrays lead with an axis of draws, which in `offsets` may have one entry."""
    for s in range(len(draws.log_weights)):
        log_weights, means, factors, diagonal, rounding, degrees, log_levels = draws
        mixture = Factored(log_weights[s], means[s], factors[s], diagonal, rounding, degrees[s], log_levels[s])
        terms = RowTerms(out.log_densities[s], out.responsibilities[s], out.picks)
        kernel_pass(rows, mixture, offsets[s % len(offsets)], terms, False)


@compiled
def assignments(shares: np.ndarray) -> tuple[np.ndarray, float]:
    """Of weighted memberships (components, rows): their sums (assigned, components), and their summed entropy."""
    components, n = shares.shape
    totals, entropy = np.zeros((components, components)), 0.0
    for row in range(n):
        best, weight = 0, 0.0
        for k in range(components):
            weight += shares[k, row]
            best = k if shares[k, row] > shares[best, row] else best
        for k in range(components):
            totals[best, k] += shares[k, row]
            if 1e-9 * weight < shares[k, row] < (1 - 1e-9) * weight:
                entropy -= shares[k, row] * math.log(shares[k, row] / weight)
    return totals, entropy


def intervals_of(shares: np.ndarray, ci_prob: float) -> np.ndarray:
    """The mean and equal-tailed bounds (rows, components, 3) of memberships (draws, components, rows)."""
    ordered, bounds = np.array(shares.transpose(1, 2, 0), order="C"), []
    ordered.sort(axis=-1)
    # Vectorised sorting and interpolation are several times faster here than np.quantile's selection.
    for place in (len(shares) - 1) * tails(ci_prob):
        below, above = ordered[..., math.floor(place)], ordered[..., math.ceil(place)]
        bounds.append(below + place % 1 * (above - below))
    return np.stack([shares.mean(axis=0), *bounds]).T


class Predictor:
    """A mixture made ready for the kernel. Rows are arrays like `Table.values`, in the mixture's units.

    Memberships have a last entry for the background, if there is one.
    """

    def __init__(self, mixture: Mixture, n_jobs: int | None = 1) -> None:
        self.mixture, self.n_jobs = mixture, n_jobs
        _, means, covariances, _ = mixture.arrays
        # Rows are measured from the heaviest component, so that large offsets and odd units cost no digits.
        heaviest, variances = mixture.weights[0].argmax(), np.diagonal(covariances, axis1=2, axis2=3)
        transform = Transform(means[0, heaviest], np.sqrt(variances[0, heaviest]))
        self._transform = transform._replace(powers=mixture.powers)
        if np.count_nonzero(covariances) == variances.size:
            covariances = (variances / variances[0, heaviest])[..., None]
        else:
            covariances = transform.forward_covariances(covariances)
        degrees = np.full(mixture.n_draws, np.inf) if mixture.tails is None else np.array(mixture.tails)
        self._draws = Factored.of(mixture.all_weights, transform.forward(means), covariances, mixture.levels, degrees)
        shift, factor = -transform.center / transform.scale, 1 / transform.scale
        self._background = mixture.background and mixture.background.rescaled(shift, factor)
        # Only an empty component, drawn from a very wide prior, can be singular to working precision.
        singular = np.nonzero(np.isnan(self._draws.factors).any(axis=(2, 3)))
        self._draws.log_weights[singular], self._draws.factors[singular] = -np.inf, np.eye(*covariances.shape[2:])

    def evaluate(self, values: np.ndarray, memberships: bool, factors: np.ndarray | None = None) -> RowTerms:
        """Log densities (draws, rows), and responsibilities (draws, components, rows) if `memberships` are wanted.

        Any `factors` (draws, components, rows) multiply the weights.
        """
        with np.errstate(over="ignore"):
            rows = chunk_of(values, self._transform, self.mixture.coding)
        rows.columns.clip(-_LARGEST, _LARGEST, rows.columns)
        draws, components = self._draws.log_weights.shape
        wanted = components if memberships else 0
        out = RowTerms(np.empty((draws, len(values))), np.empty((draws, wanted, len(values))))
        offsets = background_offsets(self._background, self.mixture.coding, self._draws.means.shape[1], rows)[None]
        if factors is not None:
            offsets = np.ascontiguousarray(np.log(factors.clip(1e-300)) + (offsets if offsets.size else 0))
        evaluate_draws(rows, self._draws, offsets, out)
        out.log_densities[:] += self._transform.linear.log_jacobian(rows)
        if powers := self.mixture.powers:
            out.log_densities[:] += powers.log_slopes(self.continuous_part(values)).sum(axis=1)
        return out

    def continuous_part(self, values: np.ndarray) -> np.ndarray:
        """The continuous part of the rows, (n, d)."""
        return self.mixture.coding.split(values)[0] if self.mixture.coding else values

    def _blocks(self, n: int, cells: int) -> Iterator[slice]:
        """Slices that cover `n` rows, each of which takes so many numbers in each draw."""
        size = min(max(32, _BLOCK_CELLS // (self.mixture.n_draws * cells)), _BLOCK_ROWS)
        return (slice(first, first + size) for first in range(0, max(n, 1), size))

    def summarise(self, values: np.ndarray, memberships: bool, summary: Callable[[RowTerms], np.ndarray]) -> np.ndarray:
        """A summary over draws of what `evaluate` gives, block by block. Its first axis must be the rows."""
        first, *blocks = self._blocks(len(values), self._draws.log_weights.shape[1] if memberships else 1)
        head = summary(self.evaluate(values[first], memberships))  # This compiles, if need be, where Ctrl-C is heard.
        out = np.empty((len(values), *head.shape[1:]), head.dtype)
        out[first] = head

        def work(rows: slice) -> None:
            out[rows] = summary(self.evaluate(values[rows], memberships))

        if blocks:
            with threads(self.n_jobs) as mapper:
                list(mapper(work, blocks))
        return out

    def log_density(self, values: np.ndarray) -> np.ndarray:
        """The log predictive density of each row's observed cells, (rows,)."""

        def log_mean(terms: RowTerms) -> np.ndarray:
            top = terms.log_densities.max(axis=0)
            return top + np.log(np.exp(terms.log_densities - top).mean(axis=0))

        return self.summarise(values, False, log_mean)

    def probabilities(self, values: np.ndarray) -> np.ndarray:
        """Mean membership probabilities, (rows, components)."""
        return self.summarise(values, True, lambda terms: terms.responsibilities.mean(axis=0).T)

    def labels(self, values: np.ndarray) -> np.ndarray:
        """Each row's most probable component, or -1 for the background, (rows,)."""
        labels = self.mixture.labels
        return self.summarise(values, True, lambda terms: labels[terms.responsibilities.sum(axis=0).argmax(axis=0)])

    def intervals(self, values: np.ndarray, ci_prob: float) -> np.ndarray:
        """The mean and equal-tailed bounds of each membership probability, (rows, components, 3)."""
        return self.summarise(values, True, lambda terms: intervals_of(terms.responsibilities, ci_prob))

    def draw_labels(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A draw of every row's component for each draw of the parameters, (draws, rows)."""
        draws, components = self._draws.log_weights.shape
        labels = np.empty((draws, len(values)), np.int8 if components < 128 else np.int16)
        for rows in self._blocks(len(values), components):
            labels[:, rows] = draw_components(self.evaluate(values[rows], True).responsibilities, rng)
        return labels
