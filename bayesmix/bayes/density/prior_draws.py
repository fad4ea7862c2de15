"""Drawing parameters from the prior."""

import numpy as np

from bayesmix.bayes.density.covariances import draw_own_parts, draw_shared_parts
from bayesmix.bayes.density.hyper import draw_hyper
from bayesmix.bayes.density.levels import draw_levels
from bayesmix.bayes.density.means import draw_mean, prior_mean
from bayesmix.bayes.density.records import CONCENTRATION, ScaledPrior, State
from bayesmix.bayes.density.state import blank_state
from bayesmix.bayes.density.weights import draw_logits
from bayesmix.jit.compiled import Floats, compiled


@compiled
def refresh_empty(prior: ScaledPrior, state: State, sizes: Floats, rng: np.random.Generator) -> None:
    """Draw what each empty slot has of its own from the prior."""
    for k in range(prior.slots):
        if sizes[k] == 0:
            draw_own_parts(prior, state, k, rng)
            draw_mean(prior, state, k, sizes[k], prior_mean(prior, k), rng)
            draw_levels(prior, k, sizes[:0], state.log_levels[k], rng)


@compiled
def draw_from_prior(prior: ScaledPrior, rng: np.random.Generator) -> State:
    """An independent draw of every parameter."""
    state, sizes = blank_state(prior), np.zeros(prior.slots)
    draw_hyper(prior, state, rng)
    draw_shared_parts(prior, state, rng)
    refresh_empty(prior, state, sizes, rng)
    draw_logits(prior, state.hyper[CONCENTRATION], sizes, state.logits, rng)
    return state
