"""Each mixture's weights, means, deviations and correlations, in one layout."""

import numpy as np
import pandas as pd

from bayesmix.core.estimator import MixtureEstimator
from bayesmix.em.resampling import Bootstrap
from bayesmix.posterior.tables import parameter_table

_ORDER = ["weight", "size", "mean", "sd", "correlation"]


def estimates_of(fit: MixtureEstimator, ci_prob: float, bootstrap: Bootstrap | None = None) -> pd.DataFrame:
    """`estimate` by cluster, parameter and column, with `lower` and `upper` from a posterior or a bootstrap."""
    clusters, names = fit.clusters(), fit.header_.names
    table = parameter_table(clusters, names, ci_prob).rename(columns={"mean": "estimate"})
    spread = table if bootstrap is None else parameter_table(bootstrap.mixture, names, ci_prob)
    return table[["estimate"]].join(spread[["lower", "upper"] if bootstrap or fit.mixture_.n_draws > 1 else []])


def side_by_side(tables: dict[str, pd.DataFrame], numbers: dict[str, np.ndarray]) -> pd.DataFrame:
    """Several `estimates_of` under the clusters' common numbers."""
    renamed = {name: table.rename(dict(enumerate(numbers[name])), level="cluster") for name, table in tables.items()}
    joined = pd.concat(renamed, axis=1, names=["fit", None], sort=False)
    kinds = pd.Index(_ORDER).get_indexer(joined.index.get_level_values("parameter"))
    return joined.iloc[np.lexsort([kinds, joined.index.get_level_values("cluster")])]
