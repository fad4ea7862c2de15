"""Why some rows lack an outcome: because of their cluster, or because of their clustered cells.

The two need different corrections, and each is biased where the other holds. One cluster may drop out of a study more
than another, and then the rows that remain are no longer in the clusters with the fitted probabilities. Or only those
with a high score may have been followed up, and then the fitted probabilities still hold for each of them.
"""

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from bayesmix.core.thresholds import GAP_MODEL_LEAD
from bayesmix.study.steps import Measurement

_LEAST_RATE = 1e-9  # It keeps the logs finite.


def _loss_by_cluster(memberships: np.ndarray, is_seen: np.ndarray, weights: np.ndarray) -> tuple[float, int]:
    """The least mean log loss if each component keeps its outcomes at a rate of its own, and the number of rates."""
    signs, shares = np.where(is_seen, 1, -1), weights / weights.sum()

    def loss_and_gradient(rates: np.ndarray) -> tuple[float, np.ndarray]:
        kept = memberships @ rates
        likelihoods = np.where(is_seen, kept, 1 - kept).clip(_LEAST_RATE)
        return -shares @ np.log(likelihoods), -(shares * signs / likelihoods) @ memberships

    count = memberships.shape[1]
    start, bounds = np.full(count, shares @ is_seen), [(_LEAST_RATE, 1 - _LEAST_RATE)] * count
    return minimize(loss_and_gradient, start, jac=True, method="SLSQP", bounds=bounds, tol=1e-10).fun, count


def _terms(values: np.ndarray, n_numeric: int) -> np.ndarray:
    """The rows' standardised numbers, and indicators of their levels and of their missing cells."""
    table = pd.DataFrame(values)
    numbers, categories = table.iloc[:, :n_numeric], table.iloc[:, n_numeric:]
    parts = [((numbers - numbers.mean()) / numbers.std()).fillna(0), table.isna()]
    parts += [pd.get_dummies(column, drop_first=True) for _, column in categories.items()]
    terms = np.hstack(parts, dtype=float)
    return terms[:, np.ptp(terms, axis=0) > 0]


def _loss_by_cells(terms: np.ndarray, is_seen: np.ndarray, weights: np.ndarray) -> tuple[float, int]:
    """The same loss for a logistic regression on these terms, and the number of its coefficients."""
    model = LogisticRegression(max_iter=1000).fit(terms, is_seen, sample_weight=weights)
    return log_loss(is_seen, model.predict_proba(terms), sample_weight=weights), terms.shape[1] + 1


def gaps_follow_cells(measurement: Measurement, memberships: np.ndarray, is_seen: np.ndarray) -> bool:
    """Whether, by BIC, the clustered cells say far better than the `memberships` which rows have the outcome.

    Loss by cluster is what the BCH method assumes. A regression on the cells can mimic it, and so wins narrowly by
    chance; only strong evidence overturns the assumption.
    """
    rows = measurement.weights > 0
    weights, is_seen = measurement.weights[rows], is_seen[rows]
    if is_seen.all():
        return False
    size = weights.sum() ** 2 / measurement.spreads.sum()  # Kish's effective number of rows
    by_cluster = _loss_by_cluster(memberships[rows], is_seen, weights)
    terms = _terms(measurement.values[rows], len(measurement.fit.header_.names))
    by_cells = _loss_by_cells(terms, is_seen, weights)
    cluster_bic, cells_bic = (2 * size * loss + count * np.log(size) for loss, count in (by_cluster, by_cells))
    return bool(cluster_bic - cells_bic > GAP_MODEL_LEAD)
