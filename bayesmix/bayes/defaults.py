"""From the estimator's arguments to its `Priors`: checking those given, and setting the rest from the data."""

from typing import Any

import numpy as np

from bayesmix.bayes.density.records import FULL
from bayesmix.bayes.hyperpriors import Gamma, number_or_gamma
from bayesmix.bayes.partitions import PartitionPrior, partition_prior
from bayesmix.bayes.priors import Priors, shape_and_rotation
from bayesmix.core.arguments import check_array, check_choice, check_number, check_positive_definite
from bayesmix.data.prepare import Data
from bayesmix.data.rounding import needed_steps, working_steps
from bayesmix.em.noise import noise_box
from bayesmix.em.rows import Rows
from bayesmix.mixture.forms import Form
from bayesmix.mixture.structures import Structure

# docs/models.md gives the reasons for these defaults.
COVARIANCE_PRIORS = ("wishart", "lkj")
_CLUSTER_SHARE = 0.5  # Of the data's covariance: the prior guess at a cluster's.
_TAIL_DEGREES = Gamma(2.0, 0.1, 1.0)
_NOISE_ODDS = Gamma(1.0, 20.0)


def default_mean_precision(d: int, n: float) -> Gamma:
    """The hyperprior on how far the means spread, for `n` rows.

    A wide spread charges each cluster much, which keeps slight misfit from becoming clusters. In a small sample it
    would hide clear groups.
    """
    return Gamma(1.0, float(np.interp(n, [100, 250], [40, 200 * d])))


def default_degrees(shape_kind: int, d: int) -> Gamma:
    """The hyperprior on how alike the clusters' covariances are."""
    return Gamma(1.0, 1 / (2 * d + 2), d + 1.0) if shape_kind == FULL else Gamma(1.0, 1 / (d + 1), 1.0)


def robust_moments(data: Data) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance in the user's units, with far outliers drawn in so that they do not set the prior."""
    if not data.d:
        return np.zeros(0), np.zeros((0, 0))
    low, high = np.nanquantile(data.columns, [0.05, 0.95], axis=1, keepdims=True)
    reach = np.where(high > low, 3 * (high - low), np.inf)
    columns = np.clip(data.columns, low - reach, high + reach)
    mean = np.nanmean(columns, axis=1)
    columns -= mean[:, None]
    observed = np.sqrt((~np.isnan(columns)).sum(axis=1))
    np.nan_to_num(columns, copy=False)
    covariance = columns @ columns.T / np.outer(observed, observed)
    covariance += np.diag(1e-9 * np.diag(covariance))
    return data.transform.linear.inverse(mean), data.transform.linear.inverse_covariances(covariance)


def _given_mean(value: Any, data: Data, fixed_count: int) -> np.ndarray:
    """`mean_prior` after any powers: one for all clusters, or a row for each of a `fixed_count`."""
    value = data.header.arrange("mean_prior", value)
    rows = np.shape(np.asarray(value, dtype=object))[:-1]
    if len(rows) == 1 and rows[0] not in (1, fixed_count):
        raise ValueError(
            f"mean_prior has a row for each of {rows[0]} clusters. That needs n_components={rows[0]} and "
            "weight_concentration_prior_type='dirichlet_distribution'."
        )
    mean = check_array("mean_prior", value, (*rows[:1], data.d))
    mean = mean[0] if rows == (1,) else mean
    return data.transform.powers.forward(mean) if data.transform.powers else mean


def _given_scale(value: Any, data: Data) -> np.ndarray:
    """`covariance_prior` as a matrix. As in scikit-learn, a number or a vector stands for a diagonal."""
    value, d = data.header.arrange("covariance_prior", value, square=True), data.d
    if np.isscalar(value):
        value = check_number("covariance_prior", value) * np.eye(d)
    elif all(np.isscalar(entry) for entry in np.atleast_1d(np.asarray(value, dtype=object))):
        value = np.diag(check_array("covariance_prior", value, (d,)))
    value, transform = check_positive_definite("covariance_prior", value, d), data.transform
    return transform.linear.inverse_covariances(transform.forward_covariances(value)) if transform.powers else value


def resolve_concentration(options: dict[str, Any]) -> tuple[PartitionPrior, float | Gamma]:
    """The kind of weight prior and its concentration, from the estimator's arguments."""
    name = "weight_concentration_prior"
    partition = partition_prior(options[f"{name}_type"])
    if options[name] is None:
        return partition, partition.default_concentration
    return partition, number_or_gamma(name, options[name])


def resolve_priors(options: dict[str, Any], data: Data, structure: Structure, n_components: int) -> Priors:
    """Check the estimator's prior arguments, and set from the data those left at None."""
    d, shape_kind = data.d, shape_and_rotation(structure)[0]
    partition, concentration = resolve_concentration(options)
    lkj = check_choice("covariance_prior_type", options["covariance_prior_type"], COVARIANCE_PRIORS) == "lkj"
    if lkj and shape_kind != FULL and d > 1:
        raise ValueError(
            f"covariance_prior_type='lkj' is a prior on free correlations, which {structure.code} does not have. "
            "Use EEE, VEE, EVV or VVV, or covariance_prior_type='wishart'."
        )
    mean_precision = options["mean_precision_prior"]
    mean_precision = (
        default_mean_precision(d, data.columns.shape[1])
        if mean_precision is None
        else number_or_gamma("mean_precision_prior", mean_precision)
    )
    degrees, scale = options["degrees_of_freedom_prior"], options["covariance_prior"]
    mean, covariance = robust_moments(data)
    if options["mean_prior"] is not None:
        mean = _given_mean(options["mean_prior"], data, 0 if partition.infers_count else n_components)
    form = Form.of(options["family"], options["transform"], options["noise"])
    box = noise_box(Rows(data.chunk), data, form.noise)
    if degrees is not None:
        if lkj:
            raise ValueError("degrees_of_freedom_prior belongs to the Wishart prior. With 'lkj', set lkj_eta instead.")
        degrees = check_number("degrees_of_freedom_prior", degrees, d - 1 if shape_kind == FULL else 0)
    typical, typical_degrees, units = _CLUSTER_SHARE * covariance, 0.0, data.transform.scale
    resolution = units * working_steps(data.columns, data.resolution / units, data.deviations / units)
    if not d:
        if form.family == "t":
            raise ValueError("family='t' needs a numeric column. Leave it out.")
        mean_precision, degrees, lkj = 1.0, 1.0, False
    elif lkj:
        degrees = d + 1.0  # Only the sampler's proposals use it.
        typical = np.diag(np.diag(typical / 2 if scale is None else _given_scale(scale, data)))
    elif scale is None:
        typical_degrees = d + 0.0 if shape_kind == FULL else 1.0
    else:
        degrees, scale = degrees or d + 2.0, _given_scale(scale, data)
        typical, resolution = scale / degrees, needed_steps(data.columns, resolution, scale, degrees)
    return Priors(
        covariance_type=structure.code,
        n_components=n_components,
        weights=partition.name,
        concentration=concentration,
        mean_precision=mean_precision,
        degrees_of_freedom=degrees or default_degrees(shape_kind, d),
        mean=mean,
        typical_covariance=typical,
        typical_degrees=typical_degrees,
        lkj_eta=check_number("lkj_eta", options["lkj_eta"]) * lkj,
        resolution=resolution,
        dithered=data.missing,
        names=tuple(data.header.names),
        transform=data.transform,
        tail_degrees=_TAIL_DEGREES if form.family == "t" else None,
        noise_odds=_NOISE_ODDS if form.noise else None,
        noise_box=np.array([data.transform.linear.inverse(box[0]), box[1] * units]) if form.noise else box,
        coding=data.coding,
        level_strength=None
        if options["level_prior"] is None
        else check_number("level_prior", options["level_prior"], 1e-3),
    )
