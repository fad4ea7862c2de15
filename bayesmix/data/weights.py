"""Row weights: checked, and read either as frequencies or as sampling weights."""

import math
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesmix.core.arguments import check_choice
from bayesmix.core.thresholds import LEAST_EXPANSION_WEIGHT
from bayesmix.data.labels import in_row_order, row_labels
from bayesmix.data.tables import is_dask

WEIGHT_TYPES = ("auto", "frequency", "sampling")
READINGS = {
    "frequency": "The weights are read as frequencies: each row counts as often as its weight.",
    "sampling": "The weights are read as sampling weights, scaled to sum to the number of rows.",
}


def read_weights(sample_weight: Any, X: Any, partial: bool = False) -> np.ndarray:
    """The weights (n,) of the rows of `X`, or an empty array for none. `partial` data may have all zeros."""
    if sample_weight is None:
        return np.zeros(0)
    labels = row_labels(X)
    sample_weight = in_row_order("sample_weight", sample_weight, labels)
    try:
        weights = np.array(np.asarray(sample_weight), dtype=float)
    except (TypeError, ValueError):
        raise ValueError("sample_weight must hold numbers, one for each row.") from None
    n = len(X if isinstance(X, pd.Series | pd.DataFrame) else np.asarray(X))
    if weights.shape != (n,):
        raise ValueError(f"sample_weight must have shape ({n},), one for each row; got {weights.shape}.")
    if (bad := ~(np.isfinite(weights) & (weights >= 0))).any():
        row = bad.argmax() if labels is None else labels[bad.argmax()]
        raise ValueError(f"sample_weight must be finite and not negative, but is {weights[bad][0]} in row {row}.")
    if not (partial or weights.any()):
        raise ValueError("sample_weight is zero for every row; at least one weight must be positive.")
    return weights


class Weighting(NamedTuple):
    """Weights as a fit takes them.

    Attributes
    ----------
    counts : (n,) array, Dask collection or None
        The number of rows that each row counts for.
    reading : {"frequency", "sampling"} or None
    design_effect : float
        Kish's factor by which unequal sampling weights raise a variance: their mean square over their squared mean.
    """

    counts: Any = None
    reading: str | None = None
    design_effect: float = 1.0


def read_weighting(sample_weight: Any, X: Any, weight_type: str) -> Weighting:
    """Check the weights of the rows of `X`, in memory or in Dask, and choose their reading.

    Sampling weights say how the rows stand to each other, and nothing of how much was observed. So they are scaled to
    sum to the number of rows.
    """
    check_choice("weight_type", weight_type, WEIGHT_TYPES)
    if (weights := sample_weight) is None:
        return Weighting()
    if not is_dask(X):  # The partitions of a Dask collection check their own weights.
        weights = read_weights(weights, X)
    elif not is_dask(weights):
        weights = np.asarray(weights, dtype=float)
    if weight_type != "frequency":
        sums = (weights % 1 > 0).sum(), (weights > 0).sum(), weights.sum(), (weights * (weights * 1.0)).sum()
        fractions, rows, total, squares = import_module("dask").compute(*sums) if is_dask(weights) else sums
        if (fractions or weight_type == "sampling") and 0 < total < math.inf:
            return Weighting(weights * (rows / total), "sampling", float(rows / total * squares / total))
    return Weighting(weights, "frequency")


def _is_histogram(values: np.ndarray) -> bool:
    """Whether the rows are the cells of an even grid, each once, and most of its cells."""
    cells = 1
    for column in values.T:
        gaps = np.diff(np.unique(column))
        cells *= len(gaps) + 1
        # An empty bin may have been left out.
        if cells > 2 * len(values) or not len(gaps) or not np.quantile(gaps, 0.8) < 1.1 * gaps.min():
            return False
    return not pd.DataFrame(values).duplicated().any()


def weight_notes(values: np.ndarray, counts: np.ndarray, reading: str | None, weight_type: str) -> list[str]:
    """What the user must be told of the reading that was taken, given the rows (n, d) and their counts."""
    if reading == "sampling" and _is_histogram(values):
        return [
            "The rows look like the bins of a histogram, and the weights like its heights. Heights do not tell how "
            "many observations there were, so the criteria, the choice of a count and the bootstrap cannot be right. "
            "Give the bins' counts, with weight_type='frequency'."
        ]
    if reading == "sampling" and weight_type == "auto":
        return [
            "The weights are not whole numbers, so they are read as sampling weights and scaled to sum to the number "
            "of rows. If they count repeated rows, use weight_type='frequency'."
        ]
    if (
        reading
        and weight_type == "auto"
        and counts[counts > 0].min() >= LEAST_EXPANSION_WEIGHT
        and not _is_histogram(values)
    ):
        return [
            "The weights are whole numbers, so they are read as frequencies, as if there were that many rows. If they "
            "are a survey's weights, that gives too many clusters and too narrow intervals: use weight_type='sampling'."
        ]
    if reading == "frequency" and counts.sum() < 1.001:
        return ["The weights sum to 1 or less, but count as repeated rows: the criteria are meaningless."]
    return []
