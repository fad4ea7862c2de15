"""Learning the Box-Cox powers and the degrees of freedom together with a mixture, by their profile likelihood.

Each value that is tried gets a run of EM from the best mixture so far. At that run's end the mixture's own gradient is
zero, so the profile's gradient is the likelihood's with the mixture held still: one pass over the rows for each value.
The same code thus serves every structure, missing cells, backgrounds and priors.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import boxcox

from bayesmix.data.powers import LARGEST_POWER, Powers
from bayesmix.data.transform import Transform
from bayesmix.em.assessment import cell_criteria
from bayesmix.em.backgrounds import BackgroundModel
from bayesmix.em.loop import launch
from bayesmix.em.model import pack
from bayesmix.em.problem import Mode, Problem
from bayesmix.em.rows import Rows
from bayesmix.em.search.cells import Cell
from bayesmix.em.search.race import Race, Solution, run_alone
from bayesmix.mixture.records import Mixture
from bayesmix.mixture.structures import Structure

FIRST_TAIL, _TAILS = 6.0, (1.0, 200.0)
ROUGH, CLOSE, EXACT = 0.1, 0.01, 1e-4
_MOST_ROWS = 50_000  # Of more, a sample. A power's standard error is then about 0.01.
_STEP = 1e-6


class Learnt(NamedTuple):
    """A model at its best powers and tails.

    Attributes
    ----------
    mixture : Mixture
        In the user's units, with its powers.
    criteria : dict
    margin : float
        A smaller change in a criterion is no news. It is larger where only a sample was used.
    """

    structure: Structure
    mixture: Mixture
    criteria: dict[str, float]
    margin: float
    converged: bool
    background: BackgroundModel | None
    mode: Mode
    is_rough: bool

    @property
    def tail(self) -> float:
        """The degrees of freedom, or infinity."""
        return math.inf if self.mixture.tails is None else float(self.mixture.tails[0])

    @property
    def bar(self) -> float:
        """The BIC below which another solution is clearly better."""
        return self.criteria["bic"] - self.margin


def log_start(problem: Problem) -> Powers | None:
    """The problem's powers with each learnt one at 0, from where very skewed groups are found; None if it has none."""
    powers = problem.data.transform.powers
    return powers.at(0.0) if powers and powers.learnt.any() else None


class _Point(NamedTuple):
    """The rows and the model under some values, and what their Jacobian gains on the problem's own."""

    transform: Transform
    tail: float
    rows: Rows
    background: BackgroundModel | None
    jacobian: float


class _Profile:
    """Minus the profile log-likelihood of a row, in coordinates whose curvature is near one."""

    def __init__(self, problem: Problem, cell: Cell, rows: Rows, tolerance: float) -> None:
        assert rows.whole is not None
        self.problem, self.k, self.chunk, self.tolerance = problem, cell.k, rows.whole, tolerance
        self.model, self.transform = problem.model(cell.structure, cell.k, cell.mode, rows), problem.data.transform
        powers, (columns, weights) = self.transform.powers, rows.whole.arrays()
        self.free = np.flatnonzero(powers.learnt) if powers else np.zeros(0, int)
        self.start, self.scales, self.bounds = (
            np.zeros(0),
            np.zeros(0),
            [(-LARGEST_POWER, LARGEST_POWER)] * len(self.free),
        )
        if powers:
            self.own = own = powers.take(self.free)
            self.z = ((self.transform.inverse(columns.T)[:, self.free] + own.shifts) / own.units).T
            self.z = self.z.clip(own.lows[:, None], own.highs[:, None])
            self.log_totals = np.nan_to_num(np.log(self.z)) @ weights
            self.start, self.scales = own.powers, np.nanstd(np.log(self.z), axis=1) + 1e-6
        if problem.tail < math.inf:  # The inverse of the degrees of freedom is near-quadratic up to the Gaussian.
            self.start, self.scales = np.append(self.start, 1 / problem.tail), np.append(self.scales, problem.d**0.5)
            self.bounds.append((1 / _TAILS[1], 1 / _TAILS[0]))
        self.values, self.best = self.start, cell.best
        self.point = _Point(self.transform, problem.tail, rows, problem.background, 0.0)
        self.first = self.objective = -math.inf

    def _moved(self, point: _Point, before: np.ndarray, values: np.ndarray) -> _Point:
        """The point of `values`, from that of the values `before`."""
        count, transform = len(self.free), self.transform
        point = point._replace(tail=1 / values[-1] if len(values) > count else math.inf)
        if not (changed := np.flatnonzero((values != before)[:count])).size:
            return point
        assert point.rows.whole is not None and transform.powers is not None
        own, j, new = self.own.take(changed), self.free[changed], values[changed]
        columns, background = point.rows.whole.columns.copy(), point.background
        columns[j] = ((own.units * boxcox(self.z[changed].T, new) - transform.center[j]) / transform.scale[j]).T
        if background:
            spans = [boxcox(own.highs, powers) - boxcox(own.lows, powers) for powers in (new, before[changed])]
            background = background.stretched(j, spans[0] / spans[1])
        transform, coding = transform._replace(powers=transform.powers.at(values[:count])), self.problem.data.coding
        limits = coding.limits(transform) if coding else self.chunk.limits
        rows = Rows(self.chunk._replace(columns=columns, limits=limits)).on_one_thread()
        return _Point(transform, point.tail, rows, background, float((values - self.start)[:count] @ self.log_totals))

    def _run(self, point: _Point) -> Solution:
        """EM at a point, from the best mixture so far, which keeps its medians and its spreads there."""
        weights, means, covariances, levels = self.problem.packing.unpack(self.best.moments, self.k)
        medians = self.point.transform.inverse(means)
        ratios = (self.point.transform.stretch(medians) / point.transform.stretch(medians))[..., None]
        covariances = covariances * ratios * (ratios if covariances.shape[2] == 1 else ratios.mT)
        model = self.model._replace(tail=point.tail)
        runs = launch(
            pack(weights, point.transform.forward(medians), covariances, levels)[None], model, self.best.axes[None]
        )
        race = Race(runs, model, self.problem.offsets(self.k, point.background), self.tolerance, self.problem.max_iter)
        return run_alone(race, point.rows).solutions()[0]

    def __call__(self, scaled: np.ndarray) -> tuple[float, np.ndarray]:
        values, n = np.clip(scaled / self.scales, *np.transpose(self.bounds)), self.problem.n
        solution = self._run(point := self._moved(self.point, self.values, values))
        if not solution.sound:
            return (1 - self.first / n if self.first > -math.inf else 0.0), np.zeros(len(values))
        objective = solution.objective + point.jacobian
        self.first = objective if self.first == -math.inf else self.first
        if objective > self.objective:
            self.values, self.point, self.best, self.objective = values, point, solution, objective
        mixture = self.problem.factored(solution.mixture, self.k)._replace(rounding=self.model.rounding)

        def height(at: _Point) -> float:
            offsets = self.problem.offsets(self.k, at.background)
            return at.rows.statistics([(mixture._replace(tail=at.tail), offsets)])[0].log_likelihood + at.jacobian

        heights = [height(self._moved(point, values, values + step)) for step in np.diag(_STEP / self.scales)]
        return -objective / n, (height(point) - np.array(heights)) / (_STEP * n)


def learn(problem: Problem, cell: Cell, enough: float) -> Learnt:
    """A sound cell at its best powers and tails, to within about `enough` in log-likelihood.

    For a `ROUGH` result, the problem's own sample will do, and so will an error of that size for each learnt value.
    """
    rows, result, gain = problem.sample, None, 0.0
    if enough < ROUGH and rows is not problem.rows:
        rows = problem.sampled(_MOST_ROWS, np.random.default_rng(0))
    if is_rough := enough >= ROUGH:
        enough *= max(problem.n_learnt, 1)
    profile = _Profile(problem, cell, rows, max(1e-10, min(3e-5 if is_rough else 1e-6, enough / 30 / rows.count)))
    if problem.n_learnt:
        enough *= problem.row / problem.n * problem.count / rows.count  # For one row
        limits = {
            "ftol": enough / (5 * problem.d + 5),
            "gtol": math.sqrt(enough / len(profile.start)) / 2,
            "maxfun": 300,
        }
        bounds = np.array(profile.bounds) * profile.scales[:, None]
        with np.errstate(all="ignore"):
            result = minimize(profile, profile.start * profile.scales, jac=True, bounds=bounds, options=limits)
        gain = profile.objective - profile.first if profile.first > -math.inf else 0.0
    # A sample gains by chance, the more so the fewer rows it has.
    chance = (problem.count / rows.count - 1) * problem.n_learnt * problem.row
    criteria = {name: value - max(2 * gain - chance, 0) for name, value in cell_criteria(problem, cell).items()}
    mixture = problem.mixture(profile.best.mixture, cell.k).in_users_units(profile.point.transform)
    mixture = mixture._replace(tails=None if mixture.tails is None else np.array([profile.point.tail]))
    converged = result is None or result.status != 1
    margin, background = problem.row + 3 * chance, profile.point.background
    return Learnt(
        cell.structure, mixture, criteria, margin, converged, background, cell.mode, is_rough and problem.n_learnt > 0
    )
