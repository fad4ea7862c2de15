"""The search within one form, and the choice among forms.

The cells of a form share one set of powers and tails. A *pilot* finds them on a few structures, where each count
learns its own, since values that were learnt with a wrong count would favour it. The grid is then searched in full.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayesmix.core.arguments import worker_count
from bayesmix.core.deadline import OutOfTime, check_deadline, keeping_deadline
from bayesmix.core.parallel import Mapper, threads
from bayesmix.core.progress import progress_bar
from bayesmix.core.thresholds import FORM_LEADS, MOST_BACKGROUND_SHARE, PILOT_HANDICAP, STRAY_ROWS
from bayesmix.data.degeneracy import count_distinct
from bayesmix.data.powers import shows_shape
from bayesmix.data.rounding import tie_counts
from bayesmix.em.assessment import cell_criteria
from bayesmix.em.backgrounds import BackgroundModel
from bayesmix.em.learning import CLOSE, FIRST_TAIL, ROUGH, Learnt, learn, log_start
from bayesmix.em.model import pack
from bayesmix.em.problem import Problem
from bayesmix.em.search.cells import Cell, challenge
from bayesmix.em.search.grid import ROUNDS
from bayesmix.em.search.stages import Stages
from bayesmix.em.source import Source
from bayesmix.em.starts.given import Given
from bayesmix.mixture.components import BACKGROUND_NAME
from bayesmix.mixture.forms import Form
from bayesmix.mixture.identification import NOT_IDENTIFIED, identification_problem
from bayesmix.mixture.records import Mixture
from bayesmix.mixture.structures import Structure, resolve

_PILOTED = ("VVV", "VEE", "VVI")
_PILOT_PASSES = 60
_MOST_GRIDS = 3
NO_TIME = "the time limit left no room"


class _RuledOut(ValueError):
    """The transformed columns are collinear, which is no fault of the other forms."""


class Grid(NamedTuple):
    """The cells of one form. `refused` has the reason for each model that could not be tried."""

    stages: Stages
    structures: list[Structure]
    cells: list[Cell]
    refused: dict[tuple[str, int], str]

    @property
    def leader(self) -> Cell:
        """The best cell."""
        return min(self.cells, key=self.stages.value)


class Outcome(NamedTuple):
    """What was found of one form: a `grid` if it was searched in full, or else its `pilot`, or the `failure`."""

    form: Form
    grid: Grid | None = None
    pilot: Learnt | None = None
    failure: str = ""

    def value(self, criterion: str) -> float:
        """The best model's criterion."""
        if self.grid:
            return self.grid.stages.value(self.grid.leader)
        return self.pilot.criteria[criterion] if self.pilot else math.inf

    @property
    def best(self) -> Mixture | None:
        """The best model, in the user's units."""
        if self.grid and (leader := self.grid.leader).sound:
            problem = self.grid.stages.problem
            return problem.mixture(leader.best.mixture, leader.k).in_users_units(problem.data.transform)
        return self.pilot.mixture if self.pilot else None

    @property
    def background(self) -> BackgroundModel | None:
        """The model of the best mixture's background, if it has one."""
        if self.grid:
            return self.grid.stages.problem.background
        return self.pilot.background if self.pilot else None

    def lead(self, first: "Outcome") -> float:
        """The lead that is asked of this form over the first, which was searched in full."""
        lead = sum(lead for name, lead in FORM_LEADS.items() if getattr(self.form, name) != getattr(first.form, name))
        best, plain = self.best, first.best
        if first.form.has_background or not (self.background and best and first.grid):
            return lead
        problem = first.grid.stages.problem
        stray_clusters = int((plain.sizes < STRAY_ROWS * problem.row).sum()) if plain else 0
        return lead + self.background.lead(best, problem.data, problem.survey, stray_clusters)


@dataclass
class Searcher:
    """The arguments of `select`, checked. `most` is the count up to which the search may widen."""

    source: Source
    counts: list[int]
    most: int
    types: Sequence[str]
    criterion: str
    n_init: int
    options: dict[str, Any]
    rng: np.random.Generator
    mapper: Mapper
    n_jobs: int | None
    progress: bool
    is_staged: bool = False
    piloted: list[str] = field(default_factory=lambda: list(_PILOTED))

    def _grid(self, form: Form, powers: Any, tail: float) -> Grid:
        """A form's cells under fixed powers and tails, not yet fitted."""
        # One scale for all columns suits every structure, so the rows are held once.
        checked = self.source.input(scale_free=False, n_components=self.counts[0], powers=powers)
        data = checked.data
        structures = list(dict.fromkeys(resolve(name, data.d) for name in self.types))
        allowed = [s for s in structures if s.diagonal or self.options["prior"] or not data.singular]
        # Diagonal structures would spend components on an exact linear relation, and so give a false count.
        if not allowed or (data.collinear and len(allowed) < len(structures)):
            raise (_RuledOut if data.transform.powers else ValueError)(data.singular)
        full, tail = not all(s.diagonal for s in allowed), tail if form.family == "t" else math.inf
        problem = Problem(checked, self.counts[-1], full, self.rng, form=form, tail=tail, **self.options)
        assert problem.sample.whole is not None
        distinct = count_distinct(problem.sample.whole.cells(), self.most)
        refused = {
            (s.code, k): f"only {distinct} distinct rows" for s in structures for k in self.counts if k > distinct
        }
        refused |= {(s.code, k): data.singular for s in structures if s not in allowed for k in self.counts}
        unidentified = {k: why for k in self.counts if (why := identification_problem(data.coding, k))}
        if len(unidentified) == len(self.counts):
            raise ValueError(unidentified[self.counts[0]])
        refused |= {(s.code, k): NOT_IDENTIFIED for s in structures for k in unidentified}
        cells = [Cell(s, k) for s in allowed for k in self.counts if (s.code, k) not in refused]
        most = min(self.most, distinct, min(unidentified, default=self.most + 1) - 1)
        problem.check_memory(15 * worker_count(self.n_jobs), self.counts[-1], len(cells))
        stages = Stages(problem, self.criterion, self.n_init, self.rng, self.mapper, self.n_jobs, most, self.is_staged)
        return Grid(stages, structures, cells, refused)

    def _best(self, found: Sequence[Learnt]) -> Learnt | None:
        return min(found, key=lambda one: one.criteria[self.criterion], default=None)

    def _learn(self, problem: Problem, cells: list[Cell], enough: float) -> list[Learnt]:
        with threads(self.n_jobs) as mapper:
            return list(keeping_deadline(mapper)(partial(learn, problem, enough=enough), cells))

    def _pilot(self, form: Form, near: Learnt | None = None, largest: float = math.inf) -> Learnt | None:
        """The best of a few structures with up to `largest` components, from the powers of a form `near` this one."""
        powers = near.mixture.powers if near else None
        grids = [self._grid(form, powers or form.transform, FIRST_TAIL)]
        if not powers and (logs := log_start(grids[0].stages.problem)):
            grids.append(self._grid(form, logs, FIRST_TAIL))
        found: list[Learnt] = []
        for stages, _, cells, _ in grids:
            stages.problem.tol, stages.problem.max_iter = max(stages.problem.tol, 1e-5), _PILOT_PASSES
            codes = {resolve(code, stages.problem.d).code for code in self.piloted}
            cells = [cell for cell in cells if cell.structure.code in codes] or cells
            cells = stages.sketch([cell for cell in cells if cell.k <= max(largest, cells[0].k)], largest)
            ranked = {cell.k: cell for cell in sorted(cells, key=stages.value, reverse=True) if cell.sound}
            leading = sorted(ranked, key=lambda k: stages.value(ranked[k]))[:3]
            # Fewer clusters may do once the powers and tails are learnt.
            chosen = [cell for k, cell in ranked.items() if k in leading or k < min(leading[0], 5)]
            found += self._learn(stages.problem, chosen, ROUGH)
        best, problem = self._best(found), grids[0].stages.problem
        if best and problem.n_learnt and problem.sample is not problem.rows:
            return self._polished(form, best)  # A sample's figures are too rough to set one form against another.
        return best and self._restated(form, best)

    def _refitted(self, form: Form, pilot: Learnt) -> tuple[Problem, Cell | None]:
        """The rows under a pilot's powers and tails, and its model on all of them unless that fails."""
        problem = self._grid(form, pilot.mixture.powers, pilot.tail).stages.problem
        cell = Cell(pilot.structure, pilot.mixture.weights.shape[1], pilot.mode)
        refitted = challenge(problem, [cell], _packed(pilot, problem), 0.0, self.mapper, self.n_jobs)
        return problem, refitted[0] if refitted else None

    def _restated(self, form: Form, pilot: Learnt) -> Learnt:
        """A pilot with the criteria of the rounding steps that its powers give.

        While powers are learnt the steps stay as they were, so a blurred fit gains by stretching the gaps between ties.
        """
        if pilot.mode == "plain" or not pilot.mixture.powers:
            return pilot
        problem, cell = self._refitted(form, pilot)
        return pilot._replace(criteria=cell_criteria(problem, cell)) if cell else pilot

    def _polished(self, form: Form, pilot: Learnt) -> Learnt:
        """A pilot's model with its powers and tails learnt closely."""
        problem, cell = self._refitted(form, pilot)
        return self._restated(form, learn(problem, cell, CLOSE)) if cell else pilot

    def in_full(self, form: Form, pilot: Learnt | None = None, enough: float = -math.inf) -> Grid:
        """Search a form's whole grid, and again for as long as its leaders learn clearly better powers or tails.

        Once the criterion is below `enough`, the choice of this form is beyond doubt, and one search will do.
        """
        grid, best = None if pilot else self._grid(form, form.transform, FIRST_TAIL), None
        if grid and grid.stages.problem.n_learnt:
            with suppress(OutOfTime):  # The grid then keeps its first powers and tails.
                pilot = self._pilot(form)
        elif pilot and pilot.is_rough:
            pilot = self._best([pilot, self._polished(form, pilot)])
        for _ in range(_MOST_GRIDS):
            if pilot:
                grid = self._grid(form, pilot.mixture.powers, pilot.tail)
            assert grid is not None
            stages, title = grid.stages, "EM search" if form == ("gaussian", None, False) else f"EM search, {form}"
            with progress_bar(title, (ROUNDS + 1) * len(grid.cells), self.progress) as advance:
                start = pilot and _packed(pilot, stages.problem)
                grid = grid._replace(cells=stages.run(grid.cells, advance, start))
            best = min(best or grid, grid, key=lambda one: one.stages.value(one.leader))
            if not stages.problem.n_learnt or best.stages.value(best.leader) < enough:
                break
            leaders = [cell for cell in sorted(grid.cells, key=stages.value)[:3] if cell.sound]
            try:
                pilot = self._best(self._learn(stages.problem, leaders, CLOSE))
            except OutOfTime:
                break
            if not pilot or pilot.criteria[self.criterion] > best.stages.value(best.leader) - 2 * pilot.margin:
                break
        assert best is not None
        return best

    def every(self, forms: Sequence[Form]) -> list[Outcome]:
        """Search each form in full."""
        first, *others = forms
        return [Outcome(first, self.in_full(first))] + [_tried(form, "grid", self.in_full, form) for form in others]

    def staged(self, forms: Sequence[Form]) -> list[Outcome]:
        """Search the first form in full, pilot others one departure at a time, and search the best of them in full."""
        first, *waiting = forms
        grid = self.in_full(first)
        current = Outcome(first, grid)
        outcomes = [current]
        largest = grid.leader.k + 1 if grid.leader.sound else math.inf
        sample = grid.stages.problem.sample.whole
        assert sample is not None
        waiting = waiting if len(sample.columns) else []  # Forms are of numeric columns.
        if not all(shows_shape(tie_counts(column)) for column in sample.columns):
            # Logs would gain by stretching the steps of such a column, in which no power is learnt either.
            waiting = [form for form in waiting if form.transform != "log" or first.transform == "log"]
        if grid.leader.sound:
            self.piloted.append(grid.leader.structure.code)

        def charged(outcome: Outcome) -> float:
            return outcome.value(self.criterion) + outcome.lead(outcomes[0])

        while near := [f for f in waiting if sum(a != b for a, b in zip(f, current.form, strict=True)) == 1]:
            with progress_bar("Trying other forms", len(near), self.progress) as advance:
                for form in near:
                    start = current.pilot if form.transform == current.form.transform else None
                    outcomes.append(_unless_swamped(_tried(form, "pilot", self._pilot, form, start, largest), first))
                    waiting.remove(form)
                    advance()
            best = min(outcomes, key=charged)
            if best is current:
                break
            current = best
        rival = min(outcomes[1:], key=charged, default=None)
        if rival and charged(rival) < charged(outcomes[0]) + PILOT_HANDICAP:
            place = [outcome is rival for outcome in outcomes].index(True)
            enough = outcomes[0].value(self.criterion) - rival.lead(outcomes[0]) - grid.stages.reach
            searched = _tried(rival.form, "grid", self.in_full, rival.form, rival.pilot, enough)
            outcomes[place] = _unless_swamped(searched, first)
        bar = min(charged(outcome) for outcome in outcomes if outcome.grid) + grid.stages.reach
        return [_confirmed(outcome) if charged(outcome) <= bar else outcome for outcome in outcomes]


def _confirmed(outcome: Outcome) -> Outcome:
    """The outcome with more care given to the leaders of any grid."""
    grid = outcome.grid
    return outcome._replace(grid=grid._replace(cells=grid.stages.confirm(grid.cells))) if grid else outcome


def _tried(form: Form, part: str, search: Callable[..., Any], *arguments: Any) -> Outcome:
    """The outcome of a search."""
    try:
        check_deadline()
        return Outcome(form, **{part: search(*arguments)})
    except OutOfTime:
        return Outcome(form, failure=NO_TIME)
    except _RuledOut as error:
        return Outcome(form, failure=str(error))


def _unless_swamped(outcome: Outcome, first: Form) -> Outcome:
    """Rule out a background that the user did not ask for, where it would hold more than stray rows."""
    best = outcome.best
    if not first.has_background and best and best.background_weight > MOST_BACKGROUND_SHARE:
        return Outcome(outcome.form, failure=f"most rows would be {BACKGROUND_NAME}")
    return outcome


def _packed(learnt: Learnt, problem: Problem) -> np.ndarray:
    """A pilot's mixture as a start for a problem."""
    _, means, covariances, levels = Given.of(learnt.mixture, problem.data)
    assert means is not None and covariances is not None
    return pack(
        learnt.mixture.all_weights[0],
        means,
        covariances,
        np.tile(problem.shares, (len(means), 1)) if levels is None else levels,
    )
