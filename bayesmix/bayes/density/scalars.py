"""Functions of single numbers, and random choices, which the priors and the moves have in common."""

import math

import numpy as np

from bayesmix.jit.compiled import Floats, internal


@internal
def softplus(x: float) -> float:
    """``log(1 + exp(x))``."""
    return max(x, 0.0) + math.log1p(math.exp(-abs(x)))


@internal
def log_beta(a: float, b: float) -> float:
    """The log of the beta function."""
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


@internal
def total_of(values: Floats) -> float:
    """The sum of a vector."""
    total = 0.0
    for value in values:
        total += value
    return total


@internal
def log_gamma_density(log_value: float, shape: float, rate: float) -> float:
    """The log density of the logarithm of a gamma variable."""
    return shape * (math.log(rate) + log_value) - rate * math.exp(log_value) - math.lgamma(shape)


@internal
def draw_log_gamma(shape: float, rng: np.random.Generator) -> float:
    """The log of a gamma variable, which for a small shape would itself underflow."""
    return math.log(rng.standard_gamma(shape + 1)) - rng.standard_exponential() / shape


@internal
def choose(weights: Floats, uniform: float) -> int:
    """The index that a uniform variable picks in proportion to ``weights``."""
    left, last = uniform * total_of(weights), 0
    for k in range(len(weights)):
        if weights[k] > 0:
            left, last = left - weights[k], k
            if left < 0:
                break
    return last


@internal
def accepts(log_ratio: float, rng: np.random.Generator) -> bool:
    """The Metropolis-Hastings decision. A NaN is a rejection."""
    return log_ratio > -rng.standard_exponential()
