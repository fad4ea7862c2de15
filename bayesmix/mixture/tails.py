"""Student-t components inside the kernel, as Gaussians whose precision each row multiplies by a gamma *scale*.

With squared distance `q` over `m` observed cells and `v` degrees of freedom, a row's expected scale is
``(v + m) / (v + q)``. Its log density is the Gaussian's with ``-q / 2`` replaced by a constant less
``(v + m) / 2 * log(1 + q / v)`` (Peel and McLachlan 2000).

The work goes in *lines* of a block: for each of G components the rows' scales, then G of twice the derivative in `v`,
then the three terms that depend only on `m`.
"""

import math

import numpy as np

from bayesmix.jit.compiled import compiled, internal
from bayesmix.jit.simd import WIDTH, fma, load, log, maximum, splat, store, total

SCALE_NODES, _NODE_STEP = 17, 0.7


@internal
def digamma(x: float) -> float:
    """The derivative of the log gamma function."""
    result = 0.0
    while x < 8:
        result -= 1 / x
        x += 1
    square = 1 / (x * x)
    return result + math.log(x) - 0.5 / x - square * (1 / 12 - square * (1 / 120 - square * (1 / 252 - square / 240)))


@compiled
def write_scale_nodes(shape: float, nodes: np.ndarray) -> None:
    """Fill `nodes` (SCALE_NODES, 2) with a quadrature for a gamma variable of rate one: its roots and log weights.

    It is the trapezoidal rule in the variable t for which the density of the logarithm is ``exp(-t^2 / 2)``.
    """
    total = 0.0
    for node in range(SCALE_NODES):
        t = _NODE_STEP * (node - SCALE_NODES // 2)
        v, slope = t / math.sqrt(shape), 1 / math.sqrt(shape)  # The log of the variable over its mean, and dv / dt
        for _ in range(50 if t else 0):  # Newton's method
            slope = t / (shape * math.expm1(v))
            step = (shape * (math.expm1(v) - v) - t * t / 2) * slope / t
            v -= step
            if abs(step) < 1e-12:
                break
        nodes[node, 0], nodes[node, 1] = math.sqrt(shape * math.exp(v)), math.log(slope) - t * t / 2
        total += math.exp(nodes[node, 1])
    for node in range(SCALE_NODES):
        nodes[node, 1] -= math.log(total)


@internal
def tail_constant(tail: float, cells: int) -> float:
    """What the log density at the centre has beyond the Gaussian's."""
    return math.lgamma((tail + cells) / 2) - math.lgamma(tail / 2) - cells / 2 * math.log(tail / 2)


@internal
def write_cell_terms(block: np.ndarray, d: int, padded: int, missing: bool, tail: float, lines: np.ndarray) -> None:
    """Fill the last three lines."""
    last, known = len(lines) - 3, -1
    constant = slope = 0.0
    for row in range(padded):
        cells = d
        for j in range(d * missing):
            cells -= math.isnan(block[j, row])
        if cells != known:
            known, constant = cells, tail_constant(tail, cells)
            slope = digamma((tail + cells) / 2) - digamma(tail / 2) + 1
        lines[last, row], lines[last + 1, row], lines[last + 2, row] = (tail + cells) / 2, constant, slope


@internal
def thicken(scores: np.ndarray, k: int, padded: int, constant: float, tail: float, lines: np.ndarray) -> None:
    """Turn ``-q / 2`` in ``scores[k]`` into the log density, given the Gaussian's `constant`, and fill k's lines."""
    last = len(lines) - 3
    for row in range(0, padded, WIDTH):
        ratio = fma(maximum(splat(-1e290), load(scores, k, row)), splat(-2 / tail), splat(1.0))
        logarithm, half = log(maximum(splat(1.0), ratio)), load(lines, last, row)
        scale = half * splat(2 / tail) / ratio
        store(scores, k, row, load(lines, last + 1, row) + splat(constant) - half * logarithm)
        store(lines, k, row, scale)
        store(lines, last // 2 + k, row, load(lines, last + 2, row) - logarithm - scale)


@internal
def weigh_scales(responsibilities: np.ndarray, k: int, padded: int, lines: np.ndarray) -> tuple[float, float]:
    """Multiply k's scales by its responsibilities. Returns their sum, and k's part of the derivative in `v`."""
    mass, slope = splat(0.0), splat(0.0)
    for row in range(0, padded, WIDTH):
        share = load(responsibilities, k, row)
        weighted = share * load(lines, k, row)
        store(lines, k, row, weighted)
        mass, slope = mass + weighted, fma(share, load(lines, (len(lines) - 3) // 2 + k, row), slope)
    return total(mass), total(slope) / 2
