"""The jump step: exact moves on the labels that let a chain change its number of clusters.

NUTS works on the model with the labels summed out and cannot open or close a cluster. This step draws labels given the
parameters, moves them by Gibbs and split-merge updates, and draws the parameters given the new labels. Each stage
leaves the joint posterior unchanged, and so the whole leaves the model's posterior unchanged.
"""

import math

import numpy as np

from bayesmix.bayes.density.coordinates import to_state, to_vector
from bayesmix.bayes.density.hyper import propose_hyper
from bayesmix.bayes.density.levels import draw_levels
from bayesmix.bayes.density.means import draw_mean, has_mean_prior_by_slot, mean_prior_gain, update_mean_precision
from bayesmix.bayes.density.prior_draws import refresh_empty
from bayesmix.bayes.density.records import (
    CONCENTRATION,
    Groups,
    Observed,
    Path,
    ScaledPrior,
    State,
    Sweep,
)
from bayesmix.bayes.density.scalars import accepts, choose, total_of
from bayesmix.bayes.density.state import blank_state, copied, copy_slot
from bayesmix.bayes.density.weights import draw_logits, first_free_slot, is_ordered, log_allocation
from bayesmix.bayes.jump.components import draw_latent, move_between_components
from bayesmix.bayes.jump.conditionals import update_covariances
from bayesmix.bayes.jump.groups import tally
from bayesmix.bayes.jump.labels import cluster_offset_gain, draw_labels
from bayesmix.bayes.jump.mode_jump import jump_between_modes
from bayesmix.bayes.jump.refill import renew_unseen
from bayesmix.bayes.jump.split_merge import split_or_merge
from bayesmix.bayes.jump.sweep import collapses, sweep_labels
from bayesmix.jit.compiled import Floats, Integers, compiled, internal

NOT_HELD = np.zeros(0, np.int64)
_RENEWING = 0.5  # The share of sweeps that try new unseen cells, which costs as much as a sweep.
_SETTLING = 40  # Draws of the parameters given the labels of a start. The first quarter are all accepted.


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
    first = first_free_slot(prior)
    for i in range(first, slots - 1):
        j = i + 1 if rng.random() < 0.5 else first + int(rng.random() * (slots - first))
        if i == j or sizes[i] + sizes[j] == 0:
            continue
        sizes[i], sizes[j] = sizes[j], sizes[i]
        trial = log_allocation(prior, concentration, sizes)
        gain = 0.0
        for old, new in ((i, j), (j, i)):
            gain += cluster_offset_gain(rows, labels, source[old], old, new)
            gain += mean_prior_gain(prior, state, source[old], old, new)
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


@internal
def _update_concentration(prior: ScaledPrior, state: State, sizes: Floats, rng: np.random.Generator) -> None:
    """Update a learnt concentration given the slot sizes, with the weights integrated out."""
    if not prior.hyper[CONCENTRATION].learnt:
        return
    for _ in range(3):
        trial, gain = propose_hyper(prior, state, CONCENTRATION, rng)
        gain += log_allocation(prior, trial, sizes) - log_allocation(prior, state.hyper[CONCENTRATION], sizes)
        if accepts(gain, rng):
            state.hyper[CONCENTRATION] = trial


@internal
def draw_given_labels(prior: ScaledPrior, state: State, groups: Groups, force: bool, rng: np.random.Generator) -> None:
    """Update the clusters' parameters and the hyperparameters given the labels."""
    if prior.d:
        update_covariances(prior, state, groups, force, rng)
    for k in range(prior.slots):
        if groups.sizes[k] > 0:
            draw_mean(prior, state, k, groups.masses[k], groups.means[k], rng)
            draw_levels(prior, k, groups.levels[k], state.log_levels[k], rng)
    update_mean_precision(prior, state, groups.sizes, rng)
    _update_concentration(prior, state, groups.sizes, rng)


@internal
def _move_labels(
    prior: ScaledPrior, state: State, rows: Observed, labels: Integers, plan: Sweep, rng: np.random.Generator
) -> Groups:
    """One sweep over the labels, with the proposals that move many at once."""
    if plan.splits and (is_ordered(prior) or has_mean_prior_by_slot(prior)):
        _reorder_slots(prior, state, rows, labels, rng)
    sweep_labels(prior, state, rows, labels, plan, rng)
    groups, rarity = tally(prior, rows, labels), plan.modes.rarity
    if rows.chunk.missing and collapses(prior, plan) and plan.splits and rng.random() < _RENEWING:
        groups = renew_unseen(prior, state, groups, rows, labels, rng)
    for turn in range(plan.splits if len(labels) > 1 else 0):
        # A row picked evenly would seldom be one of a small cluster's.
        row = choose(rarity, rng.random()) if turn % 2 and len(rarity) else int(rng.random() * len(labels))
        groups = split_or_merge(prior, state, groups, rows, labels, row, plan, rng)
        groups = move_between_components(prior, state, groups, rows, labels, rng)
    for _ in range(plan.mode_jumps if len(plan.modes.labels) > 1 else 0):
        groups = jump_between_modes(prior, state, groups, rows, labels, plan, rng)
    return groups


@compiled
def jump(
    prior: ScaledPrior, vector: Floats, sizes: Floats, rows: Observed, sweeps: Integers, plan: Sweep, held: Integers,
    rng: np.random.Generator,
) -> Path:  # fmt: skip
    """Make some jump steps. One that would leave floating point's reach is not taken.

    Parameters
    ----------
    vector, sizes : (size,) and (slots,) arrays
        The current point, and the slot sizes that were drawn with it.
    rows : Observed
    sweeps : (steps,) array
        Each step's sweeps over the labels. With none it is plain Gibbs sampling, which on many rows is far cheaper.
    plan : Sweep
    held : (n,) array, or an empty one
        Labels from which to start afresh, by drawing the parameters given them. `vector` is then not read.
    """
    vectors, tallies = np.zeros((len(sweeps), len(vector))), np.zeros((len(sweeps), prior.slots))
    state, log_likelihoods = blank_state(prior) if len(held) else to_state(prior, vector), np.zeros(len(sweeps))
    labels = moved = held
    step, value, is_drawn = 0, 0.0, len(held) > 0
    while step < len(sweeps):
        new_sizes, new_vector = sizes, vector
        if is_drawn:
            rounds = _SETTLING if len(held) else max(sweeps[step], 1)
            for sweep in range(rounds):
                if sweep or not len(held):
                    draw_latent(prior, state, rows, labels, sweeps[step] > 0 and collapses(prior, plan), rng)
                groups = (
                    _move_labels(prior, state, rows, labels, plan, rng) if sweeps[step] else tally(prior, rows, labels)
                )
                draw_given_labels(prior, state, groups, len(held) > 0 and sweep < _SETTLING // 4, rng)
                new_sizes = groups.sizes
                # Only a sweep that holds the covariances fixed reads those of the empty slots.
                if sweep == rounds - 1 or (sweeps[step] and not collapses(prior, plan)):
                    refresh_empty(prior, state, new_sizes, rng)
            draw_logits(prior, state.hyper[CONCENTRATION], new_sizes, state.logits, rng)
            new_vector, moved = to_vector(prior, state), labels
        # One pass gives the new point's likelihood and the next step's labels.
        labels, new_value = draw_labels(prior, state, rows.chunk, rows.offsets, rng)
        is_finite = math.isfinite(new_value + total_of(new_vector)) or len(held) > 0
        if is_finite or not is_drawn:
            vector, sizes, value = new_vector, new_sizes, new_value
        else:
            state = to_state(prior, vector)
        if is_drawn:
            log_likelihoods[step] = value
            for i in range(len(vector)):
                vectors[step, i] = vector[i]
            for k in range(prior.slots):
                tallies[step, k] = sizes[k]
            step += 1
        is_drawn = is_finite or not is_drawn
    return Path(vectors, tallies, log_likelihoods, moved)
