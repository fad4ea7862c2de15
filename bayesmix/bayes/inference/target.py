"""A posterior in whitened coordinates, in which it is close to a standard normal."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize, sparse

from bayesmix.bayes.density.coordinates import layout_of, to_state
from bayesmix.bayes.density.log_density import log_likelihood, log_posterior, log_prior
from bayesmix.bayes.density.records import ScaledPrior
from bayesmix.bayes.density.weights import log_weights_of
from bayesmix.bayes.draws import offsets_of
from bayesmix.bayes.inference.curvature import curvature, roots, stick_deviations, wide_directions
from bayesmix.data.chunk import Chunk
from bayesmix.data.prepare import Data

EMPTIED = 0.2  # Rows. A component that holds even one has a weight of about 0.56 of a row.
_WIDEST = 7.0  # The most by which unknown labels are taken to widen a direction
_DIRECTIONS = 200  # The most that are searched for such widening; a quarter as many on large data.


class Target:
    """A log density of vectors, as one of whitened points: a vector is ``start + forward @ point``.

    A point is first stretched along any orthonormal `directions` (size, m), by one plus their `stretches`.
    """

    minibatch = False

    def __init__(self, density: Callable[..., Any], start: np.ndarray, forward: Any, log_jacobian: float) -> None:
        self.density, self.start, self.forward, self.log_jacobian = density, start, forward, log_jacobian
        self.backward = forward.T.tocsr() if sparse.issparse(forward) else forward.T
        self.directions, self.stretches = np.zeros((len(start), 0)), np.zeros(0)

    def _stretched(self, point: np.ndarray) -> np.ndarray:
        return point + self.directions @ (self.stretches * (point @ self.directions)) if len(self.stretches) else point

    def vector(self, point: np.ndarray) -> np.ndarray:
        """The model's vector at a whitened point."""
        return self.start + self.forward @ self._stretched(point)

    def value(self, point: np.ndarray) -> float:
        """The log density."""
        return self.density(self.vector(point))[0] + self.log_jacobian

    def estimate(self, vector: np.ndarray) -> tuple[float, np.ndarray]:
        """An unbiased estimate of `density`."""
        return self.density(vector)

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """That estimate of the log density and its gradient."""
        value, gradient = self.estimate(self.vector(point))
        gradient = self._stretched(self.backward @ gradient)
        return value + self.log_jacobian, gradient if np.isfinite(value + gradient.sum()) else -point

    def goes_on_from(self, point: np.ndarray) -> bool:
        """Take note of where a run has got to, and say whether it is worth going on."""
        return True


class MixtureTarget(Target):
    """The built-in model's posterior.

    A minibatch estimate is corrected by its own error at an anchor where the full value is known (Johnson and Zhang
    2013). Plain rescaling would leave noise far above the posterior's width.
    """

    def __init__(
        self, prior: ScaledPrior, data: Data, start: np.ndarray, sizes: np.ndarray, batch: int, rng: np.random.Generator
    ) -> None:
        self.prior, self.data, self.batch, self.rng = prior, data, batch, rng
        information, sticks = curvature(prior, start, sizes), stick_deviations(sizes, layout_of(prior).sticks)
        blocks = [np.diag(np.where(sticks > 0, sticks, 1.5)), *roots(information.own)[1]]
        blocks += [roots(information.shared)[1], roots(information.hyper)[1]]
        forward = sparse.block_diag([sparse.coo_array(block) for block in blocks], format="csr")
        density = partial(log_posterior, prior, rows=data.chunk, offsets=offsets_of(prior, data.chunk))
        super().__init__(density, start, forward, sum(np.linalg.slogdet(block)[1] for block in blocks))
        self.minibatch, self.own = batch < data.columns.shape[1], layout_of(prior).hyper

    def _own_slope(self, own: np.ndarray) -> tuple[float, np.ndarray]:
        """The exact value and gradient in the coordinates of the mixture itself, with the hyperparameters held."""
        value, gradient = self.density(self.vector(np.pad(own, (0, len(self.start) - self.own))))
        is_finite = np.isfinite(value + gradient.sum())
        return (value, (self.backward @ gradient)[: self.own]) if is_finite else (-1e300, 0 * own)

    def climb(self) -> None:
        """Move the start to the mode, given its hyperparameters. Their joint mode would be far from their mass."""

        def depth(own: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self._own_slope(own)
            return -value, -gradient

        options = {"maxiter": 100, "gtol": 0.05, "ftol": 0}
        found = optimize.minimize(depth, np.zeros(self.own), jac=True, method="L-BFGS-B", options=options).x
        self.start = self.vector(np.pad(found, (0, len(self.start) - self.own)))

    def widen(self) -> None:
        """Stretch the directions in which the labels, being unknown, leave the posterior wider.

        This is the linear response of Giordano, Broderick and Jordan (2018), built into the coordinates.
        """
        most = _DIRECTIONS // (4 if self.minibatch else 1)
        directions, widths = wide_directions(lambda point: self._own_slope(point)[1], self.own, most, _WIDEST, self.rng)
        for place, direction in enumerate(directions):  # A secant at the width itself, as the posterior is not normal.
            reach = widths[place] * direction
            bend = (self._own_slope(-reach)[1] - self._own_slope(reach)[1]) @ reach / 2
            widths[place] = np.clip(widths[place] * max(bend, 1) ** -0.35, 1, _WIDEST)
        self.directions, self.stretches = np.pad(directions.T, ((0, len(self.start) - self.own), (0, 0))), widths - 1
        self.log_jacobian += np.log(widths).sum()

    def sizes(self, point: np.ndarray) -> np.ndarray:
        """The rows that each component's weight stands for."""
        logits = to_state(self.prior, self.vector(point)).logits
        return self.data.columns.shape[1] * np.exp(log_weights_of(logits, self.prior.slots))

    def _likelihood(self, vector: np.ndarray, rows: Chunk) -> tuple[float, np.ndarray]:
        return log_likelihood(self.prior, vector, rows, offsets_of(self.prior, rows))

    def goes_on_from(self, point: np.ndarray) -> bool:
        """Move the anchor of the minibatch correction here. A run ends when a component has emptied."""
        if self.minibatch:
            self.anchor = self.vector(point)
            self.exact = self._likelihood(self.anchor, self.data.chunk)
        return bool(self.sizes(point).min() >= EMPTIED)

    def estimate(self, vector: np.ndarray) -> tuple[float, np.ndarray]:
        if not self.minibatch:
            return self.density(vector)
        n = self.data.columns.shape[1]
        rows = self.data.chunk.take(self.rng.integers(n, size=self.batch))
        terms: Any = (
            log_prior(self.prior, vector),
            self._likelihood(vector, rows),
            self._likelihood(self.anchor, rows),
            self.exact,
        )
        value, gradient = (
            before + exact + (here - there) * n / self.batch for before, here, there, exact in zip(*terms, strict=True)
        )
        return value, gradient
