"""Fit a grid of structures and counts, in which each cell also starts from its neighbours' solutions.

The work goes in rounds. Within a round the cells depend only on earlier rounds, so the result does not depend on the
number of workers.

At a deadline, the cells that have been fitted to all rows stand, and the others are left out.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial

import numpy as np

from bayesmix.core.deadline import OutOfTime, check_deadline, is_limited, without_limit
from bayesmix.core.parallel import Mapper
from bayesmix.em.assessment import n_parameters
from bayesmix.em.problem import Problem
from bayesmix.em.search.cells import Cell, compile_here, enter, finish, softened, with_results
from bayesmix.em.search.race import Heats, run_alone
from bayesmix.em.starts.moves import merges, splits, splits_by_levels

ROUNDS = 3
_HEATS, _LONG_HEATS = ((3, 2), (8, 1)), ((8, 4), (20, 1))
_LEADERS, _EXTRA_ROUNDS = 5, 6
_MERGES, _SPLITS, _PEERS = 2, 9, 4  # The most starts of each kind that a cell takes from its neighbours in a round
_FIRST_TRIED = ("VVV", "VVI", "EEE")  # These span the structures, and their M-steps are in closed form.
ROUGH_PASSES = 15  # These are enough to tell which cells could win.
_LATE_PASSES = 5  # Over all rows, for a search that would otherwise end with no model.


def _contest(problem: Problem, heats: Heats, entry: tuple[Cell, np.ndarray], is_rough: bool = False) -> Cell:
    check_deadline()
    cell, starts = entry
    race = enter(problem, cell, softened(problem, starts, cell.k), problem.sample)
    race.heats, race.is_search = heats, True
    if is_rough:
        race.max_iter = min(race.max_iter, ROUGH_PASSES)
    if cell.sound:
        race.bar = cell.best.objective
    return with_results(cell, [run_alone(race, problem.sample)])


@cache
def _distance(first: str, second: str) -> int:
    return sum(a != b for a, b in zip(first, second, strict=True))


def _neighbours(problem: Problem, cell: Cell, sources: list[Cell]) -> list[np.ndarray]:
    """Starts from the cell's neighbours among `sources`: one count up or down, and the most similar structures."""
    packing, starts = problem.packing, []
    for other in sources:
        if other.structure is cell.structure and other.k == cell.k - 1:
            heaviest = np.argsort(-other.best.moments[: other.k, 0], kind="stable")[:_SPLITS]
            if packing.d:
                starts.append(splits(other.best.moments, other.k, packing, problem.variances)[heaviest])
            if problem.bounds[-1]:
                starts.append(splits_by_levels(other.best.moments, other.k, packing.levels)[heaviest])
        elif other.structure is cell.structure and other.k == cell.k + 1:
            starts.append(merges(other.best.moments, other.k, packing, _MERGES))
    peers = [other for other in sources if other.k == cell.k and other is not cell]
    peers.sort(key=lambda other: _distance(cell.structure.code, other.structure.code))
    return starts + [packing.convert(peer.best.moments[None], cell.structure.diagonal) for peer in peers[:_PEERS]]


def _urgency(cell: Cell) -> tuple[bool, int]:
    """The order of work, in which a search that is cut short has seen every count of a few structures."""
    return cell.structure.code not in _FIRST_TRIED, cell.k


def _round(
    problem: Problem,
    cells: list[Cell],
    entries: dict[int, np.ndarray],
    heats: Heats,
    mapper: Mapper,
    advance: Callable[[int], object],
    is_rough: bool = False,
) -> list[Cell]:
    """Race the starts entered for some cells, which are replaced in `cells`. Returns those that clearly improved."""
    improved = []
    numbers = sorted(entries, key=lambda number: _urgency(cells[number]))
    contest = partial(_contest, problem, heats, is_rough=is_rough)
    results = mapper(contest, [(cells[number], entries[number]) for number in numbers])
    for number, new in zip(numbers, results, strict=True):
        old, cells[number] = cells[number], new
        if new.sound and (not old.sound or new.best.objective > old.best.objective + 1e-3 * problem.n):
            improved.append(number)
        advance(1)
    return [cells[number] for number in entries if number in improved]


def _entries(problem: Problem, cells: list[Cell], numbers: Iterable[int], sources: list[Cell]) -> dict[int, np.ndarray]:
    found = {number: _neighbours(problem, cells[number], sources) for number in numbers if cells[number].k > 1}
    return {number: np.concatenate(starts) for number, starts in found.items() if starts}


def _hopeful(
    cells: Sequence[Cell], rivals: Sequence[Cell], criterion: Callable[[Cell], float], reach: float
) -> list[int]:
    """The places of the cells that are within `reach` of the best, or whose structure is at one count more or fewer.

    A run that was given its passes and did not converge sets no bar, since it may be on its way to a singularity.
    """
    sound = [cell for cell in (*cells, *rivals) if cell.sound]
    setters = [cell for cell in sound if cell.best.converged or cell.best.passes <= ROUGH_PASSES]
    bar = min(map(criterion, setters), default=math.inf) + reach
    near = {(cell.structure, cell.k + step) for cell in cells if criterion(cell) <= bar for step in (-1, 0, 1)}
    return [number for number, cell in enumerate(cells) if (cell.structure, cell.k) in near]


def _run_on(
    problem: Problem, cells: list[Cell], pool: dict[int, np.ndarray], hopeful: Callable[[], list[int]], mapper: Mapper
) -> None:
    """Take the rough fits of the `hopeful` cells to their end.

    A leader may collapse on the way, and then others become hopeful.
    """
    rough = {number for number, cell in enumerate(cells) if not (cell.sound and cell.best.converged)}
    while chosen := rough.intersection(hopeful()):
        entries = {}
        for number in sorted(chosen):
            cell = cells[number]
            entries[number] = cell.best.moments[None] if cell.sound else pool[cell.k]
            cells[number] = Cell(cell.structure, cell.k, cell.mode, [], cell.n_starts - len(entries[number]))
        _round(problem, cells, entries, _HEATS, mapper, lambda steps: None)
        rough -= chosen


def _explore(
    problem: Problem,
    cells: list[Cell],
    criterion: Callable[[Cell], float],
    n_init: int,
    rng: np.random.Generator,
    mapper: Mapper,
    advance: Callable[[int], object],
    earlier: Sequence[Cell],
    reach: float,
) -> None:
    """Run the rounds on the sample. The `cells` are replaced in their list, where they outlast a deadline."""
    pool = {}
    for k in sorted({cell.k for cell in cells}):
        check_deadline()
        pool[k] = problem.starts.make(k, n_init if k > 1 else 1, not problem.full, rng)
    entries = {number: pool[cell.k] for number, cell in enumerate(cells)}
    compile_here(problem, cells[0], softened(problem, entries[0], cells[0].k))
    for turn in range(ROUNDS):
        advance(len(cells) - len(entries))
        is_rough = reach < math.inf and turn == 0
        improved = _round(problem, cells, entries, _HEATS, mapper, advance, is_rough)
        if is_rough:
            _run_on(problem, cells, pool, partial(_hopeful, cells, earlier, criterion, reach), mapper)
            improved = [cell for cell in cells if cell.sound]
        improved += [cell for cell in earlier if cell.sound and turn == 0]
        hopeful = _hopeful(cells, earlier, criterion, reach)
        entries = _entries(problem, cells, hopeful, improved) if turn + 1 < ROUNDS else {}
    improved = [cell for cell in cells if cell.sound]
    for _ in range(_EXTRA_ROUNDS):
        ranked = sorted(range(len(cells)), key=lambda number: criterion(cells[number]))
        # A better fit with one component more or fewer is the likeliest way to a better leader.
        beside = [(cells[n].structure, cells[n].k + step) for n in ranked[:2] for step in (-1, 1, 2)]
        leaders = [n for n in ranked if n in ranked[:_LEADERS] or (cells[n].structure, cells[n].k) in beside]
        entries = _entries(problem, cells, leaders, improved)
        if not (improved := _round(problem, cells, entries, _LONG_HEATS, mapper, lambda steps: None)):
            break


def _promise(problem: Problem, cell: Cell) -> float:
    """A cell's BIC for the sample at its own size. Weighted up to all rows, it would favour the largest model."""
    if not cell.sound:
        return math.inf
    rows = problem.sample.count
    return -2 * cell.best.log_likelihood * rows / problem.n + n_parameters(problem, cell) * math.log(rows)


def _doubling(numbers: list[int]) -> Iterator[list[int]]:
    """The numbers in batches of 1, 2, 4 and so on."""
    size = 1
    while numbers:
        yield numbers[:size]
        numbers = numbers[size:]
        size *= 2


def _any_model(
    problem: Problem,
    cells: list[Cell],
    rng: np.random.Generator,
    mapper: Mapper,
    n_jobs: int | None,
) -> list[Cell]:
    """The first sound fit to all rows, by the least work: the best cell of the sample, or else the simplest.

    It is the last of the cells returned. Those before it have failed.
    """
    tried = []
    for cell in sorted(cells, key=lambda cell: (_promise(problem, cell), _urgency(cell))):
        if not cell.solutions:
            starts = problem.starts.make(cell.k, 1, not problem.full, rng)
            compile_here(problem, cell, softened(problem, starts, cell.k))
            cell = _contest(problem, _HEATS, (cell, starts))
        if cell.sound and problem.sample is not problem.rows:
            (cell,) = finish(problem, [cell], problem.tol, mapper, n_jobs, most_passes=_LATE_PASSES)
        tried.append(cell)
        if cell.sound:
            break
    return tried


def fit_grid(
    problem: Problem,
    cells: list[Cell],
    criterion: Callable[[Cell], float],
    n_init: int,
    rng: np.random.Generator,
    mapper: Mapper,
    n_jobs: int | None,
    advance: Callable[[int], object] = lambda steps: None,
    earlier: Sequence[Cell] = (),
    needed: bool = False,
    reach: float = math.inf,
) -> list[Cell]:
    """Fit the cells, with extra rounds for those that lead by `criterion`. Progress advances `ROUNDS + 1` a cell.

    Cells that were fitted `earlier` serve as neighbours. At a deadline this raises `OutOfTime`, unless a result is
    `needed`. It then returns the cells that it has, and at least one.

    A cell that trails the best by more than `reach` after one rough round gets no more starts.
    """
    cells, finished = list(cells), dict[int, Cell]()
    is_sampled = problem.sample is not problem.rows
    with suppress(OutOfTime):
        _explore(problem, cells, criterion, n_init, rng, mapper, advance, earlier, reach)
        waiting = [number for number, cell in enumerate(cells) if is_sampled and not cell.best.failed]
        advance(len(cells) - len(waiting))
        # One pass over the rows serves a whole batch, but a deadline loses the whole batch. So the leaders go first.
        batches = [waiting]
        if is_limited():
            batches = list(_doubling(sorted(waiting, key=lambda number: _promise(problem, cells[number]))))
        for batch in batches:
            done = finish(problem, [cells[n] for n in batch], problem.tol, mapper, n_jobs, partial(advance, 1))
            finished.update(zip(batch, done, strict=True))
        return [finished.get(number, cell) for number, cell in enumerate(cells)]
    if not needed:
        raise OutOfTime
    kept = [*finished.values()] if is_sampled else [cell for cell in cells if cell.solutions]
    if any(cell.sound for cell in kept):
        return kept
    with without_limit():
        others = [cell for number, cell in enumerate(cells) if number not in finished]
        return [*finished.values(), *_any_model(problem, others, rng, mapper, n_jobs)]


def probe(problem: Problem, cell: Cell, rng: np.random.Generator) -> Cell:
    """A rough fit of a cell, on the sample alone."""
    starts = problem.starts.make(cell.k, 1, True, rng, "kmeans")
    race = enter(problem, cell, softened(problem, starts, cell.k), problem.sample)
    race.max_iter = 4
    return with_results(cell, [run_alone(race, problem.sample)])


def _challenge(problem: Problem, entry: tuple[Cell, np.ndarray]) -> Cell:
    cell, starts = entry
    race = enter(problem, cell, np.concatenate([cell.best.moments[None], starts]), problem.sample)
    race.runs.axes[0, 0], race.finalists = cell.best.axes, len(starts) + 1
    field = with_results(Cell(cell.structure, cell.k), [run_alone(race, problem.sample)])
    rivals = [solution for solution in field.solutions[:1] if solution.sound]
    return replace(field, solutions=[cell.best, *rivals])


def confirm(
    problem: Problem, cells: list[Cell], rng: np.random.Generator, mapper: Mapper, n_jobs: int | None
) -> list[Cell]:
    """Run nine fresh starts to their end beside each cell's solution, and the best on to a far tighter tolerance.

    The rounds drop most starts early, so only these can tell how many starts reach the optimum.
    """
    entries = []
    for cell in cells:
        starts = problem.starts.make(cell.k, 9 if cell.k > 1 else 0, cell.structure.diagonal, rng)
        entries.append((cell, softened(problem, starts, cell.k)))
    finished = finish(problem, list(mapper(partial(_challenge, problem), entries)), 1e-4 * problem.tol, mapper, n_jobs)
    return [
        replace(new, solutions=[new.best._replace(passes=old.best.passes + new.best.passes)])
        for old, new in zip(cells, finished, strict=True)
    ]
