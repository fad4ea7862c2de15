"""Collecting the modes that the chains have visited, for `bayesmix.bayes.jump.mode_jump`."""

from collections.abc import Sequence

import numpy as np
from scipy.stats.contingency import crosstab

from bayesmix.bayes.density.records import NOISE, TAIL, Modes
from bayesmix.bayes.draws import Run, mixture_of
from bayesmix.bayes.priors import Priors
from bayesmix.data.prepare import Data
from bayesmix.mixture.predictor import Predictor
from bayesmix.mixture.records import Mixture
from bayesmix.posterior.alignment import align

_MOST_MODES = 8
_MOST_CELLS = 20_000_000  # Rows x components x modes.
_DRAWS = 60  # Averaged for each mode.


def modes_of(
    probabilities: list[np.ndarray], d: int = 0, distances: Sequence[np.ndarray] = (), noise: bool = False
) -> Modes:
    """The record of membership probabilities (n, count) for each mode, blurred so that no label is out of reach.

    With `noise`, what a row's probabilities lack of one is its share of that.
    """
    doubts, rarities = [], []
    for table in probabilities:
        sizes = table.sum(axis=0)
        doubts.append(table * (1 - table) @ ((sizes < d * d) * d / (d + sizes).clip(1)))
        rarities.append(table @ (1 / sizes.clip(1)))
    counts = np.array([table.shape[1] for table in probabilities], dtype=np.int64)
    shares = np.zeros((len(counts), len(probabilities[0]) if probabilities else 0, counts.max(initial=0) + 1))
    for target, table in zip(shares, probabilities, strict=True):
        target[:, : table.shape[1]] = table + 0.1 / table.size
        target[:, -1] = noise * (np.maximum(1 - table.sum(axis=1), 0) + 0.1 / table.size)
        target /= target.sum(axis=1, keepdims=True)
    far = np.zeros((*shares.shape[:2], counts.max() if distances else 0))
    for target, table in zip(far, distances, strict=False):
        target[:, : table.shape[1]] = table
    doubt, rarity = (np.max(values, axis=0) if values else np.zeros(0) for values in (doubts, rarities))
    return Modes(counts, shares, np.log(shares.clip(1e-300)), far, doubt, rarity)


def _distances(clusters: Mixture, columns: np.ndarray) -> np.ndarray:
    """The rows' squared distances (n, count) from the mean clusters. An incomplete row gets d in every mode."""
    _, (means,), (covariances,), _ = clusters.mean().arrays
    gaps = (columns - mean[:, None] for mean in means)
    squares = [
        (gap * (np.linalg.pinv(matrix) @ gap)).sum(axis=0) for gap, matrix in zip(gaps, covariances, strict=True)
    ]
    return np.nan_to_num(np.abs(squares), nan=len(columns)).T


def are_alike(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two partitions (n,) have as many clusters, and put at least 99% of the rows in the same ones."""
    together = crosstab(first, second).count
    return len(together) == len(together.T) and min(
        together.max(axis=0).sum(), together.max(axis=1).sum()
    ) >= 0.99 * len(first)


def find_modes(priors: Priors, run: Run, data: Data, suggested: Sequence[np.ndarray] = ()) -> Modes:
    """One mode for each chain and each count that it held in the later half of a run, less the repeats.

    Tables of ``suggested`` probabilities join them if they have a cluster more than some chain mostly held. Under
    Student's t they do not, since they lack the distances.
    """
    prior, columns = priors.record(), data.columns
    half, visits = run.sizes.shape[1] // 2, []
    for vectors, sizes in zip(run.vectors[:, half:], run.sizes[:, half:], strict=True):
        counts = (sizes > 0).sum(axis=1)
        for count in np.flatnonzero(np.bincount(counts[counts > 0]) >= max(5, len(counts) / 50)).tolist():
            chosen = np.flatnonzero(counts == count)
            spaced = chosen[:: -(-len(chosen) // _DRAWS)]
            visits.append((len(chosen), count, vectors[spaced], sizes[spaced]))
    fewest = np.median((run.sizes[:, half:] > 0).sum(axis=2), axis=1).min()
    heavy, distances = prior.hyper[TAIL].learnt, []
    found = [table for table in suggested if table.shape[1] > fewest and not heavy]
    for _, count, vectors, sizes in sorted(visits, key=lambda visit: -visit[0]):
        if len(found) >= min(_MOST_MODES, _MOST_CELLS // (columns.shape[1] * prior.slots)):
            break
        clusters = align(mixture_of(prior, vectors, sizes, priors.coding)[0], count).take(slice(None), slice(count))
        table = Predictor(clusters.in_users_units(data.transform)).probabilities(data.values)[:, :count]
        if not any(old.shape == table.shape and are_alike(old.argmax(axis=1), table.argmax(axis=1)) for old in found):
            found.append(table)
            distances += [_distances(clusters, columns)] if heavy else []
    return modes_of(found, prior.d, distances, prior.hyper[NOISE].learnt)
