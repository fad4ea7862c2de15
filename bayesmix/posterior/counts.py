"""The number of clusters: its posterior, with Monte Carlo errors."""

import numpy as np
import pandas as pd

from bayesmix.posterior.mixing import array_statistics


def least_size(n_rows: int) -> int:
    """The default for the rows that make a cluster more than a few strays: 1% of all, and at least 3."""
    return max(3, -(-n_rows // 100))


def count_table(sizes: np.ndarray, prior_sizes: np.ndarray, min_size: int) -> pd.DataFrame:
    """The `probability`, `mcse` and `prior` of each count; and as `large_...`, of clusters of `min_size` rows or more.

    `sizes` are (chains, draws, components), and `prior_sizes` (draws, components).
    """
    drawn = {name: (sizes >= least).sum(axis=-1) for name, least in {"": 1, "large_": min_size}.items()}
    counts, columns = np.arange(drawn["large_"].min(), drawn[""].max() + 1), dict[str, object]()
    for (name, values), least in zip(drawn.items(), (1, min_size), strict=True):
        marks = (values == counts[:, None, None]).astype(float)
        with np.errstate(all="ignore"):
            errors = [array_statistics().mcse(mark) if np.ptp(mark) else 0.0 for mark in marks]
        prior = np.bincount((prior_sizes >= least).sum(axis=-1), minlength=counts[-1] + 1)[counts] / len(prior_sizes)
        columns |= {f"{name}probability": marks.mean(axis=(1, 2)), f"{name}mcse": errors, f"{name}prior": prior}
    return pd.DataFrame(columns, pd.Index(counts, name="n_clusters"), dtype=float)
