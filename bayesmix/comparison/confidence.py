"""Rows of which EM is surer than the posterior allows."""

import numpy as np
import pandas as pd

from bayesmix.comparison.clusterings import Clustering
from bayesmix.core.arguments import tails
from bayesmix.mixture.matching import shared_rows
from bayesmix.mixture.predictor import Predictor
from bayesmix.mixture.records import RowTerms


def counterparts(first: Clustering, second: Clustering) -> np.ndarray:
    """Which clusters of two fits stand for each other, (first's, second's) booleans.

    One stands for another if either has most of its rows in the other, so a cluster that is merely split in two has
    both parts as counterparts.
    """
    shared = shared_rows(first.labels, second.labels, (len(first.names), len(second.names)))
    return (shared > 0) & (
        (shared == shared.max(axis=0, initial=0)) | (shared == shared.max(axis=1, keepdims=True, initial=0))
    )


def doubted_rows(
    em: Clustering, bayes: Clustering, values: np.ndarray, sure: float, doubt: float, ci_prob: float
) -> pd.DataFrame:
    """By position, the rows that EM gives at least `sure` while the credible interval reaches below `doubt`.

    The columns are the posterior `mean`, `lower` and `upper` of the probability of EM's cluster.
    """
    levels, rows = tails(ci_prob), np.flatnonzero((em.certainty >= sure) & (em.labels >= 0))
    members = counterparts(em, bayes)[em.labels[rows]]
    assert bayes.probabilities is not None
    means = (bayes.probabilities[rows, : members.shape[1]] * members).sum(axis=1)
    # By Markov's inequality, no row with a higher mean can have that much of its posterior below `doubt`.
    possible = means <= 1 - levels[0] * (1 - doubt)
    rows, members, means = rows[possible], members[possible], means[possible]
    predictor, bounds = Predictor(bayes.model.clusters()), np.empty((len(rows), 2))
    for parts in np.unique(members, axis=0):

        def quantiles(terms: RowTerms, parts: np.ndarray = parts) -> np.ndarray:
            return np.quantile(terms.responsibilities[:, np.flatnonzero(parts)].sum(axis=1), levels, axis=0).T

        alike = (members == parts).all(axis=1)
        bounds[alike] = predictor.summarise(values[rows[alike]], True, quantiles)
    table = pd.DataFrame({"mean": means, "lower": bounds[:, 0], "upper": bounds[:, 1]}, rows)
    return table[table["lower"] < doubt].sort_values("lower", kind="stable")
