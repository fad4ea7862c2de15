"""Fit one cell: from our starts or the user's, and with a blur where maximum likelihood has no sound solution."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.core.arguments import check_array, check_positive_definite
from bayesmix.core.data import Data
from bayesmix.core.parallel import Mapper
from bayesmix.em.cells import Cell, absorb, conclude, enter, final, hold, is_coarse, softened, unblurred
from bayesmix.em.model import convert, pack, unpack
from bayesmix.em.moves import from_labels
from bayesmix.em.problem import Problem
from bayesmix.em.race import run_alone
from bayesmix.em.starts import filled


def fit_cell(
    problem: Problem, cell: Cell, starts: np.ndarray, on_sample: bool, mapper: Mapper, n_jobs: int | None
) -> tuple[Cell, int]:
    """The fitted cell, and the verdict of plain maximum likelihood on it.

    Every start runs to its end, on the sample if `on_sample`, so that the number that agree means something.
    """
    attempt = partial(_attempt, problem, starts=starts, on_sample=on_sample, mapper=mapper, n_jobs=n_jobs)
    cell = attempt(cell)
    verdict = cell.best.verdict
    if cell.thinnest > (cell.best.objective if cell.sound else -np.inf) or not cell.sound:
        if is_coarse(problem, cell):
            blurred = attempt(Cell(cell.structure, cell.k, "blurred"))
            if blurred.sound and blurred.best.rank > cell.best.rank:
                cell = blurred
        if cell.best.failed or (verdict and cell.mode == "plain" and cell.thinnest > -np.inf):
            cell = attempt(Cell(cell.structure, cell.k, "forced"))
    if cell.best.objective == -np.inf:
        raise ValueError(
            f"EM found no {cell.structure.code} mixture of {cell.k} components: every start collapsed at once. "
            f"{problem.data.remote or problem.data.singular} Use fewer components, other starts or a prior."
        )
    return (unblurred(problem, cell) if cell.mode != "plain" or problem.ridge.any() else cell), verdict


def _attempt(
    problem: Problem, cell: Cell, starts: np.ndarray, on_sample: bool, mapper: Mapper, n_jobs: int | None
) -> Cell:
    rows = problem.sample if on_sample else problem.rows
    races = [enter(problem, cell, start[None], rows) for start in starts]
    if rows is problem.rows:
        return absorb(cell, hold(problem, races, mapper, n_jobs))
    cell = absorb(cell, list(mapper(partial(run_alone, rows=rows), races)))
    if cell.best.failed:  # What collapses on the sample may not on all rows.
        cell = replace(cell, solutions=[])
        return _attempt(problem, replace(cell, n_starts=0), starts, False, mapper, n_jobs)
    return conclude(cell, hold(problem, [final(problem, cell, problem.tol)], mapper, n_jobs)[0])


def start_from_labels(labels_init: Any, data: Data, values: np.ndarray, k: int, noise: bool) -> np.ndarray:
    """One packed start from a label for each of the rows `values` (n, d). NaN and -1 mark rows of no group."""
    labels = np.asarray(labels_init, dtype=object)
    if labels.shape != (len(values),):
        raise ValueError(f"labels_init must have shape ({len(values)},), one for each row; got {labels.shape}.")
    weights = data.weights if len(data.weights) else np.ones(len(values))
    series = pd.Series(labels)
    codes, groups = pd.factorize(series.mask(series.isin([-1]) | (weights == 0)))
    if len(groups) != k:
        raise ValueError(f"labels_init has {len(groups)} groups, but n_components is {k}.")
    points = (values - data.center) / data.scale
    for code in range(k if data.missing else 0):
        points[codes == code] = filled(points[codes == code], weights[codes == code])
    d = points.shape[1]
    start = np.zeros((k + noise, 1 + d + d * d))
    from_labels(np.ascontiguousarray(points), weights, codes.astype(np.int64), start)
    if noise:
        share = max(weights[series.isin([-1])].sum() / weights.sum(), 0.01)
        start[:, 0] = np.append(start[:k, 0] * (1 - share), share)
    return start[None]


def start_from_parameters(
    problem: Problem, cell: Cell, given: dict[str, Any], covariance_type: str, default: np.ndarray
) -> np.ndarray:
    """Packed starts with the `given` weights_init, means_init and precisions_init, and the rest from `default`."""
    data, k, d, diagonal = problem.data, cell.k, problem.d, cell.structure.diagonal
    if given["means_init"] is not None:
        means = (check_array("means_init", given["means_init"], (k, d)) - data.center) / data.scale
        default = softened(problem, problem.starts().around(means, diagonal), k)
    starts = []
    for start in convert(default, d, diagonal):
        weights, means, covariances = unpack(start.copy(), k, d)
        if given["weights_init"] is not None:
            shares = check_array("weights_init", given["weights_init"], (k,))
            if (shares <= 0).any() or not (abs(shares.sum() - 1) < 1e-3 or (len(weights) > k and shares.sum() < 1)):
                raise ValueError(f"weights_init must be positive and sum to 1; got {shares}.")
            weights[:k] = shares
            weights[k:] = max(1 - shares.sum(), 0.01)
        if given["precisions_init"] is not None:
            precisions = _full_precisions(given["precisions_init"], covariance_type, k, d)
            covariances = np.linalg.inv(precisions * np.outer(data.scale, data.scale))
        starts.append(convert(pack(weights, means, covariances), d, diagonal))
    return np.array(starts)


def _full_precisions(value: Any, covariance_type: str, k: int, d: int) -> np.ndarray:
    shape = {"spherical": (k,), "diag": (k, d), "tied": (d, d)}.get(covariance_type, (k, d, d))
    array = check_array("precisions_init", value, shape)
    if covariance_type in ("spherical", "diag"):
        array = array.reshape(k, -1, 1) * np.eye(d)
    return np.array([check_positive_definite("precisions_init", m, d) for m in np.broadcast_to(array, (k, d, d))])
