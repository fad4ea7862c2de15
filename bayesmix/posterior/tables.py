"""Posterior summaries as labelled tables."""

import numpy as np
import pandas as pd

from bayesmix.core.arguments import tails
from bayesmix.core.display import NotedFrame
from bayesmix.mixture.records import Mixture


class ApproximateFrame(NotedFrame):
    """ADVI's results, which say so when they are shown."""

    def _note(self) -> str:
        return "Approximate (ADVI): intervals can be too narrow and the count too sure."


def flagged(table: pd.DataFrame, approximate: bool) -> pd.DataFrame:
    """A table that records whether it is approximate, and if so says it when shown."""
    attrs = table.attrs | {"approximate": approximate}
    table = ApproximateFrame(table) if approximate else table
    table.attrs = attrs
    return table


def count_probabilities(counts: np.ndarray) -> pd.Series:
    """The share of draws with each number of clusters, from the smallest drawn to the largest."""
    tally = np.bincount(counts.ravel())[counts.min() :]
    index = pd.Index(np.arange(counts.min(), counts.max() + 1), name="n_clusters")
    return pd.Series(tally / counts.size, index, name="probability")


def membership_table(intervals: np.ndarray, index: pd.Index, labels: np.ndarray) -> pd.DataFrame:
    """One line per row and cluster, from the mean and bounds (rows, clusters, 3) of clusters with these `labels`."""
    columns = {"row": index.to_flat_index().repeat(len(labels)), "cluster": np.tile(labels, len(index))}
    return pd.DataFrame(columns | dict(zip(("mean", "lower", "upper"), intervals.reshape(-1, 3).T, strict=True)))


def parameter_table(clusters: Mixture, names: list[str], ci_prob: float) -> pd.DataFrame:
    """The posterior mean, standard deviation and equal-tailed interval of each cluster's parameters.

    Covariances are given as standard deviations and correlations, which are easier to read.
    """
    clusters = clusters.local().measured()
    deviations = np.sqrt(np.diagonal(clusters.covariances, axis1=2, axis2=3))
    first, second = np.triu_indices(len(names), 1)
    correlations = clusters.covariances[..., first, second] / deviations[..., first] / deviations[..., second]
    labels = [("weight", ""), ("size", ""), *((kind, name) for kind in ("mean", "sd") for name in names)]
    parts = [clusters.weights[..., None], clusters.sizes[..., None], clusters.means, deviations]
    if np.nan_to_num(correlations).any():
        labels += [("correlation", f"{names[i]}, {names[j]}") for i, j in zip(first, second, strict=True)]
        parts.append(correlations)
    if clusters.coding and clusters.levels is not None:
        labels += [("probability", name) for name in clusters.coding.level_names[: clusters.coding.bounds[-1]]]
        parts.append(clusters.levels[..., : clusters.coding.bounds[-1]])
    values = np.concatenate(parts, axis=2).reshape(len(deviations), -1)
    lower, upper = np.quantile(values, tails(ci_prob), axis=0)
    index = [(k, *label) for k in range(deviations.shape[1]) for label in labels]
    return pd.DataFrame(
        {"mean": values.mean(axis=0), "sd": values.std(axis=0), "lower": lower, "upper": upper},
        pd.MultiIndex.from_tuples(index, names=["cluster", "parameter", "column"]),
    )


def spanning(table: pd.DataFrame, other: Mixture, names: list[str], ci_prob: float) -> pd.DataFrame:
    """A `parameter_table` whose intervals also span those of the same clusters in an `other` mode.

    A cluster that is mostly empty there has only a weight and a size.
    """
    is_present = (other.sizes > 0).mean(axis=0) > 0.5
    is_whole = (other.sizes[:, is_present] > 0).all(axis=1)
    own = parameter_table(other.take(is_whole) if is_whole.any() else other, names, ci_prob).reindex(table.index)
    clusters, parameters = (table.index.get_level_values(level) for level in ("cluster", "parameter"))
    own.loc[~(is_present[clusters] | parameters.isin(["weight", "size"]))] = np.nan
    return table.assign(lower=np.fmin(table["lower"], own["lower"]), upper=np.fmax(table["upper"], own["upper"]))


def cell_table(cells: np.ndarray, absent: np.ndarray, index: pd.Index, names: list[str]) -> pd.DataFrame:
    """One line per missing cell, from the mean and bounds (3, rows, d) of every cell."""
    rows, columns = np.nonzero(absent)
    labels = {"row": index.to_flat_index()[rows], "column": np.array(names)[columns]}
    return pd.DataFrame(labels | dict(zip(("mean", "lower", "upper"), cells[:, rows, columns], strict=True)))
