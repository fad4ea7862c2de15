"""The compiled side of the partition priors, as one stick-breaking construction (Ishwaran and James 2001).

Stick ``k`` is Beta(1, concentration) for the Dirichlet process, and Beta(concentration, concentration times the number
of later components) for a symmetric Dirichlet distribution. Everything is kept in logs, since surplus weights lie far
below the smallest float.

Given that m known labels are different clusters, the process has Dirichlet(1, ..., 1, concentration) weights for them
and for the rest. So the stick of a label adds the number of later labels to the concentration.

No other compiled module asks which prior it is. `bayesmix.bayes.partitions` has the priors as users state them.
"""

import math

import numpy as np

from bayesmix.bayes.density.records import CONCENTRATION, DIRICHLET_PROCESS, SYMMETRIC_DIRICHLET, ScaledPrior, State
from bayesmix.bayes.density.scalars import choose, draw_log_gamma, log_beta, softplus, total_of
from bayesmix.jit.compiled import Floats, Integers, compiled, internal
from bayesmix.mixture.tails import digamma

_FILLING_CONCENTRATION = 4.0  # From here up, a symmetric Dirichlet prior hardly ever leaves a slot empty.


@internal
def is_ordered(prior: ScaledPrior) -> bool:
    """Whether a labelling's probability depends on which cluster has which slot."""
    return prior.partition == DIRICHLET_PROCESS


def keeps_slots_filled(prior: ScaledPrior) -> bool:
    """Whether the prior all but fixes the number of clusters at the number of slots."""
    concentration = prior.hyper[CONCENTRATION]
    if prior.partition != SYMMETRIC_DIRICHLET or concentration.learnt:
        return False
    return concentration.value >= _FILLING_CONCENTRATION


@internal
def first_free_slot(prior: ScaledPrior) -> int:
    """The first slot that any cluster may take. Those before it belong to the known labels."""
    return prior.named


@internal
def stick_count(prior: ScaledPrior) -> int:
    """How many sticks are broken: the last component takes what is left."""
    return min(prior.slots, prior.truncation - 1)


@internal
def stick_shapes(prior: ScaledPrior, concentration: float, k: int) -> tuple[float, float]:
    """The beta prior of stick ``k``."""
    if prior.partition == DIRICHLET_PROCESS:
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
    """Fill ``out`` with a new row's seating weights: the mean weights, given slot sizes that sum to ``total``."""
    if prior.partition == SYMMETRIC_DIRICHLET:
        share = 1 / (total + len(sizes) * concentration)
        for k in range(len(sizes)):
            out[k] = share * (sizes[k] + concentration)
        return
    left = 1.0
    for k in range(len(sizes) - 1):
        later = stick_shapes(prior, concentration, k)[1]
        left /= 1 + later + total
        total -= sizes[k]
        out[k] = left * (1 + sizes[k])
        left *= later + total
    out[len(sizes) - 1] = left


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


@internal
def log_stick_prior(prior: ScaledPrior, state: State, logit_slopes: Floats, hyper_slopes: Floats) -> float:
    """The log prior density of the sticks' logits. Adds its derivatives in them and in the concentration."""
    total, concentration = 0.0, state.hyper[CONCENTRATION]
    for k in range(len(state.logits)):
        a, b = stick_shapes(prior, concentration, k)
        log_taken, log_left = -softplus(-state.logits[k]), -softplus(state.logits[k])
        total += a * log_taken + b * log_left - log_beta(a, b)
        logit_slopes[k] += a * math.exp(log_left) - b * math.exp(log_taken)
        if not prior.hyper[CONCENTRATION].learnt:
            continue
        by_b = log_left - digamma(b) + digamma(a + b)
        if prior.partition == DIRICHLET_PROCESS:
            hyper_slopes[CONCENTRATION] += by_b
        else:
            by_a = log_taken - digamma(a) + digamma(a + b)
            hyper_slopes[CONCENTRATION] += by_a + by_b * b / concentration
    return total


@internal
def log_cluster_weight_prior(prior: ScaledPrior, concentration: float, log_weights: Floats, sizes: Floats) -> float:
    """The terms of the weights' log prior density that belong to slots with rows, whatever the order of those."""
    is_process = prior.partition == DIRICHLET_PROCESS
    total = 0.0 if is_process else math.lgamma(prior.slots * concentration)
    for k in range(prior.slots):
        if sizes[k] == 0:
            continue
        if is_process:
            total += math.log(concentration) - log_weights[k]
        else:
            total += (concentration - 1) * log_weights[k] - math.lgamma(concentration)
    return total


@internal
def place(prior: ScaledPrior, sizes: Floats, count: int, rng: np.random.Generator) -> Integers:
    """A slot for each of the first ``count`` clusters: in size-biased order if order matters, or else at random.

    Those of known labels have their own.
    """
    slots = np.zeros(count, np.int64)
    odds = sizes.copy() if is_ordered(prior) else np.ones(prior.slots)
    for j in range(prior.named):
        slots[j], odds[j] = j, 0.0
    for j in range(prior.named, count):
        pick = choose(odds, rng.random())
        odds[pick] = 0.0
        if is_ordered(prior):
            slots[pick] = j
        else:
            slots[j] = pick
    return slots


@internal
def log_placing(prior: ScaledPrior, sizes: Floats) -> float:
    """The log probability that `place` gives clusters the slots which have these sizes."""
    total, later, free = 0.0, total_of(sizes[prior.named :]), prior.slots - prior.named
    for size in sizes[prior.named :]:
        if is_ordered(prior) and later > 0:
            total += math.log(size / later)
        elif size > 0:
            total -= math.log(free)
            free -= 1
        later -= size
    return total


def log_relabellings(prior: ScaledPrior, concentration: float, sizes: Floats) -> float:
    """The log of a partition's prior probability over that of its one labelling with these slot sizes, all positive."""
    sizes, free = sizes[prior.named :], prior.truncation - prior.named
    if prior.partition == SYMMETRIC_DIRICHLET:
        return math.lgamma(free + 1) - math.lgamma(free - len(sizes) + 1)
    log_partition = len(sizes) * math.log(concentration) + sum(map(math.lgamma, sizes))
    log_partition += math.lgamma(concentration) - math.lgamma(concentration + sizes.sum())
    # A partition that fills every slot does not break the last stick, in any order.
    every_stick = prior._replace(named=0, slots=prior.slots - prior.named, truncation=free + 1)
    return log_partition - log_allocation(every_stick, concentration, sizes)
