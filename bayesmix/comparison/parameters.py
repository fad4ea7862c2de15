"""Each mixture's weights, means, deviations and correlations, in one layout."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from bayesmix.core.display import with_interval
from bayesmix.em.resampling import Bootstrap
from bayesmix.mixture.estimator import MixtureEstimator
from bayesmix.posterior.tables import parameter_table

_ORDER = ["weight", "size", "mean", "sd", "correlation", "probability"]


def estimates_of(fit: MixtureEstimator, ci_prob: float, bootstrap: Bootstrap | None = None) -> pd.DataFrame:
    """`estimate` by cluster, parameter and column, with `lower` and `upper` from a posterior or a bootstrap."""
    clusters, names = fit.clusters(), fit.header_.names
    table = parameter_table(clusters, names, ci_prob).rename(columns={"mean": "estimate"})
    spread = table if bootstrap is None else parameter_table(bootstrap.mixture, names, ci_prob)
    return table[["estimate"]].join(spread[["lower", "upper"] if bootstrap or fit.mixture_.n_draws > 1 else []])


def joined_estimates(tables: dict[str, pd.DataFrame], numbers: dict[str, np.ndarray]) -> pd.DataFrame:
    """Several `estimates_of` under the clusters' common numbers."""
    renamed = {name: table.rename(dict(enumerate(numbers[name])), level="cluster") for name, table in tables.items()}
    joined = pd.concat(renamed, axis=1, names=["fit", None], sort=False)
    kinds = pd.Index(_ORDER).get_indexer(joined.index.get_level_values("parameter"))
    return joined.iloc[np.lexsort([kinds, joined.index.get_level_values("cluster")])]


def parameter_text(parameters: pd.DataFrame, kinds: Iterable[str] = ("weight", "mean", "probability")) -> pd.DataFrame:
    """Some kinds of parameter with one column of text for each fit, rounded to suit the clusters' spread."""
    shown = parameters.index.get_level_values("parameter")
    words = {plain: word for plain, word in (("mean", "median"), ("sd", "scale")) if word in shown}
    parameters = parameters.rename({word: plain for plain, word in words.items()}, level="parameter")
    estimates = parameters.xs("estimate", axis=1, level=1)
    deviations = estimates[estimates.index.isin(["sd"], level="parameter")].groupby("column").min().min(axis=1)
    parameters = parameters[parameters.index.isin(kinds, level="parameter")]
    spreads = {"weight": 0.05, "correlation": 0.5, "size": 50, "probability": 0.5}
    places = [spreads.get(parameter) or deviations[column] / 2 for _, parameter, column in parameters.index]
    texts = {}
    for name in estimates:
        values, lower, upper = parameters[name].reindex(columns=["estimate", "lower", "upper"]).to_numpy().T
        texts[name] = list(map(with_interval, values, lower, upper, places))
    return pd.DataFrame(texts, parameters.index).rename(words, level="parameter")
