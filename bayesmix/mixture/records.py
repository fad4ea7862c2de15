"""A mixture as users read it, and the records that the kernel takes and gives."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from bayesmix.data.coding import IMPOSSIBLE, Coding
from bayesmix.data.powers import Powers
from bayesmix.data.transform import Transform
from bayesmix.mixture.components import NO_CLUSTER, Background, Family, Gaussian, StudentT
from bayesmix.mixture.linalg import precision_factors

NO_LEVELS: np.ndarray = np.zeros((0, 0))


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
    tail : float
        The degrees of freedom that make those G components Student's t, or infinity.
    log_levels : (G, levels) array, or an empty one
        The log probabilities of the discrete variables' levels.
    """

    log_weights: np.ndarray
    means: np.ndarray
    factors: np.ndarray
    diagonal: bool
    rounding: np.ndarray
    tail: Any = math.inf
    log_levels: np.ndarray = NO_LEVELS

    @classmethod
    def of(
        cls, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray, levels: Any = None, tail: Any = math.inf
    ) -> Self:
        """From weights, means and covariances (G, d, d), or (G, d, 1) for diagonal ones. All may lead with draws."""
        diagonal = covariances.shape[-1] <= 1
        factors = np.ascontiguousarray(covariances**-0.5 if diagonal else precision_factors(covariances))
        with np.errstate(divide="ignore"):
            log_weights = np.log(np.ascontiguousarray(weights))
            logs = np.zeros((*means.shape[:-1], 0)) if levels is None else np.log(np.ascontiguousarray(levels))
        return cls(log_weights, np.array(means, order="C"), factors, diagonal, np.zeros(0), tail, logs.clip(IMPOSSIBLE))


class Statistics(NamedTuple):
    """Sums over rows, which add across chunks. Missing cells enter as conditional expectations.

    Attributes
    ----------
    log_likelihood : float
    classification : float
        The log-likelihood with each row under its best component alone.
    counts : (K,) array
        The summed responsibilities.
    masses : (G,) array
        The summed responsibilities times the rows' scales, which are one unless the components are Student's t.
    sums, scatters : (G, d) and (G, d, d) arrays
        Of the rows' deviations from the given means, weighted in the same way.
    tail_slope : float
        The log-likelihood's derivative in the degrees of freedom.
    levels : (G, levels) array
        The summed responsibilities of the rows that have each level.
    """

    log_likelihood: float
    classification: float
    counts: np.ndarray
    masses: np.ndarray
    sums: np.ndarray
    scatters: np.ndarray
    tail_slope: float
    levels: np.ndarray


class RowTerms(NamedTuple):
    """Room for what the kernel can hand back of each row of a chunk. An empty array asks for nothing.

    Attributes
    ----------
    log_densities : (rows,) array
    responsibilities : (K, rows) array
        Times the rows' weights.
    picks : (rows,) array
        Uniform numbers, each of which is replaced by a component drawn with it. The rows must be unweighted.
    """

    log_densities: np.ndarray
    responsibilities: np.ndarray
    picks: np.ndarray = np.zeros(0)


class Mixture(NamedTuple):
    """Draws of a mixture's parameters. An estimate, such as EM's, is one draw.

    Attributes
    ----------
    weights : (draws, components) array
    means : (draws, components, d) array
    covariances : (draws, components, d, d) array
    sizes : (draws, components) array
        The fitted rows in each component. A cluster is a component that has any.
    noise : Background or None
        Also called `background`, by code that would serve any kind.
    tails : (draws,) array or None
        The degrees of freedom of Student-t components, whose `covariances` are then their scale matrices.
    powers : Powers or None
        With these, everything else is of the transformed columns; see `local`.
    levels : (draws, components, levels) array or None
        The probabilities of the discrete variables' levels, which `coding` describes.
    coding : Coding or None
    """

    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray
    sizes: np.ndarray
    noise: Background | None = None
    tails: np.ndarray | None = None
    powers: Powers | None = None
    levels: np.ndarray | None = None
    coding: Coding | None = None

    @classmethod
    def of(cls, posterior: Any) -> Self:
        """The arrays of an ArviZ posterior group, with its chains joined."""
        shape = (posterior["weights"].size // posterior.sizes["cluster"], posterior.sizes["cluster"])
        found = {"means": np.zeros((*shape, 0)), "covariances": np.zeros((*shape, 0, 0))}
        for name in {"weights", "means", "covariances", "sizes", "levels"} & set(posterior):
            found[name] = posterior[name].to_numpy().reshape(*shape, *posterior[name].shape[3:])
        return cls(**found | {"sizes": found["sizes"].astype(np.int64)})  # type: ignore[arg-type]

    @classmethod
    def chained(cls, mixtures: list[Self]) -> Self:
        """The draws of several mixtures that have the same components, with the first one's box and powers."""
        first = mixtures[0]
        noise = first.noise and first.noise._replace(
            weights=np.concatenate([own.all_weights[:, -1] for own in mixtures])
        )
        tails = None if first.tails is None else np.concatenate([np.asarray(own.tails) for own in mixtures])
        weights, means, covariances, sizes = map(np.concatenate, zip(*(part.arrays for part in mixtures), strict=True))
        levels = np.concatenate([np.asarray(own.levels) for own in mixtures]) if first.coding else None
        return cls(weights, means, covariances, sizes, noise, tails, first.powers, levels, first.coding)

    @classmethod
    def joined(cls, mixtures: list[Self]) -> Self:
        """The same for reading, where each has powers of its own: all are made `local`."""
        return cls.chained([mixture.local()._replace(tails=None) for mixture in mixtures])

    @property
    def background(self) -> Background | None:
        """The component for rows that belong to no cluster, if there is one."""
        return self.noise

    @property
    def background_weight(self) -> float:
        """Its mean weight."""
        return float(self.noise.weights.mean()) if self.noise else 0.0

    def with_background(self, background: Background | None) -> Self:
        """The same clusters beside another background, or none. Their weights stay as they are."""
        return self._replace(noise=background)

    @property
    def family(self) -> Family:
        """How the clusters' rows spread around their means."""
        return Gaussian() if self.tails is None else StudentT(self.tails)

    @property
    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The fields that have an entry for each component."""
        return self.weights, self.means, self.covariances, self.sizes

    @property
    def n_draws(self) -> int:
        """The number of draws."""
        return len(self.weights)

    @property
    def width(self) -> int:
        """The columns of a row, as `Table.values` has them."""
        return len(self.coding.header.coded) if self.coding else self.means.shape[-1]

    @property
    def counts(self) -> np.ndarray:
        """The number of clusters in each draw."""
        return (self.sizes > 0).sum(axis=1)

    @property
    def all_weights(self) -> np.ndarray:
        """The weights with the noise's, if any, as a last column."""
        return np.column_stack([self.weights, self.noise.weights]) if self.noise else self.weights

    @property
    def all_levels(self) -> np.ndarray:
        """The levels' probabilities (draws, components, levels), with those of any noise as a last component."""
        if self.coding is None or self.levels is None:
            return np.zeros((*self.all_weights.shape, 0))
        if not self.noise:
            return self.levels
        return np.insert(self.levels, self.levels.shape[1], self.noise.level_probabilities(self.coding), axis=1)

    @property
    def labels(self) -> np.ndarray:
        """What the columns of `all_weights` are called: their positions, and -1 for any background."""
        clusters = np.arange(self.weights.shape[1])
        return np.append(clusters, NO_CLUSTER) if self.noise else clusters

    @property
    def words(self) -> dict[str, str]:
        """Better names than "mean" and "sd" for the `local` parameters of clusters that are not Gaussian."""
        words = {"mean": "median"} if self.powers else {}
        return words | ({"sd": "scale"} if self.powers or self.tails is not None else {})

    def map(self, function: Callable[[np.ndarray], np.ndarray], shared: Callable[[np.ndarray], np.ndarray]) -> Self:
        """A `function` of each of the `arrays`, and another of each number that a draw's components share."""
        noise = self.noise and self.noise._replace(weights=shared(self.noise.weights))
        weights, means, covariances, sizes = (function(array) for array in self.arrays)
        tails = None if self.tails is None else shared(self.tails)
        levels = None if self.levels is None else function(self.levels)
        return type(self)(weights, means, covariances, sizes, noise, tails, self.powers, levels, self.coding)

    def take(self, draws: Any, components: Any = slice(None)) -> Self:
        """Some of the draws, and some of their components."""
        return self.map(lambda array: array[draws, components], lambda numbers: numbers[draws].ravel())

    def thinned(self, most: int) -> Self:
        """At most `most` draws, evenly spaced."""
        return self.take(np.linspace(0, self.n_draws - 1, min(most, self.n_draws)).astype(int))

    def mean(self) -> Self:
        """The average of draws whose components are aligned, as one draw."""
        return self.map(*[lambda array: array.mean(axis=0, keepdims=True)] * 2)

    def marginal(self, columns: list[int]) -> Self:
        """The mixture of some of the numeric columns."""
        noise = self.noise and self.noise.marginal(columns)
        covariances, powers = self.covariances[..., columns, :][..., columns], self.powers and self.powers.take(columns)
        own = self._replace(means=self.means[..., columns], covariances=covariances, noise=noise, powers=powers)
        if self.coding is None or self.levels is None:
            return own
        coding, places = self.coding.marginal(columns)
        return own._replace(levels=self.levels[..., places], coding=coding)

    @property
    def continuous(self) -> Self:
        """The mixture of the latent values alone."""
        return self._replace(levels=None, coding=None)

    @property
    def is_blank(self) -> np.ndarray:
        """Marks (components, d) the columns in which all of a component's rows lie on point masses."""
        if self.coding is None or self.levels is None:
            return np.zeros(self.means.shape[1:], bool)
        shares = self.coding.continuous_shares(self.levels)
        # A prior leaves about a row's worth of probability off the masses.
        return ((shares * self.sizes[..., None]).mean(axis=0) < 1.5) & (shares.mean(axis=0) < 0.25)

    def measured(self) -> Self:
        """For reading: with NaN for a component's parameters where it `is_blank`."""
        if not (is_lacking := self.is_blank).any():
            return self
        marks = np.where(is_lacking, np.nan, 0)
        return self._replace(means=self.means + marks, covariances=self.covariances + marks[..., None] + marks[:, None])

    @property
    def names(self) -> list[Any]:
        """Each component's known label, or None, in the first draw."""
        if self.coding is None or self.levels is None or not (groups := self.coding.header.groups):
            return [None] * self.weights.shape[1]
        return [groups[own.argmax()] if own.max() > 0.5 else None for own in self.levels[0, :, -len(groups) :]]

    def in_users_units(self, transform: Transform) -> Self:
        """This mixture of the transformed columns, as one of the user's columns with the transform's powers."""
        linear = transform.linear
        noise = self.noise and self.noise.rescaled(linear.center, linear.scale)
        means, covariances = linear.inverse(self.means), linear.inverse_covariances(self.covariances)
        return self._replace(means=means, covariances=covariances, noise=noise, powers=transform.powers)

    def local(self) -> Self:
        """The parameters with any powers undone, for reading: medians, and covariances by the slopes there."""
        if not self.powers:
            return self
        transform = Transform(0 * self.powers.units, np.ones_like(self.powers.units), self.powers)
        noise = self.noise and self.noise.mapped(transform.inverse)
        medians = transform.inverse(self.means)
        covariances = transform.inverse_covariances(self.covariances, medians)
        return self._replace(means=medians, covariances=covariances, noise=noise, powers=None)
