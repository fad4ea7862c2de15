"""From the estimator's arguments to its `Priors`: checking those given, and setting the rest from the data."""

from typing import Any

import numpy as np

from bayesmix.bayes.components import resolve_components
from bayesmix.bayes.covariances import resolve_covariance_prior
from bayesmix.bayes.hyperpriors import Gamma, number_or_gamma
from bayesmix.bayes.means import resolve_mean_prior
from bayesmix.bayes.partitions import PartitionPrior, partition_prior
from bayesmix.bayes.priors import Priors
from bayesmix.core.arguments import check_number
from bayesmix.data.prepare import Data
from bayesmix.mixture.structures import Structure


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


def resolve_concentration(options: dict[str, Any]) -> tuple[PartitionPrior, float | Gamma]:
    """The kind of weight prior and its concentration, from the estimator's arguments."""
    name = "weight_concentration_prior"
    partition = partition_prior(options[f"{name}_type"])
    if options[name] is None:
        return partition, partition.default_concentration
    return partition, number_or_gamma(name, options[name])


def resolve_priors(options: dict[str, Any], data: Data, structure: Structure, n_components: int) -> Priors:
    """Check the estimator's prior arguments, and set from the data those left at None."""
    partition, concentration = resolve_concentration(options)
    mean, covariance = robust_moments(data)
    fields = resolve_mean_prior(options, data, mean, 0 if partition.infers_count else n_components)
    fields |= resolve_covariance_prior(options, data, structure, covariance)
    fields |= resolve_components(options, data)
    if options["level_prior"] is not None:
        fields["level_strength"] = check_number("level_prior", options["level_prior"], 1e-3)
    return Priors(
        n_components=n_components,
        weights=partition.name,
        concentration=concentration,
        dithered=data.missing,
        names=tuple(data.header.names),
        transform=data.transform,
        coding=data.coding,
        **fields,
    )
