"""The number of clusters: its posterior with Monte Carlo errors, and what chains that differ on it still share."""

import numpy as np
import pandas as pd

from bayesmix.core.display import counted, joined
from bayesmix.mixture.predictor import Predictor
from bayesmix.mixture.records import Mixture
from bayesmix.posterior.alignment import align, modal_count
from bayesmix.posterior.mixing import array_statistics

_SHARED = 0.8  # The Jaccard similarity at which two chains have the same cluster
_ROWS = 2000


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


def common_ground(draws: Mixture, chains: int, values: np.ndarray) -> str:
    """A sentence on the clusters of the rows `values` that every chain finds."""
    rows, members = values[:: -(-len(values) // _ROWS)], []
    for part in np.split(np.arange(draws.n_draws), chains):
        own = draws.take(part)
        count = modal_count(own)
        clusters = align(own.take(own.counts == count).thinned(50), count).take(slice(None), slice(count))
        members.append((Predictor(clusters).labels(rows) == np.arange(count)[:, None]).astype(float))
    first, shared = members[0], np.ones(len(members[0]), bool)
    for other in members[1:]:
        both = first @ other.T
        shared &= (both > _SHARED * (first.sum(axis=1)[:, None] + other.sum(axis=1) - both)).any(axis=1)
    fewest, shares = min(map(len, members)), first[shared].mean(axis=1)
    if not shared.any():
        return f"The chains agree only that the rows form at least {counted(fewest, 'cluster')}."
    sizes = joined(f"{size:,.0f}" for size in shares * len(values))
    return f"The chains agree on {counted(len(shares), 'cluster')}, of about {sizes} rows ({shares.sum():.0%} of all)."
