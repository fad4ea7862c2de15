"""The prior on the covariances as users state and read it, and the parts in which a posterior shows them.

`bayesmix.bayes.density.covariances` is its compiled side. docs/models.md gives the reasons for the defaults.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayesmix.bayes.density.records import DIAGONAL, FIXED_AXES, FULL, IDENTITY, OWN_AXES, SHARED_AXES
from bayesmix.bayes.hyperpriors import Gamma, crowding, number_or_gamma, stated
from bayesmix.core.arguments import check_array, check_choice, check_number, check_positive_definite
from bayesmix.data.prepare import Data
from bayesmix.data.rounding import needed_steps, working_steps
from bayesmix.mixture.records import Mixture
from bayesmix.mixture.structures import Structure

if TYPE_CHECKING:
    from bayesmix.bayes.priors import Priors

COVARIANCE_PRIORS = ("wishart", "lkj")
_CLUSTER_SHARE = 0.5  # Of the data's covariance: the prior guess at a cluster's.


def _shape_and_rotation(structure: Structure) -> tuple[int, int]:
    """The kind of shape, and who owns the axes."""
    if structure.shape == "I":
        return IDENTITY, FIXED_AXES
    if structure.orientation == structure.shape:
        return FULL, FIXED_AXES
    return DIAGONAL, {"I": FIXED_AXES, "E": SHARED_AXES, "V": OWN_AXES}[structure.orientation]


def default_degrees(shape_kind: int, d: int) -> Gamma:
    """The hyperprior on how alike the clusters' covariances are.

    A full covariance is lent at least one row for every eight of its correlations. With less, a cluster of a few rows
    in many columns fits accidents, and the posterior falls into many pieces.
    """
    if shape_kind == FULL:
        return Gamma(1.0, 1 / (2 * d + 2), d + 1 + d * (d - 1) / 16)
    return Gamma(1.0, 1 / (d + 1), 1.0)


def _given_degrees(value: Any, d: int, shape_kind: int, is_scale_given: bool) -> float | Gamma:
    """`degrees_of_freedom_prior` as a number, or as the hyperprior on what they have beyond d + 1, or beyond 1."""
    name = "degrees_of_freedom_prior"
    if np.ndim(value) == 0:
        return check_number(name, value, d - 1 if shape_kind == FULL else 0)
    if is_scale_given:
        raise ValueError(f"With covariance_prior, {name} must be a number, and not the (shape, rate) of a hyperprior.")
    hyperprior = number_or_gamma(name, value)
    assert isinstance(hyperprior, Gamma)
    return hyperprior._replace(floor=d + 1.0 if shape_kind == FULL else 1.0)


def _given_scale(value: Any, data: Data) -> np.ndarray:
    """`covariance_prior` as a matrix. As in scikit-learn, a number or a vector stands for a diagonal."""
    value, d = data.header.arrange("covariance_prior", value, square=True), data.d
    if np.isscalar(value):
        value = check_number("covariance_prior", value) * np.eye(d)
    elif all(np.isscalar(entry) for entry in np.atleast_1d(np.asarray(value, dtype=object))):
        value = np.diag(check_array("covariance_prior", value, (d,)))
    value, transform = check_positive_definite("covariance_prior", value, d), data.transform
    return transform.linear.inverse_covariances(transform.forward_covariances(value)) if transform.powers else value


def resolve_covariance_prior(
    options: dict[str, Any], data: Data, structure: Structure, data_covariance: np.ndarray
) -> dict[str, Any]:
    """The covariances' fields of `Priors`, with the rounding steps that keep them from collapsing."""
    d, shape_kind = data.d, _shape_and_rotation(structure)[0]
    is_lkj = check_choice("covariance_prior_type", options["covariance_prior_type"], COVARIANCE_PRIORS) == "lkj"
    if is_lkj and shape_kind != FULL and d > 1:
        raise ValueError(
            f"covariance_prior_type='lkj' is a prior on free correlations, which {structure.code} does not have. "
            "Use EEE, VEE, EVV or VVV, or covariance_prior_type='wishart'."
        )
    degrees, scale = options["degrees_of_freedom_prior"], options["covariance_prior"]
    if degrees is not None:
        if is_lkj:
            raise ValueError("degrees_of_freedom_prior belongs to the Wishart prior. With 'lkj', set lkj_eta instead.")
        degrees = _given_degrees(degrees, d, shape_kind, is_scale_given=scale is not None)
    eta = check_number("lkj_eta", options["lkj_eta"])

    typical, typical_degrees, units = _CLUSTER_SHARE * data_covariance, 0.0, data.transform.scale
    resolution = units * working_steps(data.columns, data.resolution / units, data.deviations / units)
    if not d:
        degrees, is_lkj = 1.0, False
    elif is_lkj:
        degrees = d + 1.0  # Only the sampler's proposals use it.
        typical = np.diag(np.diag(typical / 2 if scale is None else _given_scale(scale, data)))
    elif scale is None:
        typical_degrees = float(d) if shape_kind == FULL else 1.0
        if shape_kind == FULL:
            # This hyperprior is worth d rows. Where that rivals the data, a guess that expects clusters would draw them
            # out of a single group, so it moves towards the covariance of all the rows.
            typical = _CLUSTER_SHARE ** (1 / (1 + crowding(d, data.columns.shape[1]))) * data_covariance
    else:
        degrees, scale = degrees or d + 2.0, _given_scale(scale, data)
        typical, resolution = scale / degrees, needed_steps(data.columns, resolution, scale, degrees)
    return {
        "covariance_type": structure.code,
        "degrees_of_freedom": degrees or default_degrees(shape_kind, d),
        "typical_covariance": typical,
        "typical_degrees": typical_degrees,
        "lkj_eta": eta if is_lkj else 0.0,
        "resolution": resolution,
    }


def scaled_covariance_prior(priors: "Priors") -> dict[str, Any]:
    """The covariances' fields of `ScaledPrior`."""
    d, structure = len(priors.names), priors.structure
    shape_kind, rotation = _shape_and_rotation(structure)
    center, frame = priors.transform.linear.forward_covariances(priors.typical_covariance), np.eye(d)
    if rotation != FIXED_AXES:
        values, vectors = np.linalg.eigh(center)
        if priors.typical_degrees:
            values[:] = values.mean()
        center, frame = np.diag(np.maximum(values[::-1], 1e-14 * values[-1])), vectors[:, ::-1].copy()
    elif shape_kind == DIAGONAL:
        center = np.diag(np.diag(center))
    elif shape_kind == IDENTITY:
        center = np.trace(center) / max(d, 1) * np.eye(d)
    own_volume = structure.volume == "V"
    return {
        "shape_kind": shape_kind,
        "rotation": rotation,
        "own_volume": own_volume,
        "own_shape": own_volume if shape_kind == IDENTITY else structure.shape == "V",
        "eta": float(priors.lkj_eta),
        "center_degrees": float(priors.typical_degrees),
        "center": np.ascontiguousarray(center),
        "frame": frame,
    }


def covariance_statements(priors: "Priors") -> dict[str, str]:
    """The covariances' lines of `Priors.statements`."""
    structure, words = priors.structure, {"E": "shared", "V": "per cluster", "I": "fixed"}
    lines = {
        "structure": f"= {structure.code}: volume {words[structure.volume]}, shape {words[structure.shape]}, "
        f"orientation {words[structure.orientation]}"
    }
    deviations = priors.by_column(np.sqrt(np.diag(priors.typical_covariance)))
    if priors.lkj_eta:
        lines["covariances"] = f"~ LKJ({priors.lkj_eta:g}) correlations, LogNormal(log median, 1) standard deviations"
        lines["median deviations"] = f"= {deviations}"
    else:
        lines["covariances"] = "~ InverseWishart(degrees of freedom, degrees of freedom x typical), in parts"
        lines["degrees of freedom"] = stated(priors.degrees_of_freedom)
        learnt = f"~ Wishart({priors.typical_degrees:g}), whose mean has" if priors.typical_degrees else "= fixed, with"
        lines["typical covariance"] = f"{learnt} standard deviations {deviations}"
    return lines


def part_dimensions(priors: "Priors") -> dict[str, tuple[str, ...]]:
    """The dimensions of the typical covariance, and of each part that the structure has."""
    if not priors.names:
        return {}

    def by_cluster(is_own: bool, dims: tuple[str, ...]) -> tuple[str, ...]:
        return ("cluster", *dims) if is_own else dims

    prior = priors.record()
    along = ("feature" if prior.rotation == FIXED_AXES else "principal_axis",)
    shape = {FULL: ("feature", "feature_bis"), DIAGONAL: along}.get(prior.shape_kind, ())
    found = {"typical_covariance": shape, "volumes": by_cluster(prior.own_volume, ())}
    if shape:
        found["shapes"] = by_cluster(prior.own_shape, shape)
    if prior.rotation != FIXED_AXES:
        found["orientations"] = by_cluster(prior.rotation == OWN_AXES, ("feature", *along))
    return found


def typical_draws(priors: "Priors", centers: np.ndarray) -> np.ndarray:
    """Scaled typical covariances (draws, d, d) in the user's units, with the dimensions of `part_dimensions`."""
    typical, shape_kind = priors.transform.linear.inverse_covariances(centers), _shape_and_rotation(priors.structure)[0]
    if shape_kind == FULL:
        return typical
    variances = np.diagonal(typical, axis1=1, axis2=2)
    return variances[:, 0] if shape_kind == IDENTITY else variances


def part_draws(draws: Mixture, name: str, dims: dict[str, tuple[str, ...]]) -> np.ndarray:
    """A part of the covariances. Principal axes go by decreasing variance, each with its largest entry positive."""
    used, d = draws.sizes > 0, draws.means.shape[-1]
    covariances = np.where(used[..., None, None], draws.covariances, np.eye(d))
    part = volumes = np.exp(np.linalg.slogdet(covariances)[1] / d)
    if name != "volumes":
        part = covariances / volumes[..., None, None]
    if name != "volumes" and "orientations" in dims:
        pooled = np.einsum("sk,skij->sij", used * draws.weights, covariances)[:, None]
        axes = np.linalg.eigh(covariances if "cluster" in dims["orientations"] else pooled)[1][..., ::-1]
        axes = axes * np.sign(np.take_along_axis(axes, np.abs(axes).argmax(axis=-2, keepdims=True), axis=-2))
        part = np.broadcast_to(axes, part.shape) if name == "orientations" else axes.mT @ part @ axes
    if name == "shapes" and "feature_bis" not in dims[name]:
        part = np.diagonal(part, axis1=-2, axis2=-1)
    if "cluster" in dims[name]:
        return np.where(np.expand_dims(used, tuple(range(2, part.ndim))), part, np.nan)
    return part[np.arange(len(part)), draws.sizes.argmax(axis=1)]
