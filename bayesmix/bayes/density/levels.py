"""The probabilities of the discrete variables' levels, under a Dirichlet prior in each slot.

In the vector, each level but a variable's first has its log odds against that one. They end a slot's block.
"""

import math

import numpy as np

from bayesmix.bayes.density.records import ScaledPrior, State
from bayesmix.bayes.density.scalars import draw_log_gamma
from bayesmix.data.coding import IMPOSSIBLE
from bayesmix.jit.compiled import Floats, Integers, internal


@internal
def free_levels(prior: ScaledPrior) -> int:
    """The log odds of one slot."""
    return prior.bounds[-1] - len(prior.bounds) + 1


@internal
def normalise_levels(prior: ScaledPrior, k: int, logs: Floats) -> None:
    """Turn slot `k`'s log weights of the levels into log probabilities, and write those of the known labels."""
    for variable in range(len(prior.bounds) - 1):
        top, total = -math.inf, 0.0
        for level in range(prior.bounds[variable], prior.bounds[variable + 1]):
            top = max(top, logs[level])
        for level in range(prior.bounds[variable], prior.bounds[variable + 1]):
            total += math.exp(logs[level] - top)
        for level in range(prior.bounds[variable], prior.bounds[variable + 1]):
            logs[level] -= top + math.log(total)
    for label in range(prior.named):
        logs[prior.bounds[-1] + label] = 0.0 if label == k else IMPOSSIBLE


@internal
def draw_levels(prior: ScaledPrior, k: int, counts: Floats, logs: Floats, rng: np.random.Generator) -> None:
    """Draw slot `k`'s log probabilities given its rows of each level code, or from the prior for no `counts`."""
    for level in range(prior.bounds[-1]):
        logs[level] = draw_log_gamma(prior.level_strengths[level] + (counts[level + 1] if len(counts) else 0.0), rng)
    normalise_levels(prior, k, logs)


@internal
def log_level_prior(prior: ScaledPrior, state: State, sizes: Floats) -> float:
    """The log Dirichlet densities of the levels' probabilities, in the slots that have rows."""
    constant = total = 0.0
    for variable in range(len(prior.bounds) - 1):
        count = prior.bounds[variable + 1] - prior.bounds[variable]
        strength = prior.level_strengths[prior.bounds[variable]]
        constant += math.lgamma(count * strength) - count * math.lgamma(strength)
    for k in range(prior.slots):
        if sizes[k] > 0:
            total += constant
            for level in range(prior.bounds[-1]):
                total += (prior.level_strengths[level] - 1) * state.log_levels[k, level]
    return total


@internal
def level_evidence(prior: ScaledPrior, k: int, counts: Floats) -> float:
    """The log probability of slot `k`'s rows of each level code, with the probabilities integrated out."""
    total = 0.0
    for variable in range(len(prior.bounds) - 1):
        strength = prior.level_strengths[prior.bounds[variable]]
        before, rows = strength * (prior.bounds[variable + 1] - prior.bounds[variable]), 0.0
        for level in range(prior.bounds[variable], prior.bounds[variable + 1]):
            rows += counts[level + 1]
            total += math.lgamma(strength + counts[level + 1]) - math.lgamma(strength) if counts[level + 1] else 0.0
        total += math.lgamma(before) - math.lgamma(before + rows)
    for label in range(prior.named):
        total += 0.0 if label == k else IMPOSSIBLE * counts[prior.bounds[-1] + label + 1]
    return total


@internal
def has_known_label(prior: ScaledPrior, codes: Integers, row: int) -> bool:
    """Whether a row's label is known. Its code follows those of the discrete variables."""
    return prior.named > 0 and codes[len(prior.bounds) - 1, row] > 0
