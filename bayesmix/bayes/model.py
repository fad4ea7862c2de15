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

from bayesmix.bayes.density.parts import LOG_VARIANCE_SPREAD
from bayesmix.bayes.density.records import FULL, IDENTITY
from bayesmix.bayes.ops import Call
from bayesmix.bayes.priors import Gamma, Priors
from bayesmix.bayes.settings import builds_graph
from bayesmix.bayes.tree import DIMENSIONS, coords_of, part_dimensions
from bayesmix.data.chunk import Chunk
from bayesmix.mixture.records import Mixture, Noise, noise_offsets
from bayesmix.mixture.simulation import simulate
from bayesmix.pymc.distribution import MixtureLaw, log_of
from bayesmix.pymc.likelihood import log_densities
from bayesmix.pymc.parts import (
    ClusterMeans,
    InverseWishartShape,
    LKJShape,
    ShiftedGamma,
    UniformRotation,
    diagonal,
    log_det,
    trace_ratio,
)

_BUILT = WeakKeyDictionary[pm.Model, set[int]]()  # The ids of each model's variables, as it was handed out.


class TableLaw(MixtureLaw):
    """The rows in the user's units, with any rounding and powers. Any degrees of freedom and odds of noise come last.

    A component whose mean is NaN is left out, as an empty one is in a fit's tree. There the weights also sum to
    what noise leaves, so they are rescaled.
    """

    def __init__(self, priors: Priors) -> None:
        self.priors, self.names = priors, [name for name in ("tail_degrees", "noise_odds") if getattr(priors, name)]
        self.signature = self.signature.replace("->", ",()" * len(self.names) + "->")

    def mixture(self, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray, *more: np.ndarray) -> Mixture:
        given = dict(zip(self.names, more, strict=True))
        odds = given.get("noise_odds", np.zeros(len(weights)))
        noise = Noise(odds / (1 + odds), *self.priors.noise_box) if self.priors.noise_odds else None
        weights = np.where(np.isnan(means[..., 0]), 0, weights.clip(0)) / weights.sum(axis=1, keepdims=True)
        weights /= 1 + odds[:, None]
        mixture = super().mixture(weights, means, covariances)
        return mixture._replace(noise=noise, tails=given.get("tail_degrees"), powers=self.priors.transform.powers)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], *parameters: np.ndarray) -> np.ndarray:
        return simulate(self.mixture(*(own[None] for own in parameters)), 0, int(np.prod(shape[:-1])), rng)[0]

    def _prepared(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The kernel's columns and offsets, and each row's log Jacobian back to the user's units."""
        priors, rows = self.priors, Chunk.of(self.priors.columns(values))
        offsets = noise_offsets(priors.record().box[1], priors.n_components, rows)
        return (
            rows.columns,
            np.broadcast_to(offsets, (len(offsets), rows.stop)) if offsets.size else offsets,
            priors.transform.log_jacobian(rows),
        )

    def logp(self, value: Any, weights: Any, means: Any, covariances: Any, *more: Any) -> Any:
        (center, scale, _), given = self.priors.transform, dict(zip(self.names, more, strict=True))
        columns, offsets, log_jacobian = Call(self._prepared, (None, None), (None, None), (None,))(value)
        absent = pt.isnan(means[:, :1])
        log_weights = pt.switch(absent, -np.inf, log_of(weights / weights.sum())[:, None])
        means = pt.switch(absent, 0.0, (means - center) / scale)
        covariances = pt.switch(absent[..., None], np.eye(len(scale)), covariances / np.outer(scale, scale))
        if (odds := given.get("noise_odds")) is not None:
            log_weights = pt.concatenate([log_weights, pt.log(odds)[None, None]]) - pt.log1p(odds) + offsets
        rounding, tail = self.priors.record().rounding, given.get("tail_degrees", np.inf)
        return log_densities(columns, log_weights, means, covariances, rounding, tail) + log_jacobian


def _scalar(name: str, prior: float | Gamma) -> Any:
    if not isinstance(prior, Gamma):
        return np.float64(prior)
    shape, rate, floor = np.array(prior)
    return ShiftedGamma().variable(name, shape, rate, floor) if floor else pm.Gamma(name, shape, rate)


def _weights(priors: Priors) -> Any:
    concentration, k = _scalar("concentration", priors.concentration), priors.n_components
    if k == 1:
        return pm.Deterministic("weights", pt.ones(1), dims="cluster")
    if priors.weights == "dirichlet_process":
        return pm.StickBreakingWeights("weights", concentration, k - 1, size=(), dims="cluster")
    return pm.Dirichlet("weights", concentration * np.ones(k), size=(), dims="cluster")


def _typical(priors: Priors, dims: tuple[str, ...]) -> Any:
    """The typical covariance: a matrix, or else its diagonal (d,)."""
    prior, name = priors.record(), "typical_covariance"
    center, degrees = priors.transform.linear.inverse_covariances(prior.center), np.float64(prior.center_degrees)
    if prior.family == FULL:
        return pm.Wishart(name, int(degrees), center / degrees, size=(), dims=dims) if degrees else pt.constant(center)
    if not degrees:
        return pt.constant(np.diag(center))
    if prior.family == IDENTITY:
        return pm.Gamma(name, degrees * prior.d / 2, degrees * prior.d / 2 / center[0, 0]) * np.ones(prior.d)
    return pm.Gamma(name, degrees / 2, degrees / 2 / np.diag(center), size=prior.d, dims=dims)


def _covariances(priors: Priors) -> Any:
    prior, dims = priors.record(), part_dimensions(priors)
    k, d, full, eta = prior.slots, prior.d, prior.family == FULL, np.float64(prior.eta)
    degrees, typical = (
        _scalar("degrees_of_freedom", priors.degrees_of_freedom),
        _typical(priors, dims["typical_covariance"]),
    )
    where = {name: {"dims": own or None, "size": (k,) * ("cluster" in own)} for name, own in dims.items()}
    shapes = pt.ones(d)
    if "shapes" in dims:
        law = (LKJShape if eta else InverseWishartShape)(d, full)
        shapes = law.variable("shapes", eta or degrees, typical, **where["shapes"])
    if prior.own_volume != prior.own_form:
        volume = pt.exp(log_det(typical, full) / d)
    elif eta and full:
        volume = pt.exp(pt.log(diagonal(typical) / diagonal(shapes)).mean(axis=-1))
    else:
        volume = trace_ratio(typical, shapes, full) / d
    if eta:
        volumes = pm.LogNormal("volumes", pt.log(volume), np.sqrt(LOG_VARIANCE_SPREAD / d), **where["volumes"])
    else:
        volumes = pm.InverseGamma("volumes", degrees * d / 2, degrees * d / 2 * volume, **where["volumes"])
    if "orientations" in dims:
        axes = UniformRotation(d).variable("orientations", prior.frame, **where["orientations"])
        shapes = (axes * shapes[..., None, :]) @ axes.mT
    elif not full:
        shapes = shapes[..., None] * np.eye(d)
    covariances = pt.broadcast_to(volumes[..., None, None] * shapes, (k, d, d))
    return pm.Deterministic("covariances", covariances, dims=DIMENSIONS["covariances"])


def _apart(priors: Priors, values: np.ndarray) -> np.ndarray:
    """Means (K, d) for PyMC's samplers to start from: the prior's if they differ, or else rows along the main axis."""
    if priors.mean.ndim > 1:
        return priors.mean
    rows = np.nan_to_num(priors.transform.forward(values[:: -(-len(values) // 10_000)]))
    order = np.argsort(rows @ np.linalg.svd(rows, full_matrices=False)[2][0])
    places = (np.arange(priors.n_components) + 0.5) / priors.n_components * len(rows)
    return priors.transform.linear.inverse(rows[order[places.astype(int)]])


@builds_graph
def build_model(priors: Priors, values: np.ndarray, index: pd.Index) -> pm.Model:
    """The model for the rows ``values`` (n, d), in the user's units and with NaN for missing cells."""
    with pm.Model(coords=coords_of(priors) | {"row": index.to_flat_index()}, model=None) as model:
        weights, covariances, law = _weights(priors), _covariances(priors), TableLaw(priors)
        spread = covariances / _scalar("mean_precision", priors.mean_precision)
        means = ClusterMeans(_apart(priors, values)).variable("means", priors.mean, spread, dims=DIMENSIONS["means"])
        if powers := priors.transform.powers:
            undo = Call(lambda values: [powers.inverse(values)], means.type.shape)
            pm.Deterministic("medians", undo(means)[0], dims=DIMENSIONS["means"])
        more = [_scalar(name, getattr(priors, name)) for name in law.names]
        # A constant, because PyMC would give each NaN of an array a free variable; the kernel integrates them out.
        table = pt.constant(np.array(values, dtype=float))
        law.variable("x", weights, means, covariances, *more, size=len(values), dims=("row", "feature"), observed=table)
    _BUILT[model] = set(map(id, model.named_vars.values()))
    return model


def is_changed(model: pm.Model) -> bool:
    """Whether a model is any other than one that `build_model` gave, as it gave it."""
    return _BUILT.get(model) != set(map(id, model.named_vars.values()))
