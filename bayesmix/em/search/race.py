"""From several starts to one fit, thinned out by short runs (Biernacki, Celeux and Govaert 2003)."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesmix.core.deadline import check_deadline, is_limited
from bayesmix.core.interrupts import check_interrupt
from bayesmix.core.parallel import Mapper
from bayesmix.em import loop
from bayesmix.em.loop import FAILED, OBJECTIVE, OUTCOME, PASSES, RUNNING, VERDICT, Runs
from bayesmix.em.model import NEAR_EMPTY, SOUND, THIN, Model, judge
from bayesmix.em.rows import Offsets, Rows
from bayesmix.mixture.records import Factored

type Heats = Sequence[tuple[int, int]]

_SLACK = 0.02  # A run this far below the bar after a heat, in log-likelihood a row, rarely catches up.
_CHECKED, _PATIENCE = 20, 200  # Passes
_WORK = 2e9  # Multiply-adds between two chances to stop for Ctrl-C.
_TIMED_WORK = 2e8  # The same under a time limit.


class Solution(NamedTuple):
    """Where one run ended. The arrays are packed, and everything is in scaled units."""

    verdict: int
    converged: bool
    failed: bool
    objective: float
    log_likelihood: float
    classification: float
    passes: int
    mixture: np.ndarray
    moments: np.ndarray
    axes: np.ndarray

    @property
    def sound(self) -> bool:
        """Whether no component is collapsed, thin or near-empty."""
        return self.verdict == SOUND

    @property
    def rank(self) -> tuple[bool, bool, float]:
        """A key under which a better solution is larger."""
        return self.sound, not self.failed, self.objective


@dataclass
class Race:
    """Runs of one model, and the plan by which they are thinned out.

    Attributes
    ----------
    heats : sequence of (passes, kept)
        After so many passes in all, only so many of the best runs go on.
    finalists : int
        How many sound runs are taken to convergence. Runs left behind replace those that turn out unsound.
    bar : float
        A run whose objective is below this after the heats is dropped.
    is_search : bool
        Whether only a sound result is of use. A run that stays near-empty is then given up, and so is the race once
        many passes have ended in nothing.
    """

    runs: Runs
    model: Model
    offsets: Offsets
    tolerance: float
    max_iter: int
    heats: Heats = ()
    finalists: int = 1
    bar: float = -np.inf
    is_search: bool = False

    def steps(self) -> Iterator[tuple[np.ndarray, int]]:
        """Yield the runs to advance next, and the passes that they may have made by then."""
        numbers = self.runs.numbers
        order, leading = np.arange(len(numbers)), len(numbers)
        self.finished: list[int] = []
        for passes, kept in self.heats:
            if leading > kept or (leading and self.bar > -np.inf):
                yield order[:leading], min(passes, self.max_iter)
                order[:leading] = self._ranked(order[:leading])
                hopeful = numbers[order[: min(leading, kept)], OBJECTIVE] >= self.bar - _SLACK * self.model.n
                leading = int(hopeful.sum())
        waiting = [run for run in order.tolist() if not numbers[run, OBJECTIVE] < self.bar]
        wanted, wasted = self.finalists, 0.0
        while waiting and wanted and not (self.is_search and wasted > _PATIENCE):
            chosen, waiting = waiting[:wanted], waiting[wanted:]
            going = np.array(chosen)
            if self.is_search:
                yield going, min(_CHECKED, self.max_iter)
                going = going[numbers[going, VERDICT] != NEAR_EMPTY]
            if len(going):
                yield going, self.max_iter
            self.finished += chosen
            wanted -= sum(numbers[run, VERDICT] == SOUND for run in chosen)
            wasted += sum(numbers[run, PASSES] for run in chosen if numbers[run, VERDICT] != SOUND)

    def _ranked(self, runs: np.ndarray) -> list[int]:
        """Sound runs first, by objective. A run that repeats a better one goes behind the others."""
        numbers = self.runs.numbers.tolist()
        ranked = sorted(runs.tolist(), key=lambda run: (numbers[run][VERDICT] > 0, -numbers[run][OBJECTIVE]))
        fresh: list[int] = []
        repeats: list[int] = []
        last = np.inf
        for run in ranked:
            objective = numbers[run][OBJECTIVE]
            (repeats if abs(last - objective) < 1e-6 * self.model.n else fresh).append(run)
            last = objective
        return fresh + repeats

    def solutions(self) -> list[Solution]:
        """The runs that were taken to their end, best first."""
        return sorted(map(self._solution, self.finished), key=lambda solution: solution.rank, reverse=True)

    def _solution(self, run: int) -> Solution:
        numbers = self.runs.numbers[run].tolist()
        return Solution(
            verdict=int(numbers[VERDICT]),
            converged=numbers[OUTCOME] == loop.CONVERGED,
            failed=numbers[OUTCOME] == FAILED,
            objective=numbers[OBJECTIVE],
            log_likelihood=numbers[loop.LOG_LIKELIHOOD],
            classification=numbers[loop.CLASSIFICATION],
            passes=int(numbers[PASSES]),
            mixture=loop.point(self.runs, run, loop.BEST).copy(),
            moments=loop.point(self.runs, run, loop.MOMENTS).copy(),
            axes=self.runs.axes[run, 1].copy(),
        )

    def objectives(self) -> list[float]:
        """The objectives that the sound runs have reached, whether or not they were taken to their end."""
        return [run[OBJECTIVE] for run in self.runs.numbers.tolist() if run[VERDICT] == SOUND]

    def thinnest(self) -> float:
        """The highest objective of any run that became thinner than the data's resolution."""
        return max((run[OBJECTIVE] for run in self.runs.numbers.tolist() if run[VERDICT] == THIN), default=-np.inf)


def run_alone(race: Race, rows: Rows) -> Race:
    """Run a race in compiled code, on this thread. Raises `OutOfTime` at the deadline."""
    assert rows.whole is not None
    runs, model, offsets = race.runs, race.model, race.offsets(rows.whole)
    d, n = rows.whole.columns.shape
    cost = model.components * (n + 30 * d) * (runs.shape[1] + 30) * (10 if rows.whole.missing else 1)
    stride = int((_TIMED_WORK if is_limited() else _WORK) / cost)
    for chosen, passes in race.steps():
        for group in [chosen] if len(chosen) * passes <= stride else chosen[:, None]:
            limit = 0
            while limit < passes:
                check_interrupt()
                check_deadline()
                limit = min(limit + max(stride, 1), passes)
                loop.iterate(runs, group, model, race.tolerance, limit, rows.whole, offsets)
                if limit < passes and runs.numbers[group[0], OUTCOME] != RUNNING:
                    break
    return race


def run_together(races: Sequence[Race], rows: Rows, mapper: Mapper, advance: Callable[[], object]) -> None:
    """Run races on rows that are spread over threads or machines. One pass over the rows serves every run."""
    plans = [race.steps() for race in races]
    steps = [next(plan, None) for plan in plans]
    while any(steps):
        check_deadline()
        active: list[tuple[Race, int, Factored]] = []
        for number, race in enumerate(races):
            while (step := steps[number]) and not (proposals := _proposals(race, *step)):
                steps[number] = next(plans[number], None)
                if not steps[number]:
                    advance()
            if step:
                active += [(race, run, mixture) for run, mixture in proposals.items()]
        results = rows.statistics([(mixture, race.offsets) for race, _, mixture in active], mapper) if active else []
        for (race, run, mixture), statistics in zip(active, results, strict=True):
            loop.update(race.runs, run, race.model, race.tolerance, mixture, statistics)


def _proposals(race: Race, chosen: np.ndarray, passes: int) -> dict[int, Factored]:
    """The next mixture of each chosen run that goes on. Once none does, all are judged."""
    runs, numbers, proposals = race.runs, race.runs.numbers, {}
    for run in chosen.tolist():
        if numbers[run, OUTCOME] == RUNNING and numbers[run, PASSES] < passes:
            proposal = loop.propose(runs, run, race.model)
            if numbers[run, OUTCOME] == RUNNING:
                proposals[run] = proposal
    for run in [] if proposals else chosen[numbers[chosen, OUTCOME] != FAILED]:
        numbers[run, VERDICT] = judge(loop.point(runs, run, loop.BEST), race.model, True)
    return proposals
