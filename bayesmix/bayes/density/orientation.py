"""Rotations up to the signs of their axes, as Givens angles.

A product of plane rotations with every angle in (-pi/2, pi/2) reaches each set of axes once, and the uniform (Haar)
distribution has density proportional to ``cos(angle[i, j]) ** (j - i - 1)`` there (Pourzanjani, Jiang, Mitchell,
Atzberger and Petzold 2021). The Gibbs moves act on the axes themselves, so they pass freely through the ends of that
range.
"""

import math

import numpy as np

from bayesmix.jit.compiled import Floats, internal
from bayesmix.mixture.linalg import diagonal_ranks, eigh, matmul, transposed, turn_columns, turn_rows


@internal
def axes_from_angles(frame: Floats, angles: Floats) -> Floats:
    """Turn ``frame`` by the angles in the upper triangle of a (d, d) array."""
    axes = frame.copy()
    for i in range(len(frame)):
        for j in range(i + 1, len(frame)):
            turn_columns(axes, i, j, angles[i, j])
    return axes


@internal
def angles_from_axes(frame: Floats, axes: Floats) -> Floats:
    """The inverse of `axes_from_angles`, whatever the signs of the axes."""
    d = len(frame)
    rest, angles = matmul(transposed(frame), axes), np.zeros((d, d))
    for i in range(d):
        for j in range(i + 1, d):
            sign = math.copysign(1.0, rest[i, i])
            angles[i, j] = math.atan2(sign * rest[j, i], sign * rest[i, i])
            turn_rows(rest, i, j, angles[i, j])
    return angles


@internal
def log_haar(angles: Floats) -> float:
    """The log density of the angles of uniformly distributed axes."""
    total = 0.0
    for i in range(len(angles)):
        for j in range(i + 1, len(angles)):
            power = j - i - 1
            total += power * math.log(math.cos(angles[i, j]))
            total -= 0.5 * math.log(math.pi) + math.lgamma((power + 1) / 2) - math.lgamma(power / 2 + 1)
    return total


@internal
def draw_axes(frame: Floats, rng: np.random.Generator) -> Floats:
    """Uniformly distributed axes."""
    d = len(frame)
    angles = np.zeros((d, d))
    for i in range(d):
        for j in range(i + 1, d):
            angles[i, j] = math.atan(rng.standard_normal() / math.sqrt(2 * rng.standard_gamma((j - i) / 2)))
    return axes_from_angles(frame, angles)


@internal
def draw_von_mises(concentration: float, rng: np.random.Generator) -> float:
    """An angle in (-pi, pi) with density proportional to ``exp(concentration * cos(angle))``.

    By rejection from a normal or a uniform, which stays accurate at any concentration.
    """
    while concentration < math.inf:
        if concentration > 1:
            angle = rng.standard_normal() * math.pi / (2 * math.sqrt(concentration))
            envelope = (angle / math.pi) ** 2
        else:
            angle, envelope = math.pi * (2 * rng.random() - 1), 0.0
        if abs(angle) < math.pi and rng.standard_exponential() > 2 * concentration * (
            math.sin(angle / 2) ** 2 - envelope
        ):
            return angle
    return math.nan


@internal
def log_von_mises(angle: float, concentration: float) -> float:
    """The log density of `draw_von_mises`."""
    # exp(-c) I0(c), by its power series for small c and its asymptotic series for large.
    small = concentration < 20
    term = total = 1.0
    for m in range(1, 60 if small else 14):
        term *= (concentration / (2 * m)) ** 2 if small else (2 * m - 1) ** 2 / (8 * m * concentration)
        total += term
    scale = -concentration if small else -0.5 * math.log(2 * math.pi * concentration)
    return -2 * concentration * math.sin(angle / 2) ** 2 - math.log(2 * math.pi * total) - scale


@internal
def propose_axes(
    scatter: Floats, precision: Floats, axes: Floats, redraw: bool, rng: np.random.Generator
) -> tuple[float, Floats]:
    """Axes near the eigenvectors of a scatter matrix, for a cluster with the given diagonal precision along them.

    Returns the log ratio of the Haar density to the proposal's, and the new axes (the given ones unless ``redraw``).
    """
    d = len(scatter)
    values, vectors = eigh(scatter)
    rank = diagonal_ranks(precision)
    ordered, along = np.zeros((d, d)), np.zeros(d)
    for j in range(d):
        along[rank[j]] = precision[j, j]
        for i in range(d):
            ordered[i, rank[j]] = axes[i, j]
    angles = angles_from_axes(vectors, ordered)
    log_proposal = 0.0
    for i in range(d):
        for j in range(i + 1, d):
            concentration = (abs((values[i] - values[j]) * (along[j] - along[i])) + (j - i - 1)) / 4
            if redraw:
                angles[i, j] = draw_von_mises(concentration, rng) / 2
            log_proposal += math.log(2) + log_von_mises(2 * angles[i, j], concentration)
    ordered, out = axes_from_angles(vectors, angles), np.zeros((d, d))
    for j in range(d):
        for i in range(d):
            out[i, j] = ordered[i, rank[j]]
    return log_haar(angles) - log_proposal, out


@internal
def sweep_axes(axes: Floats, scatters: Floats, precisions: Floats, rng: np.random.Generator) -> None:
    """Turn each pair of axes by an exact Gibbs draw, in place.

    Parameters
    ----------
    axes : (d, d) array
    scatters : (clusters, d, d) array
        Along the axes, for each cluster that uses them. They are turned with the axes.
    precisions : (clusters, d) array
        Those clusters' precisions along the axes.
    """
    for i in range(len(axes)):
        for j in range(i + 1, len(axes)):
            cos = sin = 0.0
            for k in range(len(scatters)):
                gap = (precisions[k, j] - precisions[k, i]) / 2
                cos += gap * (scatters[k, i, i] - scatters[k, j, j]) / 2
                sin += gap * scatters[k, i, j]
            angle = (math.atan2(sin, cos) + draw_von_mises(math.hypot(cos, sin), rng)) / 2
            turn_columns(axes, i, j, angle)
            for k in range(len(scatters)):
                turn_columns(scatters[k], i, j, angle)
                turn_rows(scatters[k], i, j, angle)
