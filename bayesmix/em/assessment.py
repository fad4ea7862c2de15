"""What to report of a fitted cell: its criteria, its status, and the sentences that the user should read."""

import math
from functools import partial
from typing import Any

import numpy as np

from bayesmix.core.parallel import Mapper
from bayesmix.core.thresholds import IDENTICAL_DIVERGENCE
from bayesmix.data.chunk import Chunk
from bayesmix.em.model import COLLAPSED, NEAR_EMPTY, THIN
from bayesmix.em.problem import Problem
from bayesmix.em.rows import Offsets
from bayesmix.em.search.cells import Cell
from bayesmix.mixture.identification import NOT_IDENTIFIED, identification_problem
from bayesmix.mixture.predictor import assignments, evaluate_draws
from bayesmix.mixture.records import Factored, RowTerms

REASONS = {
    NEAR_EMPTY: "a component was left with too few rows",
    COLLAPSED: "a component collapsed to a singular covariance",
    THIN: "a component became thinner than the data's resolution",
}
SEPARATION = ("relative_entropy", "smallest_share", "lowest_membership")
_BY_DRAW = ("log_weights", "means", "factors", "tail", "log_levels")
IDENTICAL = "two components are identical"


def criteria(
    log_likelihood: float, classification: float, n_parameters: int, n: float, design_effect: float
) -> dict[str, float]:
    """BIC (Schwarz 1978), AIC and ICL (Biernacki, Celeux and Govaert 2000), and SABIC (Sclove 1987). Lower is better.

    Under unequal sampling weights a needless parameter gains more, by the design effect, and so it is charged more.
    """
    penalty = design_effect * n_parameters * math.log(n / design_effect) if n else math.nan
    return {
        "bic": penalty - 2 * log_likelihood,
        "aic": 2 * design_effect * n_parameters - 2 * log_likelihood,
        "icl": penalty - 2 * classification,
        "sabic": design_effect * n_parameters * math.log((n / design_effect + 2) / 24) - 2 * log_likelihood,
    }


def n_parameters(problem: Problem, cell: Cell) -> int:
    """A cell's free parameters, with those of its levels, any background, and the learnt powers and tails."""
    count = cell.structure.n_parameters(cell.k, problem.d) + problem.n_learnt
    if problem.data.coding:
        count += cell.k * problem.data.coding.n_parameters
    if problem.background:
        count += problem.background.n_parameters
    return count


def cell_criteria(problem: Problem, cell: Cell) -> dict[str, float]:
    """The criteria of a cell's best solution, in the user's units."""
    log_likelihood, classification = map(problem.log_likelihood, (cell.best.log_likelihood, cell.best.classification))
    return criteria(
        log_likelihood, classification, n_parameters(problem, cell), problem.n, problem.weighting.design_effect
    )


def _assignments(mixtures: list[tuple[Factored, Offsets]], part: Chunk) -> list[tuple[np.ndarray, float]]:
    found, n = [], part.stop - part.start
    for mixture, offsets in mixtures:
        as_draws: dict[str, Any] = {name: np.asarray(getattr(mixture, name))[None] for name in _BY_DRAW}
        out = RowTerms(np.empty((1, 0)), np.empty((1, len(mixture.log_weights), n)))
        evaluate_draws(part, mixture._replace(**as_draws), offsets(part)[None], out)
        found.append(assignments(out.responsibilities[0]))
    return found


def _added(first: list[Any], second: list[Any]) -> list[Any]:
    return [(a + c, b + d) for (a, b), (c, d) in zip(first, second, strict=True)]


def separation(problem: Problem, cells: list[Cell], mapper: Mapper) -> list[dict[str, float]]:
    """For each cell, how clearly it assigns the rows to their most probable clusters.

    The relative entropy is 1 where every row is certain, and 0 where none is (Ramaswamy et al. 1993).
    """
    mixtures = [(problem.factored(cell.best.mixture, cell.k), problem.offsets(cell.k)) for cell in cells]
    lines, found = [], problem.rows.reduce(partial(_assignments, mixtures), _added, mapper)
    for cell, (totals, entropy) in zip(cells, found, strict=True):
        sizes = totals.sum(axis=1)[: cell.k]
        averages = totals.diagonal()[: cell.k][sizes > 0] / sizes[sizes > 0]
        relative = 1 - entropy / (problem.n * math.log(len(totals))) if len(totals) > 1 else 1.0
        lines.append(dict(zip(SEPARATION, (relative, sizes.min() / problem.n, averages.min(initial=1)), strict=True)))
    return lines


def has_twins(problem: Problem, cell: Cell) -> bool:
    """Whether two components are the same. EM cannot part them, and their weights mean nothing."""
    _, means, covariances, levels = problem.packing.unpack(cell.best.mixture, cell.k)
    variances = covariances[..., 0] if covariances.shape[2] == 1 else np.diagonal(covariances, axis1=1, axis2=2)
    close = ((means[:, None] - means) ** 2 < IDENTICAL_DIVERGENCE * variances).all(axis=2)
    close &= ((np.sqrt(levels)[:, None] - np.sqrt(levels)) ** 2).sum(axis=2) < IDENTICAL_DIVERGENCE / 4
    for first, second in np.argwhere(np.triu(close, 1)) if close.sum() > cell.k else ():
        a, b = (np.diag(variances[k]) if covariances.shape[2] == 1 else covariances[k] for k in (first, second))
        gap = np.outer(*[means[first] - means[second]] * 2)
        if np.trace(np.linalg.solve(a, b + gap) + np.linalg.solve(b, a + gap)) / 2 - problem.d < IDENTICAL_DIVERGENCE:
            return True
    return False


def assess(problem: Problem, cell: Cell, verdict: int) -> tuple[str, list[str]]:
    """A fit's status, and what the user should know of it."""
    data, best, status = problem.data, cell.best, "ok"
    notes = problem.notes + (data.coding.notes() if data.coding else [])
    # Rounding errors can hold a covariance clear of singularity, but they are no spread of the data.
    singular = data.collinear and not (cell.structure.diagonal or problem.prior or problem.ridge.any())
    if cell.mode == "forced" or not best.sound or singular:
        status = REASONS[best.verdict or verdict or COLLAPSED]
        notes.append(
            f"In every start {status}, so this is not a sound fit. "
            "Use fewer components, a simpler covariance_type or prior='conjugate'."
        )
    elif unidentified := identification_problem(data.coding, cell.k):
        status = NOT_IDENTIFIED
        notes.append(unidentified)
    elif has_twins(problem, cell):
        status = IDENTICAL
        notes.append(
            f"Two of the {cell.k} components are identical, so this is a fit of fewer. Use fewer components, or a "
            "start in which they differ."
        )
    elif not best.converged:
        status = f"not converged in {best.passes} passes"
        notes.append(f"EM did not converge in max_iter={problem.max_iter} passes. Raise max_iter.")
    if cell.mode == "blurred":
        notes.append(
            "The data are rounded too coarsely to show how thin a component is, so each value was spread over its "
            "rounding step. No variance is below a twelfth of the squared step."
        )
    if data.collinear or (data.singular and status != "ok" and not cell.structure.diagonal):
        notes.insert(0, data.singular)
    smallest = best.mixture[: cell.k, 0].min() * problem.n
    if data.remote and not problem.background:
        notes.append(f"{data.remote} It distorts or takes up a component: correct it, or use noise=True.")
    elif status == "ok" and smallest < min(problem.min_rows(cell.structure, cell.k) * problem.row, 0.05 * problem.n):
        notes.append(f"A component holds only {smallest:.2g} remote row(s). If they are outliers, use noise=True.")
    return status, notes
