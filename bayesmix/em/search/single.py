"""Fit one cell from given starts, with a blur where maximum likelihood has no sound solution."""

from dataclasses import replace
from functools import partial

import numpy as np

from bayesmix.core.parallel import Mapper, serial
from bayesmix.em.loop import write_moments
from bayesmix.em.problem import Problem
from bayesmix.em.search.cells import (
    Cell,
    challenge,
    compile_here,
    enter,
    finish,
    is_coarse,
    on_all_rows,
    run_races,
    with_results,
)
from bayesmix.em.search.race import run_alone
from bayesmix.em.starts.peaks import clear_gain, peak_start


def fit_cell(
    problem: Problem, cell: Cell, starts: np.ndarray, on_sample: bool, mapper: Mapper, n_jobs: int | None
) -> tuple[Cell, int]:
    """The fitted cell, and the verdict of plain maximum likelihood on it.

    Every start runs to its end, on the sample if `on_sample`, so that the number that agree means something.
    """
    compile_here(problem, cell, starts)
    attempt = partial(_attempt, problem, starts=starts, on_sample=on_sample, mapper=mapper, n_jobs=n_jobs)
    cell = attempt(cell)
    verdict = cell.best.verdict
    if cell.went_thin and is_coarse(problem, cell):
        blurred = attempt(Cell(cell.structure, cell.k, "blurred"))
        if blurred.sound and blurred.best.rank > cell.best.rank:
            cell = blurred
    if not cell.sound:
        cell = attempt(Cell(cell.structure, cell.k, "forced"))
    if cell.best.objective == -np.inf:
        raise ValueError(
            f"EM found no {cell.structure.code} mixture of {cell.k} components: every start collapsed at once. "
            + (problem.data.remote or problem.data.singular or "Use fewer components, other starts or a prior.")
        )
    return (on_all_rows(problem, cell) if cell.mode != "plain" else cell), verdict


def with_peaks(problem: Problem, cell: Cell, n_jobs: int | None) -> Cell:
    """The cell with components moved to narrow peaks that its starts missed, for as long as that gains clearly."""
    while cell.mode == "plain" and (start := peak_start(problem, cell)) is not None:
        if not (improved := challenge(problem, [cell], start, clear_gain(problem), serial, n_jobs)):
            break
        (cell,) = improved
    return cell


def fit_from_parameters(problem: Problem, cell: Cell, start: np.ndarray, n_jobs: int | None) -> tuple[Cell, int]:
    """As `fit_cell`, from a packed mixture. Its E-step comes first, so that every pass counted makes an M-step."""
    statistics, moments = problem.statistics(start, cell.k), np.zeros_like(start)
    write_moments(statistics, problem.factored(start, cell.k), problem.n, problem.bounds, moments)
    cell, verdict = fit_cell(problem, cell, moments[None], False, serial, n_jobs)
    # A run of a pass or two is too short to stop by the usual rule, but from an optimum it does not move.
    if abs(cell.best.log_likelihood - statistics.log_likelihood) < problem.tol * problem.n / 4:
        cell = replace(cell, solutions=[cell.best._replace(converged=True)])
    return cell, verdict


def _attempt(
    problem: Problem, cell: Cell, starts: np.ndarray, on_sample: bool, mapper: Mapper, n_jobs: int | None
) -> Cell:
    rows = problem.sample if on_sample else problem.rows
    races = [enter(problem, cell, start[None], rows) for start in starts]
    if rows is problem.rows:
        return with_results(cell, run_races(problem, races, mapper, n_jobs))
    cell = with_results(cell, list(mapper(partial(run_alone, rows=rows), races)))
    if cell.best.failed:  # What collapses on the sample may not on all rows.
        cell = replace(cell, solutions=[])
        return _attempt(problem, replace(cell, n_starts=0), starts, False, mapper, n_jobs)
    return finish(problem, [cell], problem.tol, mapper, n_jobs)[0]
