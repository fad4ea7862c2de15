"""The three weight priors as one stick-breaking construction (Ishwaran and James 2001).

Stick ``k`` is Beta(1, concentration) for the Dirichlet process, and Beta(concentration, concentration times the number
of later components) for a symmetric Dirichlet distribution. Everything is kept in logs, since surplus weights lie far
below the smallest float.

Given that m known labels are different clusters, the process has Dirichlet(1, ..., 1, concentration) weights for them
and for the rest. So the stick of a label adds the number of later labels to the concentration.
"""

import math

import numpy as np

from bayesmix.bayes.density.records import ScaledPrior
from bayesmix.jit.compiled import Floats, compiled, internal


@internal
def softplus(x: float) -> float:
    """``log(1 + exp(x))``."""
    return max(x, 0.0) + math.log1p(math.exp(-abs(x)))


@internal
def log_beta(a: float, b: float) -> float:
    """The log of the beta function."""
    return math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)


@internal
def stick_count(prior: ScaledPrior) -> int:
    """How many sticks are broken: the last component takes what is left."""
    return min(prior.slots, prior.truncation - 1)


@internal
def stick_shapes(prior: ScaledPrior, concentration: float, k: int) -> tuple[float, float]:
    """The beta prior of stick ``k``."""
    if prior.process:
        return 1.0, concentration + max(prior.named - 1 - k, 0)
    return concentration, concentration * (prior.truncation - 1 - k)


@internal
def log_weights_of(logits: Floats, slots: int) -> Floats:
    """The log weights that the sticks give."""
    out, left = np.zeros(slots), 0.0
    for k in range(slots):
        out[k] = left
        if k < len(logits):
            out[k] -= softplus(-logits[k])
            left -= softplus(logits[k])
    return out


@internal
def total_of(values: Floats) -> float:
    """The sum of a vector."""
    total = 0.0
    for value in values:
        total += value
    return total


@internal
def log_allocation(prior: ScaledPrior, concentration: float, sizes: Floats) -> float:
    """The log probability of one labelling with these slot sizes, with the weights integrated out."""
    total, later = 0.0, total_of(sizes)
    for k in range(stick_count(prior)):
        if later == 0:
            break
        later -= sizes[k]
        a, b = stick_shapes(prior, concentration, k)
        total += log_beta(a + sizes[k], b + later) - log_beta(a, b)
    return total


@internal
def expected_weights(prior: ScaledPrior, concentration: float, sizes: Floats, total: float, out: Floats) -> None:
    """Fill ``out`` with the posterior mean weights, given slot sizes that sum to ``total``."""
    left = 1.0 if prior.process else 1 / (total + len(sizes) * concentration)
    for k in range(len(sizes)):
        if not prior.process:
            out[k] = left * (sizes[k] + concentration)
        elif k == len(sizes) - 1:
            out[k] = left
        else:
            later = stick_shapes(prior, concentration, k)[1]
            left /= 1 + later + total
            total -= sizes[k]
            out[k] = left * (1 + sizes[k])
            left *= later + total


@internal
def draw_log_gamma(shape: float, rng: np.random.Generator) -> float:
    """The log of a gamma variable, which for a small shape would itself underflow."""
    return math.log(rng.standard_gamma(shape + 1)) - rng.standard_exponential() / shape


@compiled
def draw_logits(
    prior: ScaledPrior, concentration: float, sizes: Floats, logits: Floats, rng: np.random.Generator
) -> None:
    """Fill ``logits`` with a draw of the sticks given the slot sizes."""
    later = total_of(sizes)
    for k in range(len(logits)):
        later -= sizes[k]
        a, b = stick_shapes(prior, concentration, k)
        logits[k] = draw_log_gamma(a + sizes[k], rng) - draw_log_gamma(b + later, rng)
