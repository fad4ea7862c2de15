"""What a prior implies before any row is seen."""

import numpy as np
import xarray as xr

from bayesmix.bayes.density.coordinates import to_vector
from bayesmix.bayes.density.prior_draws import draw_from_prior
from bayesmix.bayes.draws import Run, draw_sizes, variables_of
from bayesmix.bayes.priors import Priors
from bayesmix.bayes.tree import row_coords
from bayesmix.posterior.replicates import replicate


def prior_predictive(priors: Priors, n_rows: int, draws: int, rng: np.random.Generator) -> xr.DataTree:
    """Draws of the parameters from the prior, and a table of ``n_rows`` rows from each."""
    prior = priors.record()
    states = [draw_from_prior(prior, rng) for _ in range(draws)]
    sizes = [draw_sizes(prior, state, n_rows, rng) for state in states]
    vectors = [to_vector(prior, state) for state in states]
    variables = variables_of(priors, Run(np.array([vectors]), np.array([sizes]), {}), aligned=False)[0]
    tables = replicate(priors.mixture(variables), variables, n_rows, row_coords(priors), rng, True)
    return xr.DataTree.from_dict({"prior": variables, "prior_predictive": tables})
