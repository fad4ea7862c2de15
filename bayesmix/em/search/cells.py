"""A cell is one structure with one count of components. Its starts race on the sample, and the best on all rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched

import numpy as np

from bayesmix.core.parallel import Mapper, threads
from bayesmix.core.thresholds import THINNEST_VARIANCE
from bayesmix.data.chunk import Chunk
from bayesmix.em.loop import iterate, launch
from bayesmix.em.model import ROUNDING_VARIANCE, THIN
from bayesmix.em.problem import Mode, Problem
from bayesmix.em.rows import Rows
from bayesmix.em.search.race import Race, Solution, run_alone, run_together
from bayesmix.em.starts.moves import merges, soften
from bayesmix.mixture.components import NO_OFFSETS
from bayesmix.mixture.structures import Structure


@dataclass(frozen=True)
class Cell:
    """A model and what has been found for it.

    Attributes
    ----------
    solutions : list of Solution
        The best few distinct ones, best first.
    n_starts, n_best_starts : int
        The starts tried, and those that were seen to reach the best solution.
    thinnest : float
        The highest objective of a run that was given up as thinner than the resolution.
    """

    structure: Structure
    k: int
    mode: Mode = "plain"
    solutions: list[Solution] = field(default_factory=list)
    n_starts: int = 0
    n_best_starts: int = 0
    thinnest: float = -np.inf

    @property
    def best(self) -> Solution:
        """The best solution."""
        return self.solutions[0]

    @property
    def sound(self) -> bool:
        """Whether the cell has a sound solution."""
        return bool(self.solutions) and self.best.sound

    @property
    def went_thin(self) -> bool:
        """Whether a run that became too thin was doing better than any sound one."""
        return (
            self.thinnest > self.best.objective if self.sound else self.thinnest > -np.inf or self.best.verdict == THIN
        )


def softened(problem: Problem, starts: np.ndarray, k: int) -> np.ndarray:
    """A copy of packed starts that is safely positive definite."""
    starts = np.array(starts)
    soften(
        starts, k, problem.packing, 0.5 / problem.sample.count, 100 * problem.floors + ROUNDING_VARIANCE * problem.steps
    )
    return starts


def enter(problem: Problem, cell: Cell, starts: np.ndarray, rows: Rows) -> Race:
    """A race of packed starts on the problem's sample or on all its rows."""
    starts = problem.packing.convert(starts, cell.structure.diagonal)
    model = problem.model(cell.structure, cell.k, cell.mode, rows)
    # The sample's optimum is only a start for all rows, so it is not worth finding closely.
    tolerance, max_iter = (problem.tol, problem.max_iter) if rows is problem.rows else (3e-5, 200)
    return Race(launch(starts, model), model, problem.offsets(cell.k), tolerance, max_iter)


def compile_here(problem: Problem, cell: Cell, starts: np.ndarray) -> None:
    """Have the loop compiled on the calling thread, where Ctrl-C can stop that, by advancing no run."""
    race, no_rows = enter(problem, cell, starts[:1], problem.sample), Chunk.of(np.zeros((0, 0)))
    iterate(race.runs, np.zeros(0, np.int64), race.model, 0.0, 0, no_rows, NO_OFFSETS)


def with_results(cell: Cell, races: Sequence[Race]) -> Cell:
    """The cell with the results of races on the sample."""
    gap = max(0.05, 10 * races[0].tolerance * races[0].model.n)
    new = [solution for race in races for solution in race.solutions()]
    ranked = sorted(cell.solutions + new, key=lambda solution: solution.rank, reverse=True)
    distinct = ranked[:1]
    for solution in ranked[1:]:
        if len(distinct) < 3 and not solution.failed and not abs(distinct[-1].objective - solution.objective) < gap:
            distinct.append(solution)
    level = [value for race in races for value in race.objectives() if ranked[0].objective - value < gap]
    earlier = cell.n_best_starts if cell.sound and ranked[0].objective - cell.best.objective < gap else 0
    n_starts = cell.n_starts + sum(len(race.runs.numbers) for race in races)
    thinnest = max(cell.thinnest, *(race.thinnest() for race in races))
    return Cell(cell.structure, cell.k, cell.mode, distinct, n_starts, earlier + len(level), thinnest)


def run_races(
    problem: Problem,
    races: list[Race],
    mapper: Mapper,
    n_jobs: int | None,
    advance: Callable[[], object] = lambda: None,
) -> list[Race]:
    """Run races on all rows: side by side if the rows are few, and otherwise with the rows divided."""
    if problem.rows.whole is None:
        with threads(n_jobs) as over_rows:
            run_together(races, problem.rows, over_rows, advance)
        return races
    done = []
    for race in mapper(partial(run_alone, rows=problem.rows), races):
        done.append(race)
        advance()
    return done


def _final(problem: Problem, cell: Cell, tolerance: float, max_iter: int) -> Race:
    """A race on all rows that goes on from the cell's best solutions."""
    model = problem.model(cell.structure, cell.k, cell.mode, problem.rows)
    solutions = cell.solutions
    starts, axes = np.array([s.moments for s in solutions]), np.array([s.axes for s in solutions])
    return Race(launch(starts, model, axes), model, problem.offsets(cell.k), tolerance, max_iter, heats=[(7, 1)])


def finish(
    problem: Problem,
    cells: list[Cell],
    tolerance: float,
    mapper: Mapper,
    n_jobs: int | None,
    advance: Callable[[], object] = lambda: None,
    most_passes: int | None = None,
) -> list[Cell]:
    """The cells, taken from their best solutions to convergence on all rows, or as far as `most_passes` go."""
    max_iter = min(problem.max_iter, most_passes or problem.max_iter)
    finished: list[Cell] = []
    size = max(2**28 // (3 * problem.run_bytes(max((cell.k for cell in cells), default=1))), 1)
    for group in batched(cells, size):
        races = [_final(problem, cell, tolerance, max_iter) for cell in group]
        races = run_races(problem, races, mapper, n_jobs, advance)
        for cell, race in zip(group, races, strict=True):
            finished.append(replace(cell, solutions=race.solutions()[:1], thinnest=race.thinnest()))
    return finished


def has_thin_column(problem: Problem) -> bool:
    """Whether some column's whole spread is so small beside its rounding that only a sphere or a blur can be sound."""
    return bool((THINNEST_VARIANCE * problem.steps > problem.variances).any())


def is_coarse(problem: Problem, cell: Cell) -> bool:
    """Whether some column's rounding is coarse beside the spread within this cell's components."""
    if not (cell.sound and problem.d):
        return bool(problem.steps.any())
    if has_thin_column(problem):
        return True
    weights, _, variances, _ = problem.packing.unpack(problem.packing.convert(cell.best.mixture, True), cell.k)
    return bool((4 * problem.steps > weights[: cell.k] @ variances[:, :, 0]).any())


def on_all_rows(problem: Problem, cell: Cell) -> Cell:
    """The cell with the likelihood of all rows as they are, in place of the sample's or of a blurred fit's bound."""
    log_likelihood, classification, *_ = problem.statistics(cell.best.mixture, cell.k)
    return replace(cell, solutions=[cell.best._replace(log_likelihood=log_likelihood, classification=classification)])


def challenge(
    problem: Problem, cells: list[Cell], start: np.ndarray, margin: float, mapper: Mapper, n_jobs: int | None
) -> list[Cell]:
    """Those of the cells that gain `margin` on all rows from a packed start, merged if it has a component too many."""
    k, races = problem.clusters_in(start), []
    for cell in cells:
        starts = start[None] if cell.k == k else merges(start, k, problem.packing, 2)
        race = enter(problem, cell, starts, problem.rows)
        races.append(race)
        race.heats, race.bar = [(8, 1)], cell.best.objective + margin if cell.sound else -np.inf
    return [
        replace(cell, solutions=found[:1], n_starts=cell.n_starts + 1, n_best_starts=1)
        for cell, race in zip(cells, run_races(problem, races, mapper, n_jobs), strict=True)
        if (found := race.solutions()) and found[0].sound and found[0].objective > race.bar
    ]
