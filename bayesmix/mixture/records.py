"""A mixture as users read it, and the records that the kernel takes and gives."""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from bayesmix.data.chunk import Chunk
from bayesmix.data.transform import Transform
from bayesmix.mixture.linalg import precision_factors

NO_OFFSETS: np.ndarray = np.zeros((0, 0))


class Factored(NamedTuple):
    """One mixture as the kernel takes it, with its precisions factored.

    Attributes
    ----------
    log_weights : (K,) array
        They need not be normalised, and may be -inf.
    means : (G, d) array
        Of the first G components, which are Gaussian. The density of any other is its offset alone.
    factors : (G, d, d) array
        Lower triangular, with precision ``F.T @ F``: the inverse of the covariance's Cholesky factor.
    diagonal : bool
        Whether to read only the factors' diagonals and fill only the scatters' diagonals, at O(d) a row. The factors
        may then be just their diagonals, as (G, d, 1), and the scatters come back in the same shape.
    rounding : (d,) array, or an empty one
        The variance of each column's rounding error, over which the log density of the observed cells is averaged.
    """

    log_weights: np.ndarray
    means: np.ndarray
    factors: np.ndarray
    diagonal: bool
    rounding: np.ndarray

    @classmethod
    def of(cls, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> Self:
        """From weights, means and covariances (G, d, d), or (G, d, 1) for diagonal ones. All may lead with draws."""
        diagonal = covariances.shape[-1] == 1
        factors = np.ascontiguousarray(covariances**-0.5 if diagonal else precision_factors(covariances))
        with np.errstate(divide="ignore"):
            return cls(
                np.log(np.ascontiguousarray(weights)), np.array(means, order="C"), factors, diagonal, np.zeros(0)
            )


class Statistics(NamedTuple):
    """Sums over rows, which add across chunks. Missing cells enter as conditional expectations.

    Attributes
    ----------
    log_likelihood : float
    classification : float
        The log-likelihood with each row under its best component alone.
    counts : (K,) array
        The summed responsibilities.
    sums, scatters : (G, d) and (G, d, d) arrays
        Of the rows' deviations from the given means, weighted by the responsibilities.
    """

    log_likelihood: float
    classification: float
    counts: np.ndarray
    sums: np.ndarray
    scatters: np.ndarray


class RowTerms(NamedTuple):
    """Room for what the kernel can hand back of each row of a chunk. An empty array asks for nothing.

    Attributes
    ----------
    log_densities : (rows,) array
    responsibilities : (K, rows) array
        Times the rows' weights.
    """

    log_densities: np.ndarray
    responsibilities: np.ndarray


def noise_offsets(widths: np.ndarray, gaussians: int, rows: Chunk) -> np.ndarray:
    """The kernel's offsets for a last component that is uniform on a box with these sides (d,), if there are any."""
    if not len(widths):
        return NO_OFFSETS
    observed = ~np.isnan(rows.arrays()[0]) if rows.missing else np.ones((len(widths), 1))
    offsets = np.zeros((gaussians + 1, observed.shape[1]))
    offsets[-1] = -np.log(widths) @ observed
    return offsets


class Noise(NamedTuple):
    """A uniform component: its `weights` (draws,), and the `center` and `widths` (d,) of its box.

    Its density, one over the box's volume, also applies outside the box.
    """

    weights: np.ndarray
    center: np.ndarray
    widths: np.ndarray


class Mixture(NamedTuple):
    """Draws of a mixture's parameters. An estimate, such as EM's, is one draw.

    Attributes
    ----------
    weights : (draws, components) array
    means : (draws, components, d) array
    covariances : (draws, components, d, d) array
    sizes : (draws, components) array
        The fitted rows in each component. A cluster is a component that has any.
    noise : Noise or None
    """

    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    sizes: np.ndarray
    noise: Noise | None = None

    @classmethod
    def of(cls, posterior: Any) -> Self:
        """From an ArviZ posterior group, with its chains joined."""
        arrays = [posterior[name].to_numpy() for name in ("weights", "means", "covariances", "sizes")]
        return cls(*(array.reshape(-1, *array.shape[2:]) for array in arrays))

    @classmethod
    def joined(cls, mixtures: list[Self]) -> Self:
        """The draws of several mixtures that have the same components, with the first one's box."""
        noises = [mixture.noise for mixture in mixtures if mixture.noise]
        noise = noises[0]._replace(weights=np.concatenate([noise.weights for noise in noises])) if noises else None
        weights, means, covariances, sizes = map(np.concatenate, zip(*(part.arrays for part in mixtures), strict=True))
        return cls(weights, means, covariances, sizes, noise)

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The fields that have an entry for each component."""
        return self.weights, self.means, self.covariances, self.sizes

    @property
    def n_draws(self) -> int:
        """The number of draws."""
        return len(self.weights)

    @property
    def counts(self) -> np.ndarray:
        """The number of clusters in each draw."""
        return (self.sizes > 0).sum(axis=1)

    @property
    def all_weights(self) -> np.ndarray:
        """The weights with the noise's, if any, as a last column."""
        return np.column_stack([self.weights, self.noise.weights]) if self.noise else self.weights

    @property
    def labels(self) -> np.ndarray:
        """What the columns of `all_weights` are called: their positions, and -1 for noise."""
        return np.array([*range(self.weights.shape[1]), *[-1] * bool(self.noise)])

    def map(self, function: Callable[[np.ndarray], np.ndarray], noise: Noise | None = None) -> Self:
        """A function of each of the `arrays`, with this noise."""
        weights, means, covariances, sizes = (function(array) for array in self.arrays)
        return type(self)(weights, means, covariances, sizes, noise)

    def take(self, draws: Any, components: Any = slice(None)) -> Self:
        """Some of the draws, and some of their components."""
        noise = self.noise and self.noise._replace(weights=self.noise.weights[draws].ravel())
        return self.map(lambda array: array[draws, components], noise)

    def thinned(self, most: int) -> Self:
        """At most `most` draws, evenly spaced."""
        return self.take(np.linspace(0, self.n_draws - 1, min(most, self.n_draws)).astype(int))

    def mean(self) -> Self:
        """The average of draws whose components are aligned, as one draw."""
        noise = self.noise and self.noise._replace(weights=self.noise.weights.mean(keepdims=True))
        return self.map(lambda array: array.mean(axis=0, keepdims=True), noise)

    def marginal(self, columns: list[int]) -> Self:
        """The mixture of some of the columns."""
        noise = self.noise and self.noise._replace(center=self.noise.center[columns], widths=self.noise.widths[columns])
        covariances = self.covariances[..., columns, :][..., columns]
        return self._replace(means=self.means[..., columns], covariances=covariances, noise=noise)

    def in_users_units(self, transform: Transform) -> Self:
        """This mixture of the transformed columns, taken back through the transform."""
        if noise := self.noise:
            noise = noise._replace(center=transform.inverse(noise.center), widths=noise.widths * transform.scale)
        covariances = transform.inverse_covariances(self.covariances)
        return self._replace(means=transform.inverse(self.means), covariances=covariances, noise=noise)
