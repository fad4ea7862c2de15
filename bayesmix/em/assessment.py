"""What to report of a fitted cell: its criteria, its status, and the sentences that the user should read."""

import math

import numpy as np

from bayesmix.em.model import COLLAPSED, NEAR_EMPTY, THIN, unpack
from bayesmix.em.problem import Problem
from bayesmix.em.search.cells import Cell

REASONS = {
    NEAR_EMPTY: "a component was left with too few rows",
    COLLAPSED: "a component collapsed to a singular covariance",
    THIN: "a component became thinner than the data's resolution",
}
IDENTICAL = "two components are identical"
_ALIKE = 1e-3  # A symmetric Kullback-Leibler divergence, as between means that are 0.03 standard deviations apart.


def criteria(
    log_likelihood: float, classification: float, n_parameters: int, n: float, design_effect: float
) -> dict[str, float]:
    """BIC (Schwarz 1978), AIC and ICL (Biernacki, Celeux and Govaert 2000). Lower is better.

    Under unequal sampling weights a needless parameter gains more, by the design effect, and so it is charged more.
    """
    penalty = design_effect * n_parameters * math.log(n / design_effect) if n else math.nan
    return {
        "bic": penalty - 2 * log_likelihood,
        "aic": 2 * design_effect * n_parameters - 2 * log_likelihood,
        "icl": penalty - 2 * classification,
    }


def n_parameters(problem: Problem, cell: Cell) -> int:
    """A cell's free parameters. Noise adds its weight and its volume, and each learnt power and the tails add one."""
    return cell.structure.n_parameters(cell.k, problem.d) + 2 * problem.noisy + problem.n_learnt


def cell_criteria(problem: Problem, cell: Cell) -> dict[str, float]:
    """The criteria of a cell's best solution, in the user's units."""
    log_likelihood, classification = map(problem.log_likelihood, (cell.best.log_likelihood, cell.best.classification))
    return criteria(
        log_likelihood, classification, n_parameters(problem, cell), problem.n, problem.weighting.design_effect
    )


def has_twins(problem: Problem, cell: Cell) -> bool:
    """Whether two components are the same Gaussian. EM cannot part them, and their weights mean nothing."""
    _, means, covariances = unpack(cell.best.mixture, cell.k, problem.d)
    variances = covariances[..., 0] if covariances.shape[2] == 1 else np.diagonal(covariances, axis1=1, axis2=2)
    close = ((means[:, None] - means) ** 2 < _ALIKE * variances).all(axis=2)
    for first, second in np.argwhere(np.triu(close, 1)) if close.sum() > cell.k else ():
        a, b = (np.diag(variances[k]) if covariances.shape[2] == 1 else covariances[k] for k in (first, second))
        gap = np.outer(*[means[first] - means[second]] * 2)
        if np.trace(np.linalg.solve(a, b + gap) + np.linalg.solve(b, a + gap)) / 2 - problem.d < _ALIKE:
            return True
    return False


def assess(problem: Problem, cell: Cell, verdict: int) -> tuple[str, list[str]]:
    """A fit's status, and what the user should know of it."""
    data, best, status, notes = problem.data, cell.best, "ok", list(problem.notes)
    # Rounding errors can hold a covariance clear of singularity, but they are no spread of the data.
    singular = data.collinear and not (cell.structure.diagonal or problem.prior or problem.ridge.any())
    if cell.mode == "forced" or not best.sound or singular:
        status = REASONS[best.verdict or verdict or COLLAPSED]
        notes.append(
            f"In every start {status}, so this is not a sound fit. "
            "Use fewer components, a simpler covariance_type or prior='conjugate'."
        )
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
    if data.remote and not problem.noisy:
        notes.append(f"{data.remote} It distorts or takes up a component: correct it, or use noise=True.")
    elif status == "ok" and smallest < min(problem.min_rows(cell.structure, cell.k) * problem.row, 0.05 * problem.n):
        notes.append(f"A component holds only {smallest:.2g} remote row(s). If they are outliers, use noise=True.")
    return status, notes
