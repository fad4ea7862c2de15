"""What the jump step asks of the components that are not plain Gaussians: Student's t and noise."""

import numpy as np

from bayesmix.bayes.density.records import NOISE, TAIL, Groups, Observed, ScaledPrior, State
from bayesmix.bayes.jump.cells import draw_missing, shift_unseen
from bayesmix.bayes.jump.noise import gather_or_scatter, update_noise
from bayesmix.bayes.jump.tails import update_tails
from bayesmix.jit.compiled import Integers, internal


@internal
def draw_latent(
    prior: ScaledPrior, state: State, rows: Observed, labels: Integers, is_renewed: bool, rng: np.random.Generator
) -> None:
    """Draw what is unseen of each row given its label: its missing cells, and then any scale.

    Cells that the sweep will renew (`is_renewed`) need no shift with their cluster's mean.
    """
    if rows.chunk.missing:
        draw_missing(prior, state, rows, labels, rng)
    if prior.hyper[TAIL].learnt:
        update_tails(prior, state, rows, labels, rng)
    if rows.chunk.missing and not is_renewed:
        shift_unseen(prior, state, rows, labels, rng)
    if prior.hyper[NOISE].learnt:
        update_noise(prior, state, rows, labels, rng)


@internal
def move_between_components(
    prior: ScaledPrior, state: State, groups: Groups, rows: Observed, labels: Integers, rng: np.random.Generator
) -> Groups:
    """Try any move of many rows between the clusters and another component. Returns the current statistics."""
    if prior.hyper[NOISE].learnt:
        return gather_or_scatter(prior, state, groups, rows, labels, rng)
    return groups
