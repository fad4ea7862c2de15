"""The clusters' means in the PyMC model."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesmix.bayes.priors import Priors
from bayesmix.bayes.variables.scalars import scalar_variable
from bayesmix.posterior.groups import DIMENSIONS
from bayesmix.pymc.laws import Law
from bayesmix.sampling.ops import Call


class ClusterMeans(Law):
    """Normal means (K, d) that start apart. ``pm.do`` would refuse a model that had an ``initval`` for that."""

    name, signature = "MvNormal", "(d),(d,d)->(d)"

    def __init__(self, start: np.ndarray) -> None:
        self.start = start

    def support_point(self, mean: Any, covariances: Any) -> Any:
        return pt.constant(self.start)

    def logp(self, value: Any, mean: Any, covariances: Any) -> Any:
        return pm.logp(pm.MvNormal.dist(mean, covariances), value)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], *parameters: np.ndarray) -> np.ndarray:
        return parameters[0] + np.matvec(np.linalg.cholesky(parameters[1]), rng.standard_normal(shape))


def _apart(priors: Priors, values: np.ndarray) -> np.ndarray:
    """Means (K, d) for PyMC's samplers to start from: the prior's if they differ, or else rows along the main axis."""
    if priors.mean.ndim > 1:
        return priors.mean
    rows = np.nan_to_num(priors.transform.forward(values[:: -(-len(values) // 10_000), : len(priors.names)]))
    order = np.argsort(rows @ np.linalg.svd(rows, full_matrices=False)[2][0])
    places = (np.arange(priors.n_components) + 0.5) / priors.n_components * len(rows)
    return priors.transform.linear.inverse(rows[order[places.astype(int)]])


def means_variable(priors: Priors, covariances: Any, values: np.ndarray) -> Any:
    """The means (K, d), with any learnt mean precision, and under powers the medians in the user's units."""
    spread = covariances / scalar_variable("mean_precision", priors.mean_precision)
    means = ClusterMeans(_apart(priors, values)).variable("means", priors.mean, spread, dims=DIMENSIONS["means"])
    if powers := priors.transform.powers:
        undo = Call(lambda values: [powers.inverse(values)], means.type.shape)
        pm.Deterministic("medians", undo(means)[0], dims=DIMENSIONS["means"])
    return means
