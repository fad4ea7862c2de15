"""The stages of a search: the grid, then more counts, rounded columns, narrow peaks, and last the leaders."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from bayesmix.core.arguments import worker_count
from bayesmix.core.deadline import OutOfTime, check_deadline
from bayesmix.core.parallel import Mapper
from bayesmix.core.thresholds import HOPELESS_LAG
from bayesmix.em.assessment import cell_criteria
from bayesmix.em.model import NEAR_EMPTY, SOUND
from bayesmix.em.problem import Problem
from bayesmix.em.search.cells import Cell, challenge, has_thin_column, is_coarse, on_all_rows
from bayesmix.em.search.grid import confirm, fit_grid, probe
from bayesmix.em.starts.peaks import clear_gain, peak_start
from bayesmix.mixture.structures import Structure, resolve

FIRST_COUNTS, MOST_COUNTED = range(1, 10), 40
_PROBED = (16, 28, 48)
_GROWTH = 1.3


def _with(cells: list[Cell], new: Sequence[Cell]) -> list[Cell]:
    """The cells, with new ones added or in place of those for the same model."""
    return list({(cell.structure, cell.k): cell for cell in (*cells, *new)}.values())


@dataclass
class Stages:
    """What every stage of one search needs. Each takes the cells so far, and returns them with its own."""

    problem: Problem
    criterion: str
    n_init: int
    rng: np.random.Generator
    mapper: Mapper
    n_jobs: int | None
    most: int  # The count up to which the search may widen
    is_thrifty: bool = False  # Whether cells that cannot win are left rough, and `confirm` is left to the caller

    def value(self, cell: Cell) -> float:
        """A cell's criterion; infinite without a sound solution."""
        return cell_criteria(self.problem, cell)[self.criterion] if cell.sound else np.inf

    @property
    def reach(self) -> float:
        """How far a model may trail the best, in points of the criterion, and still be worth more work."""
        return HOPELESS_LAG * self.problem.n if self.is_thrifty else math.inf

    def is_hopeless(self, cell: Cell, leader: Cell) -> bool:
        """Whether a cell is out of that reach."""
        return self.value(cell) > self.value(leader) + self.reach

    def run(self, cells: list[Cell], advance: Callable[[int], object], start: np.ndarray | None = None) -> list[Cell]:
        """Fit the cells, and others if the data call for them. Those of its count also try a packed `start`.

        A deadline ends the stages, and the cells so far stand.
        """
        cells = self._fit(cells, advance=advance, needed=True)
        with suppress(OutOfTime):
            check_deadline()
            if self.most > max(cell.k for cell in cells):
                cells = self._widen(cells, self.most)
            if start is not None:
                rivals = [cell for cell in cells if cell.k == self.problem.clusters_in(start)]
                cells = _with(cells, challenge(self.problem, rivals, start, 1e-3, self.mapper, self.n_jobs))
            check_deadline()
            cells = self._admit_blurred(cells, start)
            check_deadline()
            cells = self._seek_peaks(cells)
        return cells if self.is_thrifty else self.confirm(cells)

    def sketch(self, cells: list[Cell], largest: float) -> list[Cell]:
        """The first three stages alone, with up to `largest` components."""
        cells, most = self._fit(cells), int(min(self.most, largest))
        return self._admit_blurred(self._widen(cells, most) if most > max(cell.k for cell in cells) else cells)

    def _fit(
        self,
        cells: list[Cell],
        earlier: Sequence[Cell] = (),
        advance: Callable[[int], object] = lambda steps: None,
        needed: bool = False,
    ) -> list[Cell]:
        arguments = self.value, self.n_init, self.rng, self.mapper, self.n_jobs, advance, earlier, needed
        return fit_grid(self.problem, cells, *arguments, self.reach)

    def _widen(self, cells: list[Cell], most: int) -> list[Cell]:
        """Add counts while the best is at or near the largest, and then the other structures at the best count.

        The cost of a cell grows with its count, so new counts get only the leading structure and a plain one.
        """
        if has_thin_column(self.problem):  # More spheres would only stand in for the blurred fits that follow.
            return cells
        structures = list(dict.fromkeys(cell.structure for cell in cells))
        plain = resolve("EEI", self.problem.d)
        plain, top = next((s for s in structures if s == plain), structures[0]), max(cell.k for cell in cells)
        reach = self._probe(cells, plain, most)
        while (leader := min(cells, key=self.value)).sound:
            reach = max(reach, min(math.ceil(_GROWTH * leader.k), most) if leader.k >= top - 1 else 0)
            tried = {(cell.structure, cell.k) for cell in cells}
            first = max(top + 1, leader.k - 2)
            wanted = [(plain, k) for k in range(top + 1, reach + 1)]
            wanted += [(leader.structure, k) for k in range(first, min(math.ceil(_GROWTH * leader.k), reach) + 1)]
            for models in (dict.fromkeys(wanted), [(structure, leader.k) for structure in structures]):
                if new := [Cell(*model) for model in models if model not in tried]:
                    break
            else:
                break
            self.problem.check_memory(15 * worker_count(self.n_jobs), reach, len(cells))
            try:
                cells = _with(cells, self._fit(new, cells))
            except OutOfTime:
                break
        return cells

    def _probe(self, cells: list[Cell], structure: Structure, most: int) -> int:
        """A far larger count at which a rough fit beats every cell, or 0.

        With many more groups than components, the best small count need not be the largest: rows of groups pass for
        one each.
        """
        problem, leader, rng = self.problem, min(cells, key=self.value), np.random.default_rng(0)
        if not leader.sound:
            return 0
        for k in (k for k in _PROBED if k <= problem.sample.count / 5):
            rough = probe(problem, Cell(structure, k), rng)
            usable = not rough.best.failed and rough.best.verdict in (SOUND, NEAR_EMPTY)  # Spare components do no harm.
            # A row of the sample stands for many, and so would what these components gain on it by chance.
            if usable and cell_criteria(problem, on_all_rows(problem, rough))[self.criterion] < self.value(leader):
                return min(k, most)
        return 0

    def _admit_blurred(self, cells: list[Cell], start: np.ndarray | None = None) -> list[Cell]:
        """Give cells that became too thin a second chance, since a real group can lie on one level of a coarse column.

        They are refitted with a blur, and so is the leading cell. All then compete by the likelihood's lower bound,
        which a spike cannot inflate. Only the winner enters the table, where spikes' likelihoods would not compare.
        """
        leader = min(cells, key=self.value)
        if not any(cell.went_thin for cell in cells) or not is_coarse(self.problem, leader):
            return cells
        blurred = [Cell(cell.structure, cell.k, "blurred") for cell in cells if cell.went_thin or cell is leader]
        rival = min(self._fit(blurred), key=self.value)
        if start is not None:
            started = Cell(rival.structure, self.problem.clusters_in(start), "blurred")
            rival = min(
                [rival, *challenge(self.problem, [started], start, 0.0, self.mapper, self.n_jobs)], key=self.value
            )
        if not rival.sound or (leader.sound and (rival.structure, rival.k) == (leader.structure, leader.k)):
            return cells
        rival = on_all_rows(self.problem, rival)
        return _with(cells, [rival]) if self.value(rival) < self.value(leader) else cells

    def _seek_peaks(self, cells: list[Cell]) -> list[Cell]:
        """Give the next count, or else the leader's own, any narrow peak that the leader misses.

        What only all rows can show is unknown to the leader's neighbours, so they also start from it.
        """
        problem, leader, margin = self.problem, None, clear_gain(self.problem)
        news = problem.sample is not problem.rows
        while leader is not (leader := min(cells, key=self.value)) and leader.sound and leader.mode == "plain":
            # A narrow component needs a volume of its own.
            able = [cell for cell in cells if cell.structure.own_volume and cell.k > 1 and cell.mode == "plain"]
            below, beside, above = ([cell for cell in able if cell.k == leader.k + step] for step in (-1, 0, 1))
            for start, rivals in (
                (leader.best.moments, news * (below + beside)),
                (peak_start(problem, leader), above or beside),
            ):
                if start is not None:
                    cells = _with(cells, challenge(problem, rivals, start, margin, self.mapper, self.n_jobs))
            news = True
        return cells

    def confirm(self, cells: list[Cell]) -> list[Cell]:
        """Give the three leading cells more care, since the choice rests on them."""
        leaders = sorted(cells, key=self.value)[:3]
        leaders = [cell for cell in leaders if cell.sound and cell.best.converged and cell.mode == "plain"]
        leaders = [cell for cell in leaders if not self.is_hopeless(cell, leaders[0])]
        try:
            check_deadline()
            confirmed = confirm(self.problem, leaders, self.rng, self.mapper, self.n_jobs)
        except OutOfTime:
            return cells
        return _with(cells, [cell for cell in confirmed if cell.sound and cell.best.converged])
