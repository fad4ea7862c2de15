"""What a prior implies before any row is seen."""

import numpy as np
import xarray as xr

from bayesmix.bayes.density.coordinates import to_vector
from bayesmix.bayes.density.state import draw_from_prior
from bayesmix.bayes.draws import Run, draw_sizes, variables_of
from bayesmix.bayes.priors import Gamma, Priors
from bayesmix.bayes.tree import row_coords
from bayesmix.posterior.replicates import replicate

_COUNT_DRAWS = 100_000


def prior_sizes(
    weights: str,
    n_components: int,
    concentration: float | Gamma,
    n_rows: int,
    rng: np.random.Generator,
    named: int = 0,
) -> np.ndarray:
    """Draws (draws, components) of the components' rows from the prior, enough for standard errors below 0.002.

    Each stick takes a beta-binomial share of the rows that are left, so the cost does not depend on their number.
    Each of the `named` components has a row from the start.
    """
    strength = np.asarray(concentration)
    if isinstance(concentration, Gamma):
        strength = np.maximum(rng.gamma(concentration.shape, 1 / concentration.rate, _COUNT_DRAWS), 1e-300)
    left, sizes = np.full(_COUNT_DRAWS, max(n_rows - named, 0)), list[np.ndarray]()
    for later in range(n_components - 1, 0, -1):
        a, b = (np.ones(1), strength) if weights == "dirichlet_process" else (strength, strength * later)
        a, b = a + (len(sizes) < named and weights != "dirichlet_process"), b + max(named - 1 - len(sizes), 0)
        sizes.append(rng.binomial(left, rng.beta(a, b, _COUNT_DRAWS)))
        left = left - sizes[-1]
    return np.transpose([*sizes, left]) + (np.arange(n_components) < named)


def prior_predictive(priors: Priors, n_rows: int, draws: int, rng: np.random.Generator) -> xr.DataTree:
    """Draws of the parameters from the prior, and a table of ``n_rows`` rows from each."""
    prior = priors.record()
    states = [draw_from_prior(prior, rng) for _ in range(draws)]
    sizes = [draw_sizes(prior, state, n_rows, rng) for state in states]
    vectors = [to_vector(prior, state) for state in states]
    variables = variables_of(priors, Run(np.array([vectors]), np.array([sizes]), {}), aligned=False)[0]
    tables = replicate(priors.mixture(variables), variables, n_rows, row_coords(priors), rng, True)
    return xr.DataTree.from_dict({"prior": variables, "prior_predictive": tables})
