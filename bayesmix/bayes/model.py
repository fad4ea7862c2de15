"""The mixture as a PyMC model, with a named variable for each parameter.

`bayesmix.bayes.density` evaluates this same density in one compiled pass, which the samplers use as long as the model
is unchanged. The tests hold the two to each other.
"""

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from bayesmix.bayes.components import cluster_share, offsets_of, with_components
from bayesmix.bayes.ops import Call
from bayesmix.bayes.priors import Priors
from bayesmix.bayes.tree import coords_of, level_parts, row_coords
from bayesmix.bayes.variables.covariances import covariances_variable
from bayesmix.bayes.variables.means import means_variable
from bayesmix.bayes.variables.scalars import scalar_variable
from bayesmix.bayes.variables.weights import weights_variable
from bayesmix.data.chunk import NO_LIMITS
from bayesmix.mixture.records import Mixture
from bayesmix.mixture.simulation import simulate
from bayesmix.posterior.groups import DIMENSIONS
from bayesmix.pymc.distribution import MixtureLaw, log_of
from bayesmix.pymc.likelihood import log_densities
from bayesmix.sampling.settings import builds_graph

_BUILT = WeakKeyDictionary[pm.Model, set[int]]()  # The ids of each model's variables, as it was handed out.


class TableLaw(MixtureLaw):
    """The rows in the user's units, with any rounding, powers and heaps.

    Any probabilities of levels, degrees of freedom and odds of noise are the last parameters. A component whose
    parameters are NaN is left out, as an empty one is in a fit's tree. There the weights also sum to what noise leaves,
    so they are rescaled.
    """

    def __init__(self, priors: Priors) -> None:
        self.priors, scalars = priors, [component.parameter for component in priors.components]
        self.names, more = scalars, ",()" * len(scalars)
        if priors.coding and priors.coding.size:
            self.names, more = ["levels", *scalars], f",(k,l){more}"
        self.signature = self.signature.replace("->(d)", f"{more}->(e)")

    def support_point(self, weights: Any, means: Any, *more: Any) -> Any:
        (names,) = row_coords(self.priors).values()
        return pt.concatenate([weights @ means, np.zeros(len(names) - len(self.priors.names))])

    def mixture(self, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray, *more: np.ndarray) -> Mixture:
        given, coding = dict(zip(self.names, more, strict=True)), self.priors.coding
        levels = given.get("levels", means[..., :0])
        absent = np.isnan(means.sum(axis=-1) + levels.sum(axis=-1))
        weights = np.where(absent, 0, weights.clip(0)) / weights.sum(axis=1, keepdims=True) * cluster_share(given)
        mixture = super().mixture(weights, means, covariances)
        mixture = mixture._replace(
            levels=levels if coding else None, coding=coding, powers=self.priors.transform.powers
        )
        return with_components(mixture, given, self.priors.noise_box)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], *parameters: np.ndarray) -> np.ndarray:
        return simulate(self.mixture(*(own[None] for own in parameters)), 0, int(np.prod(shape[:-1])), rng)[0]

    def _prepared(self, values: np.ndarray) -> tuple[np.ndarray, ...]:
        """The kernel's columns, the codes of levels and of limits, the offsets, and each row's log Jacobian."""
        rows = self.priors.chunk(values)
        offsets, lines = offsets_of(self.priors.record(), rows), len(rows.codes) - len(rows.limits)
        offsets = np.broadcast_to(offsets, (len(offsets), rows.stop)) if offsets.size else offsets
        return rows.columns, rows.codes[:lines], rows.codes[lines:], offsets, self.priors.transform.log_jacobian(rows)

    def logp(self, value: Any, weights: Any, means: Any, covariances: Any, *more: Any) -> Any:
        priors, given = self.priors, dict(zip(self.names, more, strict=True))
        columns, codes, censored, offsets, log_jacobian = Call(self._prepared, *[(None, None)] * 4, (None,))(value)
        absent, (center, scale, _) = pt.isnan((means if priors.names else given["levels"])[:, :1]), priors.transform
        log_weights = pt.switch(absent, -np.inf, log_of(weights / weights.sum())[:, None])
        if (levels := given.get("levels")) is not None:
            logs = pt.concatenate([np.zeros((priors.n_components, 1)), log_of(pt.switch(absent, 1.0, levels))], axis=1)
            log_weights += logs[:, codes.astype("int64")].sum(axis=1)
        means = pt.switch(absent, 0.0, (means - center) / scale)
        covariances = pt.switch(absent[..., None], np.eye(len(scale)), covariances / np.outer(scale, scale))
        if (odds := given.get("noise_odds")) is not None:
            of_noise = pt.log(odds) * pt.ones_like(log_weights[:1])
            log_weights = pt.concatenate([log_weights, of_noise]) - pt.log1p(odds) + offsets
        rounding, tail = priors.record().rounding, given.get("tail_degrees", np.inf)
        limits = priors.coding.limits(priors.transform) if priors.coding else NO_LIMITS
        return log_densities(columns, log_weights, means, covariances, rounding, tail, censored, limits) + log_jacobian


def _levels(priors: Priors) -> Any:
    """The probabilities of all levels, from a variable for each discrete one, and then those of the known labels."""
    k = priors.n_components
    parts = [
        pm.Dirichlet(name, strengths, size=k, dims=dims)
        for (name, dims), strengths in zip(level_parts(priors).items(), priors.level_strengths, strict=True)
    ]
    return pm.Deterministic(
        "levels", pt.concatenate([*parts, pt.constant(np.eye(k, priors.named))], axis=1), dims=DIMENSIONS["levels"]
    )


@builds_graph
def build_model(priors: Priors, values: np.ndarray, index: pd.Index) -> pm.Model:
    """The model for these rows, in the user's units and with NaN for missing cells."""
    along = {"row": index.to_flat_index()} | row_coords(priors)
    with pm.Model(coords=coords_of(priors) | along, model=None) as model:
        weights, law = weights_variable(priors), TableLaw(priors)
        if priors.names:
            covariances = covariances_variable(priors)
            means = means_variable(priors, covariances, values)
        else:
            means, covariances = np.zeros((priors.n_components, 0)), np.zeros((priors.n_components, 0, 0))
        more = [
            _levels(priors) if name == "levels" else scalar_variable(name, getattr(priors, name)) for name in law.names
        ]
        # A constant, because PyMC would give each NaN of an array a free variable; the kernel integrates them out.
        table = pt.constant(np.array(values, dtype=float))
        law.variable("x", weights, means, covariances, *more, size=len(values), dims=tuple(along), observed=table)
    _BUILT[model] = set(map(id, model.named_vars.values()))
    return model


def is_changed(model: pm.Model) -> bool:
    """Whether a model is any other than one that `build_model` gave, as it gave it."""
    return _BUILT.get(model) != set(map(id, model.named_vars.values()))
