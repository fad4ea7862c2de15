"""The mixture as a PyMC model.

The graph has a handful of nodes whatever the structure or the number of components: one Op for the prior and one for
the likelihood, each giving its value and gradient from compiled code that all models share. So building a model
compiles nothing.
"""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesmix.bayes.density.coordinates import layout_of, to_vector
from bayesmix.bayes.density.log_density import log_likelihood, log_prior
from bayesmix.bayes.density.records import ScaledPrior
from bayesmix.bayes.density.state import blank_state, draw_from_prior
from bayesmix.bayes.draws import mixture_of, offsets_of
from bayesmix.bayes.ops import Call, LogDensity
from bayesmix.bayes.priors import Priors
from bayesmix.bayes.settings import builds_graph
from bayesmix.data.chunk import Chunk
from bayesmix.mixture.records import Mixture
from bayesmix.mixture.simulation import simulate


def _prior_density(prior: ScaledPrior, vector: np.ndarray) -> tuple[float, np.ndarray]:
    return log_prior(prior, np.array(vector, dtype=float))


def _standardise(priors: Priors, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The kernel's columns; and whether cells are missing, with the log Jacobian back to the user's units."""
    rows = Chunk.of(priors.columns(values))
    return rows.columns, np.array([rows.missing, priors.transform.total_log_jacobian(rows)])


def _likelihood(
    prior: ScaledPrior, vector: np.ndarray, columns: np.ndarray, facts: np.ndarray
) -> tuple[float, np.ndarray]:
    rows = Chunk(columns, np.zeros(0), bool(facts[0]), 0, columns.shape[1])
    value, gradient = log_likelihood(prior, np.array(vector, dtype=float), rows, offsets_of(prior, rows))
    return value + facts[1], gradient


def _mixture(priors: Priors, prior: ScaledPrior, vector: np.ndarray) -> Mixture:
    mixture = mixture_of(prior, np.array([vector], dtype=float), np.ones((1, prior.slots)))[0]
    return mixture.in_users_units(priors.transform)


def _parameters(priors: Priors, prior: ScaledPrior, vector: np.ndarray) -> list[np.ndarray]:
    return [array[0] for array in _mixture(priors, prior, vector).arrays[:3]]


def _draw_parameters(prior: ScaledPrior, _: Any, rng: np.random.Generator, size: Any) -> np.ndarray:
    draws = [to_vector(prior, draw_from_prior(prior, rng)) for _ in np.ndindex(*(size or ()))]
    return np.reshape(draws, (*(size or ()), -1))


def _draw_rows(
    priors: Priors, prior: ScaledPrior, vector: np.ndarray, template: np.ndarray, rng: np.random.Generator, size: Any
) -> np.ndarray:
    return simulate(_mixture(priors, prior, vector), 0, len(template), rng)[0]


@builds_graph
def build_model(priors: Priors, values: np.ndarray) -> pm.Model:
    """The model for the rows ``values`` (n, d), in the user's units and with NaN for missing cells.

    Its free variable ``parameters`` is the unconstrained vector of `bayesmix.bayes.density.coordinates`.
    ``weights``, ``means`` and ``covariances`` are functions of it, and ``x`` is the observed table.
    """
    prior = priors.record()
    size, k, (n, d) = layout_of(prior).size, prior.slots, values.shape
    prior_density = LogDensity(partial(_prior_density, prior), size)
    likelihood = LogDensity(partial(_likelihood, prior), size)
    standardise = Call(partial(_standardise, priors), (d, n), (2,))
    coords = {"component": range(k), "column": priors.names, "column_bis": priors.names, "row": range(n)}
    with pm.Model(coords=coords, model=None) as model:
        parameters = pm.CustomDist(
            "parameters",
            to_vector(prior, blank_state(prior)),
            logp=lambda value, _: prior_density(value)[0],
            random=partial(_draw_parameters, prior),
            support_point=lambda _, __, centre: centre,
            signature="(p)->(p)",
            class_name="MixturePrior",
        )
        weights, means, covariances = Call(partial(_parameters, priors, prior), (k,), (k, d), (k, d, d))(parameters)
        pm.Deterministic("weights", weights, dims="component")
        pm.Deterministic("means", means, dims=("component", "column"))
        pm.Deterministic("covariances", covariances, dims=("component", "column", "column_bis"))
        # A constant, because PyMC would give each NaN of an array a free variable; the kernel integrates them out.
        table = pt.constant(np.array(values, dtype=float))
        pm.CustomDist(
            "x",
            parameters,
            table,
            logp=lambda value, vector, _: likelihood(vector, *standardise(value))[0],
            random=partial(_draw_rows, priors, prior),
            signature="(p),(n,d)->(n,d)",
            class_name="GaussianMixture",
            observed=table,
            dims=("row", "column"),
        )
    return model
