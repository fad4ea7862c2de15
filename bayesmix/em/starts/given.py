"""Starts that the user gives, as parameters or as labels."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesmix.core.arguments import check_array, check_positive_definite
from bayesmix.data.coding import chunk_of
from bayesmix.data.labels import in_row_order, row_labels
from bayesmix.data.prepare import Data
from bayesmix.em.backgrounds import LEAST_START, with_background
from bayesmix.em.model import Packing, pack
from bayesmix.em.starts.moves import from_labels
from bayesmix.em.starts.sample import filled, marks_of
from bayesmix.mixture.components import NO_CLUSTER
from bayesmix.mixture.records import Mixture


class Given(NamedTuple):
    """Checked parts of a start, in scaled units. A part that was not given is None."""

    weights: np.ndarray | None
    means: np.ndarray | None
    covariances: np.ndarray | None
    levels: np.ndarray | None = None

    @classmethod
    def of(cls, mixture: Mixture, data: Data) -> "Given":
        """An earlier estimate, which is in the user's units."""
        weights, means, covariances, _ = mixture.local().arrays
        same = data.coding and mixture.coding and data.coding.variables == mixture.coding.variables
        levels = mixture.all_levels[0, : means.shape[1]]
        return _scaled(weights[0], means[0], covariances[0], data)._replace(
            levels=levels if same and data.coding and data.coding.size == levels.shape[1] else None
        )

    def override(self, starts: np.ndarray, k: int, packing: Packing) -> np.ndarray:
        """The packed starts with these parts in place of their own."""
        changed = []
        for start in starts:
            weights, means, covariances, levels = packing.unpack(start, k)
            if self.weights is not None:
                rest = 1 - self.weights.sum()
                weights = np.append(self.weights, rest if rest > 1e-12 else LEAST_START)[: len(start)]
            means = means if self.means is None else self.means
            levels = levels if self.levels is None else self.levels
            packed = pack(weights, means, covariances if self.covariances is None else self.covariances, levels)
            changed.append(packing.convert(packed, covariances.shape[2] <= 1))
        return np.array(changed)


def _scaled(weights: Any, means: Any, covariances: Any, data: Data) -> Given:
    covariances = None if covariances is None else data.transform.forward_covariances(covariances, means)
    return Given(weights, None if means is None else data.transform.forward(means), covariances)


def read_parameters(
    weights: Any, means: Any, precisions: Any, covariance_type: str, k: int, has_background: bool, data: Data
) -> Given:
    """Check `weights_init`, `means_init` and `precisions_init`, which have scikit-learn's shapes."""
    d, covariances = data.d, None
    if weights is not None:
        weights = check_array("weights_init", weights, (k,))
        if (weights <= 0).any() or not (abs(weights.sum() - 1) < 1e-3 or (has_background and weights.sum() < 1)):
            raise ValueError(f"weights_init must be positive and sum to 1; got {weights}.")
    if precisions is not None:
        shape = {"spherical": (k,), "diag": (k, d), "tied": (d, d)}.get(covariance_type, (k, d, d))
        if covariance_type != "spherical":
            precisions = data.header.arrange("precisions_init", precisions, covariance_type != "diag")
        array = check_array("precisions_init", precisions, shape)
        if covariance_type in ("spherical", "diag"):
            array = array.reshape(k, -1, 1) * np.eye(d)
        matrices = [check_positive_definite("precisions_init", m, d) for m in np.broadcast_to(array, (k, d, d))]
        covariances = np.linalg.inv(matrices)
    if means is not None:
        means = check_array("means_init", data.header.arrange("means_init", means), (k, d))
    return _scaled(weights, means, covariances, data)


def read_labels_init(labels_init: Any, X: Any, data: Data, k: int) -> tuple[np.ndarray, float]:
    """Each row's group from 0 in the labels' own order, or -1 for none, and the share that the user labelled -1."""
    labels, n = in_row_order("labels_init", labels_init, row_labels(X)), len(data.index)
    if np.shape(labels) != (n,):
        raise ValueError(f"labels_init must have shape ({n},), one for each row; got {np.shape(labels)}.")
    weights = data.weights if len(data.weights) else np.ones(n)
    series = pd.Series(labels).reset_index(drop=True)
    in_no_cluster = series.isin([NO_CLUSTER])
    codes, groups = pd.factorize(series.mask(in_no_cluster | (weights == 0)), sort=True)
    if len(groups) != k:
        raise ValueError(f"labels_init has {len(groups)} groups, but n_components is {k}.")
    return codes.astype(np.int64), weights[in_no_cluster].sum() / weights.sum()


def start_from_labels(data: Data, codes: np.ndarray, background_weight: float, diagonal: bool) -> np.ndarray:
    """One packed start from the rows' groups, with a background of this weight unless it is zero."""
    rows = chunk_of(data.values, data.transform, data.coding)
    points, marks = np.array(rows.at_limits().T, order="C"), marks_of(rows, data.coding)
    (n, d), k = points.shape, codes.max() + 1
    weights = data.weights if len(data.weights) else np.ones(n)
    for code in range(k if data.missing else 0):
        points[codes == code] = filled(points[codes == code], weights[codes == code])
    start = np.zeros((k, Packing(d, marks.shape[1]).length(diagonal)))
    from_labels(points, marks, weights, codes, start)
    return with_background(start[None], background_weight)
