"""A posterior near a mode, in whitened coordinates in which it is close to a standard normal.

This is the one Laplace approximation. ADVI starts from it, darts are drawn from it, and NUTS on a user's model runs in
its coordinates. They differ only in where the first scales come from: the built-in model knows its complete-data
information, and any other density is probed.
"""

from typing import Any

import numpy as np
from scipy import optimize, sparse

from bayesmix.sampling.curvature import Density, probe, wide_directions

_WIDEST = 7.0  # The most by which unknown labels are taken to widen a direction
_MOST_DENSE = 1000  # Beyond this many parameters, their correlations are not probed.


class Target:
    """A log density of vectors, as one of whitened points: a vector is ``start + forward @ point``.

    Attributes
    ----------
    free : (size,) array of bool
        The coordinates that `climb` and `widen` work on. The others are hyperparameters, whose joint mode with the rest
        would be far from their mass, if there is one at all.
    directions, stretches : (size, m) and (m,) arrays
        A point is first stretched along these orthonormal directions, by one plus their stretches.
    """

    minibatch = False

    def __init__(
        self, density: Density, start: np.ndarray, forward: Any, log_jacobian: float, free: np.ndarray | None = None
    ) -> None:
        self.density, self.start, self.forward, self.log_jacobian = density, start, forward, log_jacobian
        self.backward = forward.T.tocsr() if sparse.issparse(forward) else forward.T
        self.free = np.ones(len(start), bool) if free is None else free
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

    def covariance_root(self) -> np.ndarray:
        """The matrix that takes the free coordinates of a point to those of its vector, less the start."""
        units = np.eye(len(self.start))[self.free]
        return np.array([self.forward @ self._stretched(unit) for unit in units]).T[self.free]

    def _point(self, free: np.ndarray) -> np.ndarray:
        point = np.zeros(len(self.start))
        point[self.free] = free
        return point

    def _free_slope(self, free: np.ndarray) -> tuple[float, np.ndarray]:
        """The exact `density` and its gradient in the free coordinates; minus infinity where either is not finite."""
        value, gradient = self.density(self.vector(self._point(free)))
        if not np.isfinite(value + gradient.sum()):
            return -np.inf, np.zeros(len(free))
        return value, (self.backward @ gradient)[self.free]

    def climb(self, tolerance: float = 0.05) -> float:
        """Move the start to the mode, until no slope is above the `tolerance`, and return the density there."""
        origin = np.zeros(self.free.sum())
        floor = max(self._free_slope(origin)[0] - 1e3, -1e300)  # The line search needs a finite value everywhere.

        def depth(free: np.ndarray) -> tuple[float, np.ndarray]:
            value, gradient = self._free_slope(free)
            return -(value if value > -np.inf else floor), -gradient

        options = {"maxiter": 100, "gtol": tolerance, "ftol": 0}
        found = optimize.minimize(depth, origin, jac=True, method="L-BFGS-B", options=options)
        self.start = self.vector(self._point(found.x))
        return -found.fun

    def widen(self, rng: np.random.Generator) -> None:
        """Stretch the directions in which the labels, being unknown, leave the posterior wider.

        This is the linear response of Giordano, Broderick and Jordan (2018), built into the coordinates.
        """

        def slope(free: np.ndarray) -> np.ndarray:
            return self._free_slope(free)[1]

        most = 50 if self.minibatch else 200  # Each direction costs two passes over all rows.
        directions, widths = wide_directions(slope, self.free.sum(), most, _WIDEST, rng)
        for place, direction in enumerate(directions):  # A secant at the width itself, as the posterior is not normal.
            reach = widths[place] * direction
            curvature = (slope(-reach) - slope(reach)) @ reach / 2
            widths[place] = np.clip(widths[place] * max(curvature, 1) ** -0.35, 1, _WIDEST)
        self.directions = np.zeros((len(self.start), len(directions)))
        self.directions[self.free] = directions.T
        self.stretches = widths - 1
        self.log_jacobian += np.log(widths).sum()


def scaled(density: Density, point: np.ndarray, free: np.ndarray | None = None) -> Target:
    """The density with each coordinate in units of its standard deviation around a point, given the others."""
    size = len(point)
    scales = np.array([probe(density, point, np.eye(1, size, place)[0])[0] for place in range(size)])
    return Target(density, point, sparse.diags_array(scales), np.log(scales).sum(), free)


def whitened(density: Density, point: np.ndarray) -> Target:
    """The density along its principal axes around a point, in units of their standard deviations."""
    if len(point) > _MOST_DENSE:
        return scaled(density, point)
    probes = [probe(density, point, axis) for axis in np.eye(len(point))]
    scales = np.array([deviation for deviation, _ in probes])
    information = np.array([line for _, line in probes])
    axes = scales[:, None] * np.linalg.eigh((information + information.T) * np.outer(scales, scales))[1]
    axes *= [probe(density, point, axis)[0] for axis in axes.T]
    return Target(density, point, axes, np.linalg.slogdet(axes)[1])
