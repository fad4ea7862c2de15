"""What to report of a fitted cell: its criteria, its status, and the sentences that the user should read."""

import math

from bayesmix.em.cells import Cell
from bayesmix.em.model import COLLAPSED, NEAR_EMPTY, THIN
from bayesmix.em.problem import Problem

REASONS = {
    NEAR_EMPTY: "a component was left with too few rows",
    COLLAPSED: "a component collapsed to a singular covariance",
    THIN: "a component became thinner than the data's resolution",
}


def criteria(log_likelihood: float, classification: float, n_parameters: int, n: float) -> dict[str, float]:
    """BIC (Schwarz 1978), AIC and ICL (Biernacki, Celeux and Govaert 2000). Lower is better."""
    penalty = n_parameters * math.log(n) if n else math.nan
    return {
        "bic": penalty - 2 * log_likelihood,
        "aic": 2 * n_parameters - 2 * log_likelihood,
        "icl": penalty - 2 * classification,
    }


def n_parameters(problem: Problem, cell: Cell) -> int:
    """A cell's free parameters. Noise adds its weight and its volume."""
    return cell.structure.n_parameters(cell.k, problem.d) + 2 * (len(problem.log_widths) > 0)


def cell_criteria(problem: Problem, cell: Cell) -> dict[str, float]:
    """The criteria of a cell's best solution, in the user's units."""
    log_likelihood, classification = map(problem.log_likelihood, (cell.best.log_likelihood, cell.best.classification))
    return criteria(log_likelihood, classification, n_parameters(problem, cell), problem.n)


def assess(problem: Problem, cell: Cell, verdict: int) -> tuple[str, list[str]]:
    """A fit's status, and what the user should know of it."""
    data, best, status, notes = problem.data, cell.best, "ok", []
    if cell.mode == "forced" or not best.sound:
        status = REASONS[best.verdict or verdict or COLLAPSED]
        notes.append(
            f"In every start {status}, so this is not a sound fit. "
            "Use fewer components, a simpler covariance_type or prior='conjugate'."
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
    if data.remote and not len(problem.log_widths):
        notes.append(f"{data.remote} It distorts or takes up a component: correct it, or use noise=True.")
    elif status == "ok" and cell.k > 1 and smallest < problem.min_count(cell.structure):
        notes.append(f"A component holds only {smallest:.2g} remote row(s). If they are outliers, use noise=True.")
    if problem.n < 1.001:
        notes.append(
            "sample_weight sums to 1 or less, but weights count as repeated rows: the criteria are meaningless."
        )
    return status, notes
