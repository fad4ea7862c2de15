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

from bayesmix.bayes.density.covariances import LOG_VARIANCE_SPREAD
from bayesmix.bayes.density.records import FULL, IDENTITY
from bayesmix.bayes.draws import offsets_of
from bayesmix.bayes.hyperpriors import Gamma
from bayesmix.bayes.laws import (
    ClusterMeans,
    InverseWishartShape,
    KnownFirst,
    LKJShape,
    ShiftedGamma,
    UniformRotation,
    diagonal,
    log_det,
    trace_ratio,
)
from bayesmix.bayes.priors import Priors
from bayesmix.bayes.tree import coords_of, level_parts, part_dimensions, row_coords
from bayesmix.data.chunk import NO_LIMITS
from bayesmix.mixture.records import Mixture, Noise
from bayesmix.mixture.simulation import simulate
from bayesmix.posterior.groups import DIMENSIONS
from bayesmix.pymc.distribution import MixtureLaw, log_of
from bayesmix.pymc.likelihood import log_densities
from bayesmix.sampling.ops import Call
from bayesmix.sampling.settings import builds_graph

_BUILT = WeakKeyDictionary[pm.Model, set[int]]()  # The ids of each model's variables, as it was handed out.


class TableLaw(MixtureLaw):
    """The rows in the user's units, with any rounding, powers and heaps.

    Any probabilities of levels, degrees of freedom and odds of noise are the last parameters. A component whose
    parameters are NaN is left out, as an empty one is in a fit's tree. There the weights also sum to what noise leaves,
    so they are rescaled.
    """

    def __init__(self, priors: Priors) -> None:
        self.priors, scalars = priors, [name for name in ("tail_degrees", "noise_odds") if getattr(priors, name)]
        self.names = ["levels"] * bool(priors.coding and priors.coding.size) + scalars
        more = ",(k,l)" * ("levels" in self.names) + ",()" * len(scalars)
        self.signature = self.signature.replace("->(d)", f"{more}->(e)")

    def support_point(self, weights: Any, means: Any, *more: Any) -> Any:
        (names,) = row_coords(self.priors).values()
        return pt.concatenate([weights @ means, np.zeros(len(names) - len(self.priors.names))])

    def mixture(self, weights: np.ndarray, means: np.ndarray, covariances: np.ndarray, *more: np.ndarray) -> Mixture:
        given, coding = dict(zip(self.names, more, strict=True)), self.priors.coding
        odds, levels = given.get("noise_odds", np.zeros(len(weights))), given.get("levels", means[..., :0])
        noise = Noise(odds / (1 + odds), *self.priors.noise_box) if self.priors.noise_odds else None
        absent = np.isnan(means.sum(axis=-1) + levels.sum(axis=-1))
        weights = np.where(absent, 0, weights.clip(0)) / weights.sum(axis=1, keepdims=True) / (1 + odds[:, None])
        mixture = (
            super().mixture(weights, means, covariances)._replace(levels=levels if coding else None, coding=coding)
        )
        return mixture._replace(noise=noise, tails=given.get("tail_degrees"), powers=self.priors.transform.powers)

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


def _scalar(name: str, prior: float | Gamma) -> Any:
    if not isinstance(prior, Gamma):
        return np.float64(prior)
    shape, rate, floor = np.array(prior)
    return ShiftedGamma().variable(name, shape, rate, floor) if floor else pm.Gamma(name, shape, rate)


def _weights(priors: Priors) -> Any:
    concentration, k = _scalar("concentration", priors.concentration), priors.n_components
    if k == 1:
        return pm.Deterministic("weights", pt.ones(1), dims="cluster")
    if priors.weights == "dirichlet_process" and priors.named:
        return KnownFirst(priors.named, k).variable("weights", concentration, dims="cluster")
    if priors.weights == "dirichlet_process":
        return pm.StickBreakingWeights("weights", concentration, k - 1, size=(), dims="cluster")
    return pm.Dirichlet("weights", concentration * np.ones(k), size=(), dims="cluster")


def _typical(priors: Priors, dims: tuple[str, ...]) -> Any:
    """The typical covariance: a matrix, or else its diagonal (d,)."""
    prior, name = priors.record(), "typical_covariance"
    center, degrees = priors.transform.linear.inverse_covariances(prior.center), np.float64(prior.center_degrees)
    if prior.shape_kind == FULL:
        return pm.Wishart(name, int(degrees), center / degrees, size=(), dims=dims) if degrees else pt.constant(center)
    if not degrees:
        return pt.constant(np.diag(center))
    if prior.shape_kind == IDENTITY:
        return pm.Gamma(name, degrees * prior.d / 2, degrees * prior.d / 2 / center[0, 0]) * np.ones(prior.d)
    return pm.Gamma(name, degrees / 2, degrees / 2 / np.diag(center), size=prior.d, dims=dims)


def _covariances(priors: Priors) -> Any:
    prior, dims = priors.record(), part_dimensions(priors)
    k, d, full, eta = prior.slots, prior.d, prior.shape_kind == FULL, np.float64(prior.eta)
    degrees, typical = (
        _scalar("degrees_of_freedom", priors.degrees_of_freedom),
        _typical(priors, dims["typical_covariance"]),
    )
    where = {name: {"dims": own or None, "size": (k,) * ("cluster" in own)} for name, own in dims.items()}
    shapes = pt.ones(d)
    if "shapes" in dims:
        law = (LKJShape if eta else InverseWishartShape)(d, full)
        shapes = law.variable("shapes", eta or degrees, typical, **where["shapes"])
    if prior.own_volume != prior.own_shape:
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


def _numeric(priors: Priors, values: np.ndarray) -> tuple[Any, Any]:
    """The means and the covariances."""
    if not priors.names:
        return np.zeros((priors.n_components, 0)), np.zeros((priors.n_components, 0, 0))
    spread = (covariances := _covariances(priors)) / _scalar("mean_precision", priors.mean_precision)
    means = ClusterMeans(_apart(priors, values)).variable("means", priors.mean, spread, dims=DIMENSIONS["means"])
    if powers := priors.transform.powers:
        undo = Call(lambda values: [powers.inverse(values)], means.type.shape)
        pm.Deterministic("medians", undo(means)[0], dims=DIMENSIONS["means"])
    return means, covariances


def _apart(priors: Priors, values: np.ndarray) -> np.ndarray:
    """Means (K, d) for PyMC's samplers to start from: the prior's if they differ, or else rows along the main axis."""
    if priors.mean.ndim > 1:
        return priors.mean
    rows = np.nan_to_num(priors.transform.forward(values[:: -(-len(values) // 10_000), : len(priors.names)]))
    order = np.argsort(rows @ np.linalg.svd(rows, full_matrices=False)[2][0])
    places = (np.arange(priors.n_components) + 0.5) / priors.n_components * len(rows)
    return priors.transform.linear.inverse(rows[order[places.astype(int)]])


@builds_graph
def build_model(priors: Priors, values: np.ndarray, index: pd.Index) -> pm.Model:
    """The model for these rows, in the user's units and with NaN for missing cells."""
    along = {"row": index.to_flat_index()} | row_coords(priors)
    with pm.Model(coords=coords_of(priors) | along, model=None) as model:
        weights, (means, covariances), law = _weights(priors), _numeric(priors, values), TableLaw(priors)
        more = [_levels(priors) if name == "levels" else _scalar(name, getattr(priors, name)) for name in law.names]
        # A constant, because PyMC would give each NaN of an array a free variable; the kernel integrates them out.
        table = pt.constant(np.array(values, dtype=float))
        law.variable("x", weights, means, covariances, *more, size=len(values), dims=tuple(along), observed=table)
    _BUILT[model] = set(map(id, model.named_vars.values()))
    return model


def is_changed(model: pm.Model) -> bool:
    """Whether a model is any other than one that `build_model` gave, as it gave it."""
    return _BUILT.get(model) != set(map(id, model.named_vars.values()))
