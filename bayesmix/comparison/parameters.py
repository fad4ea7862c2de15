"""Each mixture's weights, means, deviations and correlations, in one layout."""

import numpy as np
import pandas as pd

from bayesmix.bayes.estimator import BayesianGaussianMixture
from bayesmix.comparison.clusterings import Mixture
from bayesmix.em.estimator import GaussianMixture
from bayesmix.em.resampling import Bootstrap
from bayesmix.posterior.records import Draws
from bayesmix.posterior.tables import parameter_table

_ORDER = ["weight", "size", "mean", "sd", "correlation"]


def _as_draws(fits: list[GaussianMixture]) -> Draws:
    weights, means, covariances = (
        np.array([getattr(fit, name) for fit in fits]) for name in ("weights_", "means_", "full_covariances_")
    )
    return Draws(weights, means, covariances, weights * fits[0].n_samples_)


def estimates_of(fit: Mixture, ci_prob: float, bootstrap: Bootstrap | None = None) -> pd.DataFrame:
    """`estimate` by cluster, parameter and column, with `lower` and `upper` from a posterior or a bootstrap."""
    if isinstance(fit, BayesianGaussianMixture):
        return pd.DataFrame(fit.summary(ci_prob)).drop(columns="sd").rename(columns={"mean": "estimate"})
    table = parameter_table(_as_draws([fit]), fit._column_names(), ci_prob)["mean"].to_frame("estimate")
    if bootstrap is None:
        return table
    return table.join(
        parameter_table(_as_draws(bootstrap.replicates), fit._column_names(), ci_prob)[["lower", "upper"]]
    )


def side_by_side(tables: dict[str, pd.DataFrame], numbers: dict[str, np.ndarray]) -> pd.DataFrame:
    """Several `estimates_of` under the clusters' common numbers."""
    renamed = {name: table.rename(dict(enumerate(numbers[name])), level="cluster") for name, table in tables.items()}
    joined = pd.concat(renamed, axis=1, names=["fit", None], sort=False)
    kinds = pd.Index(_ORDER).get_indexer(joined.index.get_level_values("parameter"))
    return joined.iloc[np.lexsort([kinds, joined.index.get_level_values("cluster")])]
