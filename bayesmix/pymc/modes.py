"""From EM's labels to a point of a user's model, and the scales of the posterior around it."""

from collections.abc import Callable
from itertools import combinations, permutations
from typing import Any

import numpy as np
from scipy import optimize, sparse

from bayesmix.bayes.inference.target import Target
from bayesmix.core.deadline import out_of_time
from bayesmix.pymc.flat import FlatModel

type Density = Callable[[np.ndarray], tuple[float, np.ndarray]]

_MOST_DENSE = 1000  # Beyond this many parameters, their correlations are not learnt.
_CLEAR = 1.0  # Nats by which a numbering of the clusters must beat the one by decreasing size.


def _probe(density: Density, point: np.ndarray, axis: np.ndarray) -> tuple[float, np.ndarray]:
    """The standard deviation along an axis, and the information times the axis.

    The secant is taken at the posterior's own scale, whatever the units and wherever the curvature vanishes.
    """
    step, direction, slope, curvature = 1.0, 0, 0 * point, 0.0
    for _ in range(40):
        (low, behind), (high, ahead) = density(point - step * axis), density(point + step * axis)
        slope = (behind - ahead) / (2 * step)
        curvature = abs(slope @ axis) * step**2 if np.isfinite(low + high) else np.inf
        if 1 / 32 <= curvature <= 1 or (direction < 0 and curvature < 1):
            break
        direction = -1 if curvature > 1 else 1
        step *= 4.0**direction
    return step / np.clip(curvature, 1 / 32, 1) ** 0.5, slope if np.isfinite(curvature) else 0 * point


def _unit_vectors(size: int) -> Any:
    return (np.eye(1, size, place)[0] for place in range(size))


def _deviations(density: Density, point: np.ndarray) -> np.ndarray:
    return np.array([_probe(density, point, axis)[0] for axis in _unit_vectors(len(point))])


def whitened(density: Density, point: np.ndarray) -> Target:
    """The density in coordinates in which it is close to a standard normal around a point."""
    if len(point) > _MOST_DENSE:
        return Target(density, point, sparse.diags_array(scales := _deviations(density, point)), np.log(scales).sum())
    scales, slopes = map(np.array, zip(*(_probe(density, point, axis) for axis in np.eye(len(point))), strict=True))
    axes = scales[:, None] * np.linalg.eigh((slopes + slopes.T) * np.outer(scales, scales))[1]
    axes *= [_probe(density, point, axis)[0] for axis in axes.T]
    return Target(density, point, axes, np.linalg.slogdet(axes)[1])


def climb(flat: FlatModel, point: np.ndarray) -> tuple[float, np.ndarray]:
    """The highest log density near a point, and where it is.

    Hyperparameters stay as they are, since a hierarchical prior often has no mode, or none near its mass.
    """
    height, free = flat(point)[0], flat.direct
    for _ in range(10):
        scales = _deviations(flat, point)[free]

        def moved(steps: np.ndarray, point: np.ndarray = point, scales: np.ndarray = scales) -> np.ndarray:
            out = point.copy()
            out[free] += scales * steps
            return out

        def depth(
            steps: np.ndarray, floor: float = height - 1e3, scales: np.ndarray = scales
        ) -> tuple[float, np.ndarray]:
            value, gradient = flat(moved(steps))
            return -(value if value > -np.inf else floor), -scales * gradient[free]

        found = optimize.minimize(
            depth, 0 * scales, jac=True, method="L-BFGS-B", options={"maxiter": 100, "gtol": 0.01}
        )
        gain, height, point = -found.fun - height, -found.fun, moved(found.x)
        if not gain > 0.05 or out_of_time():
            break
    return height, point


def _finite_start(flat: FlatModel, rng: np.random.Generator) -> np.ndarray:
    """PyMC's initial point. That makes the components alike, which a constraint on their order forbids."""
    for spread in np.r_[0, np.geomspace(0.01, 1, 200)]:
        if flat(point := flat.start + spread * rng.standard_normal(len(flat.start)))[0] > -np.inf:
            return point
    raise ValueError(
        "The model's log density or its gradient is not finite at or near its initial point. model.debug() shows "
        "where; give that variable an initval."
    )


def _best_numbering(flat: FlatModel, labels: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The labels numbered as the model prefers, since its priors may tell the components apart; and their mode."""

    def tried(numbers: tuple[int, ...]) -> tuple[float, np.ndarray]:
        with flat.given(np.array([*numbers, -1])[labels]):
            return climb(flat, start)

    best = tuple(
        np.argsort(np.argsort(-np.bincount(labels[labels >= 0], minlength=flat.count), kind="stable")).tolist()
    )
    (height, mode), seen = tried(best), {best}
    while True:
        swaps = (dict(zip(pair, pair[::-1], strict=True)) for pair in combinations(best, 2))
        near = permutations(best) if flat.count <= 3 else (tuple(swap.get(k, k) for k in best) for swap in swaps)
        rivals = {numbers: tried(numbers) for numbers in near if numbers not in seen and not out_of_time()}
        seen |= set(rivals)
        rival = max(rivals, key=lambda numbers: rivals[numbers][0], default=None)
        if rival is None or rivals[rival][0] < height + _CLEAR:
            return np.array([*best, -1])[labels], mode
        best, (height, mode) = rival, rivals[rival]


def find_modes(
    flat: FlatModel, partitions: list[np.ndarray], rng: np.random.Generator
) -> list[tuple[float, np.ndarray]]:
    """A mode of the model with its height, for each partition (n,). Clusters that share rows share a number."""
    (reference, mode), found = _best_numbering(flat, partitions[0], _finite_start(flat, rng)), []
    for labels in partitions:
        shared = np.zeros((flat.count + 1,) * 2)
        np.add.at(shared, (labels, reference), 1)
        with flat.given(np.append(optimize.linear_sum_assignment(-shared[:-1, :-1])[1], -1)[labels]):
            point = climb(flat, mode)[1]
        found.append(climb(flat, point))
    return found
