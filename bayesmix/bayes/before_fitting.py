"""What a prior implies before any row is seen."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import softmax

from bayesmix.bayes.density.coordinates import to_vector
from bayesmix.bayes.density.state import draw_from_prior
from bayesmix.bayes.density.weights import log_weights_of
from bayesmix.bayes.draws import Run, variables_of
from bayesmix.bayes.priors import Gamma, Priors
from bayesmix.posterior.replicates import replicate
from bayesmix.posterior.tables import count_probabilities

_COUNT_DRAWS = 100_000


def prior_counts(
    weights: str, n_components: int, concentration: float | Gamma, n_rows: int, rng: np.random.Generator
) -> pd.Series:
    """The prior of the number of occupied components, by simulation, to a standard error below 0.002.

    Each stick takes a beta-binomial share of the rows that are left, so the cost does not depend on their number.
    """
    strength = np.asarray(concentration)
    if isinstance(concentration, Gamma):
        strength = np.maximum(rng.gamma(concentration.shape, 1 / concentration.rate, _COUNT_DRAWS), 1e-300)
    left, counts = np.full(_COUNT_DRAWS, n_rows), np.zeros(_COUNT_DRAWS, np.int64)
    for later in range(n_components - 1, 0, -1):
        a, b = (np.ones(1), strength) if weights == "dirichlet_process" else (strength, strength * later)
        taken = rng.binomial(left, rng.beta(a, b, _COUNT_DRAWS))
        left, counts = left - taken, counts + (taken > 0)
    return count_probabilities(counts + (left > 0))


def prior_predictive(priors: Priors, n_rows: int, draws: int, rng: np.random.Generator) -> xr.DataTree:
    """Draws of the parameters from the prior, and a table of ``n_rows`` rows from each."""
    prior = priors.record()
    states = [draw_from_prior(prior, rng) for _ in range(draws)]
    sizes = [rng.multinomial(n_rows, softmax(log_weights_of(state.logits, prior.slots))) for state in states]
    vectors = [to_vector(prior, state) for state in states]
    variables = variables_of(priors, Run(np.array([vectors]), np.array([sizes]), {}), aligned=False)
    return xr.DataTree.from_dict({"prior": variables, "prior_predictive": replicate(variables, n_rows, rng, True)})
