"""The jump step: exact moves on the labels that let a chain change its number of clusters.

NUTS works on the model with the labels summed out and cannot open or close a cluster. This step draws labels given the
parameters, moves them by Gibbs and split-merge updates, and draws the parameters given the new labels. Each stage
leaves the joint posterior unchanged, and so the whole leaves the model's posterior unchanged.
"""

import math

import numpy as np

from bayesmix.bayes.density.coordinates import to_state, to_vector
from bayesmix.bayes.density.log_density import log_likelihood
from bayesmix.bayes.density.records import (
    CONCENTRATION,
    MEAN_PRECISION,
    NOISE,
    Groups,
    Modes,
    Observed,
    Path,
    ScaledPrior,
    State,
)
from bayesmix.bayes.density.state import copied, copy_slot, draw_mean, mean_distance, precision_of, refresh_empty
from bayesmix.bayes.density.weights import draw_logits, log_allocation, total_of
from bayesmix.bayes.jump.conditionals import accepts, propose_hyper, update_covariances
from bayesmix.bayes.jump.groups import tally
from bayesmix.bayes.jump.labels import choose, cluster_offset_gain, draw_labels, sweep_labels
from bayesmix.bayes.jump.mode_jump import jump_to_mode
from bayesmix.bayes.jump.split_merge import gather_or_scatter, split_or_merge, transfer_row
from bayesmix.bayes.jump.strays import draw_latent
from bayesmix.jit.compiled import Floats, Integers, borrowed, compiled, internal

_MOST_TRANSFERS = 8


@internal
def _proposals(prior: ScaledPrior) -> int:
    """The split-merge proposals of a sweep. Under a prior that keeps every slot filled, nearly all are refused."""
    concentration = prior.hyper[CONCENTRATION]
    return 1 if not (prior.process or concentration.learnt) and concentration.value >= 4 else 4


@internal
def _reorder_slots(
    prior: ScaledPrior, state: State, rows: Observed, labels: Integers, rng: np.random.Generator
) -> None:
    """Exchange clusters between slots, which stick-breaking and priors for single clusters tell apart."""
    concentration, sizes, slots = state.hyper[CONCENTRATION], np.zeros(prior.slots), prior.slots
    for label in labels:
        if label < slots:
            sizes[label] += 1
    source, target = np.zeros(slots, np.int64), np.zeros(slots, np.int64)
    for k in range(slots):
        source[k] = k
    current = log_allocation(prior, concentration, sizes)
    for i in range(slots - 1):
        j = i + 1 if rng.random() < 0.5 else int(rng.random() * slots)
        if i == j or sizes[i] + sizes[j] == 0:
            continue
        sizes[i], sizes[j] = sizes[j], sizes[i]
        trial = log_allocation(prior, concentration, sizes)
        gain = 0.0
        for old, new in ((i, j), (j, i)):
            gain += cluster_offset_gain(rows, labels, source[old], old, new)
            if len(prior.mean) > 1:
                precision, mean = precision_of(prior, state, source[old]), state.means[source[old]]
                closer = mean_distance(prior, precision, mean, old) - mean_distance(prior, precision, mean, new)
                gain += state.hyper[MEAN_PRECISION] * closer / 2
        if accepts(trial - current + gain, rng):
            current, source[i], source[j] = trial, source[j], source[i]
        else:
            sizes[i], sizes[j] = sizes[j], sizes[i]
    before = copied(state)
    for k in range(slots):
        copy_slot(state, k, before, source[k])
        target[source[k]] = k
    for row in range(len(labels)):
        labels[row] = target[labels[row]] if labels[row] < slots else slots


@compiled
def draw_given_labels(prior: ScaledPrior, state: State, groups: Groups, force: bool, rng: np.random.Generator) -> None:
    """Update every parameter given the labels."""
    prior, state, groups = borrowed((prior, state, groups))
    update_covariances(prior, state, groups, force, rng)
    shape, rate = prior.hyper[MEAN_PRECISION].shape, prior.hyper[MEAN_PRECISION].rate
    for k in range(prior.slots):
        if groups.sizes[k] > 0:
            draw_mean(prior, state, k, groups.masses[k], groups.means[k], rng)
            shape += prior.d / 2
            rate += mean_distance(prior, precision_of(prior, state, k), state.means[k], k) / 2
    if prior.hyper[MEAN_PRECISION].learnt:
        state.hyper[MEAN_PRECISION] = rng.standard_gamma(shape) / rate
    for _ in range(3 * (prior.hyper[CONCENTRATION].learnt)):
        trial, gain = propose_hyper(prior, state, CONCENTRATION, rng)
        gain += log_allocation(prior, trial, groups.sizes)
        if accepts(gain - log_allocation(prior, state.hyper[CONCENTRATION], groups.sizes), rng):
            state.hyper[CONCENTRATION] = trial
    refresh_empty(prior, state, groups.sizes, rng)
    draw_logits(prior, state.hyper[CONCENTRATION], groups.sizes, state.logits, rng)


@compiled
def jump(
    prior: ScaledPrior,
    vector: Floats,
    sizes: Floats,
    rows: Observed,
    steps: int,
    sweeps: int,
    modes: Modes,
    rng: np.random.Generator,
) -> Path:
    """Make ``steps`` jump steps. One that would leave floating point's reach is not taken.

    Parameters
    ----------
    vector, sizes : (size,) and (slots,) arrays
        The current point, and the slot sizes that were drawn with it.
    rows : Observed
    sweeps : int
        Passes over the labels in each step, each with its split-merge proposals.
    modes : Modes
        Where whole partitions are proposed from. It may be empty.
    """
    prior, rows, modes = borrowed((prior, rows, modes))
    vectors, tallies = np.zeros((steps, len(vector))), np.zeros((steps, prior.slots))
    log_likelihoods, labels = np.zeros(steps), np.zeros(0, np.int64)
    for step in range(steps):
        state, new_sizes = to_state(prior, vector), sizes
        labels = draw_labels(prior, state, rows.chunk, rows.offsets, rng)
        for _ in range(sweeps):
            draw_latent(prior, state, rows, labels, rng)
            if prior.process or len(prior.mean) > 1:
                _reorder_slots(prior, state, rows, labels, rng)
            sweep_labels(prior, state, rows, labels, rng)
            groups = tally(prior, rows, labels)
            for _ in range(_proposals(prior) * (len(labels) > 1)):
                groups = split_or_merge(prior, state, groups, rows, labels, rng)
                if prior.hyper[NOISE].learnt:
                    groups = gather_or_scatter(prior, state, groups, rows, labels, rng)
            for _ in range(min(int(5 * total_of(modes.doubt)), _MOST_TRANSFERS) * prior.own_form):
                groups = transfer_row(prior, state, groups, rows, labels, choose(modes.doubt, rng.random()), rng)
            if len(modes.counts) > 1:
                groups = jump_to_mode(prior, state, groups, rows, labels, modes, rng)
            draw_given_labels(prior, state, groups, False, rng)
            new_sizes = groups.sizes
        new_vector = to_vector(prior, state)
        value, gradient = log_likelihood(prior, new_vector, rows.chunk, rows.offsets)
        if math.isfinite(value + total_of(new_vector) + total_of(gradient)):
            vector, sizes = new_vector, new_sizes
        else:
            value = log_likelihood(prior, vector, rows.chunk, rows.offsets)[0]
        log_likelihoods[step] = value
        for i in range(len(vector)):
            vectors[step, i] = vector[i]
        for k in range(prior.slots):
            tallies[step, k] = sizes[k]
    return Path(vectors, tallies, log_likelihoods, labels)
