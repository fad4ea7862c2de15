"""The scales of a log density around a point, from differences of its gradient."""

from collections.abc import Callable

import numpy as np

type Density = Callable[[np.ndarray], tuple[float, np.ndarray]]  # A log density with its gradient

_WEAKEST = 0.25  # No direction is taken to have a standard deviation above 2.
_FLATTEST = 1 / 32  # The least curvature, in units of a secant's own length, that the secant is trusted to measure


def probe(density: Density, point: np.ndarray, axis: np.ndarray) -> tuple[float, np.ndarray]:
    """The standard deviation along an axis, and the information times the axis.

    The secant is lengthened or shortened until it has the posterior's own scale, whatever the units and wherever the
    curvature vanishes.
    """
    step, was_shortened = 1.0, False
    for _ in range(40):
        value_behind, gradient_behind = density(point - step * axis)
        value_ahead, gradient_ahead = density(point + step * axis)
        information = (gradient_behind - gradient_ahead) / (2 * step)
        curvature = abs(information @ axis) * step**2 if np.isfinite(value_behind + value_ahead) else np.inf
        if _FLATTEST <= curvature <= 1 or (was_shortened and curvature < 1):
            break
        was_shortened = curvature > 1
        step = step / 4 if was_shortened else step * 4
    deviation = step / np.clip(curvature, _FLATTEST, 1) ** 0.5
    return deviation, information if np.isfinite(curvature) else np.zeros(len(point))


def roots(information: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Matrices ``narrow`` and ``wide``: ``narrow @ narrow.T`` is the information, and ``wide @ wide.T`` its inverse.

    The information is first made positive definite, in units that do not depend on the coordinates' scales.
    """
    scale = np.sqrt(np.maximum(np.abs(np.diagonal(information, axis1=-2, axis2=-1)), _WEAKEST))[..., :, None]
    values, vectors = np.linalg.eigh(information / scale / scale.mT)
    weakest = _WEAKEST * ((vectors / scale) ** 2).sum(axis=-2)
    values = np.sqrt(np.maximum(np.abs(values), np.clip(weakest, 1e-8, 1)))[..., None, :]
    return scale * vectors * values, vectors / scale / values


def wide_directions(
    slope: Callable[[np.ndarray], np.ndarray], size: int, most: int, widest: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The directions (m, size) in which unknown labels leave the posterior wider, and its standard deviations there.

    `slope` is the gradient in coordinates that make the complete-data information the identity. The observed
    information falls short of that in few directions (Louis 1982), which Lanczos's method finds first.
    """
    basis, images = np.zeros((2, min(size, most), size))
    direction = rng.standard_normal(size)
    for step in range(len(basis)):
        for _ in range(2):  # A second pass removes the rounding errors of the first.
            direction -= direction @ basis.T @ basis
            direction /= np.linalg.norm(direction)
        basis[step] = direction
        images[step] = np.nan_to_num(slope(-direction) - slope(direction), posinf=0, neginf=0) / 2
        direction = images[step] + 1e-6 * rng.standard_normal(size)
        last_ten = slice(step - 9, step + 1)
        if step % 10 == 9 and np.linalg.eigvalsh(basis[last_ten] @ images[last_ten].T)[0] > 0.85:
            break
    basis, images = basis[: step + 1], images[: step + 1]
    products = basis @ images.T
    values, vectors = np.linalg.eigh((products + products.T) / 2)
    is_wide = values < 0.9
    return vectors.T[is_wide] @ basis, values[is_wide].clip(widest**-2) ** -0.5
