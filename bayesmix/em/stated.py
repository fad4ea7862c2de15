"""A mixture whose parameters the user states, as from a published table."""

from typing import Any

import numpy as np
import pandas as pd

from bayesmix.core.arguments import check_array, check_number, check_positive_definite
from bayesmix.data.categories import levels_of
from bayesmix.data.coding import Coding
from bayesmix.data.labels import Header, Naming
from bayesmix.mixture.records import Mixture


def _shares(name: str, values: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Probabilities that sum to one along the first axis, as they may not quite when printed to two decimals."""
    shares = check_array(name, values, shape)
    if (shares < 0).any() or np.abs(shares.sum(axis=0) - 1).max() > 0.005 * len(shares) + 1e-9:
        raise ValueError(f"{name} must be probabilities that sum to 1; they sum to {shares.sum(axis=0).round(4)}.")
    return shares / shares.sum(axis=0)


def _covariances(given: Any, header: Header, k: int) -> np.ndarray:
    d = len(header.names)
    is_table = isinstance(given, pd.DataFrame)
    square = not is_table or set(given.index) == set(given.columns)
    try:
        matrices = np.array(header.arrange("covariances", given, square), dtype=float)
    except (TypeError, ValueError):
        raise ValueError(f"covariances must be numbers of shape ({k}, {d}, {d}), with the columns of means.") from None
    matrices = matrices.reshape(-1, 1, 1) if d == 1 else matrices
    if matrices.shape == (k, d) == (d, d) and not is_table:
        raise ValueError(f"covariances of shape ({d}, {d}) could be one matrix or variances. Give all {k} matrices.")
    if matrices.shape == (k, d) and not (is_table and square and k == d):
        matrices = matrices[:, :, None] * np.eye(d)
    if matrices.shape not in ((d, d), (1, d, d), (k, d, d)):
        raise ValueError(
            f"covariances must have shape ({k}, {d}, {d}), ({d}, {d}) or ({k}, {d}); got {matrices.shape}."
        )
    matrices = np.broadcast_to(matrices, (k, d, d))
    return np.array([check_positive_definite(f"covariances[{j}]", own, d) for j, own in enumerate(matrices)])


def _levels(given: Any, k: int) -> tuple[dict[str, list[Any]], np.ndarray]:
    """Each categorical column's levels, and their probabilities (K, levels)."""
    if isinstance(given, pd.DataFrame) and given.index.nlevels == 2:
        given = {name: dict(own.droplevel(0).iterrows()) for name, own in given.groupby(level=0, sort=False)}
    if not isinstance(given, dict) or not all(isinstance(own, dict) and own for own in given.values()):
        raise ValueError("level_probabilities must be like level_probabilities_, or {column: {level: probabilities}}.")
    categories = {str(name): levels_of(pd.Series(pd.Categorical([*own], [*own]))) for name, own in given.items()}
    tables = [
        _shares(f"The level_probabilities of {name!r}", [*own.values()], (len(own), k)) for name, own in given.items()
    ]
    return categories, np.vstack([np.zeros((0, k)), *tables]).T


def read_mixture(weights: Any, means: Any, covariances: Any, levels: Any, tail: Any) -> tuple[Header, Mixture]:
    """Check the arguments of `GaussianMixture.from_parameters`."""
    weights = _shares("weights", weights, (k := np.size(weights),))
    if not weights.all():
        raise ValueError("Every weight must be above 0. Leave out the component that has none.")
    if (means is None) != (covariances is None) or (means is None and levels is None):
        raise ValueError("Give means and covariances, or level_probabilities, or all three.")
    table = pd.DataFrame(np.zeros((k, 0)) if means is None else means)
    header = Header.of(table if isinstance(means, pd.DataFrame | dict) else table.to_numpy())
    centres, matrices = check_array("means", table, (k, table.shape[1])), np.zeros((k, 0, 0))
    if means is not None:
        matrices = _covariances(covariances, header, k)
    tails = None if tail is None else np.array([check_number("tail_degrees", tail)])
    mixture = Mixture(weights[None], centres[None], matrices[None], weights[None], None, tails)
    if levels is None:
        return header, mixture
    categories, chances = _levels(levels, k)
    header = Header(header.names, Naming.NAMES, categories, [*header.names, *categories])
    return header, mixture._replace(levels=chances[None], coding=Coding(header, [], weights @ chances))
