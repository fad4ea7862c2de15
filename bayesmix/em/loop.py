"""The one EM loop, with quasi-Newton acceleration (after Jamshidian and Jennrich 1997).

A run is a small state machine: `propose` makes an M-step, a pass over the rows gives statistics, and `update` takes
them in. `iterate` does all three in compiled code. Rows that are spread over threads or machines make the pass outside.

The loop moves the moments from which the M-step makes a mixture, so every mixture tried has its structure exactly.
EM's own step is the gradient times the inverse complete-data information. That makes it a preconditioner for
limited-memory BFGS (Nocedal 1980), which learns from the last few steps what the missing labels take away. A step
that lowers the objective is shortened, and in the end replaced by EM's, so the objective never falls.
Under `reg_covar` EM maximises nothing, and its own steps can lead down. Once one does, a run takes only those.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesmix.data.chunk import Chunk
from bayesmix.em.model import Model, judge, maximize
from bayesmix.jit.compiled import compiled, internal
from bayesmix.jit.simd import WIDTH, fma, load, splat, store, total
from bayesmix.mixture.kernel import accumulate
from bayesmix.mixture.linalg import multiply, times, transposed
from bayesmix.mixture.records import Factored, Statistics

MEMORY = 6
# A run's packed points: the moments on trial and the mixture made from them; the last accepted moments, their mixture,
# and the rows' moments under that; the gradient there and the direction from there. Then, for each remembered step,
# its change in the moments, in EM's step and in the gradient.
TRIAL, MIXTURE, ANCHOR, BEST, MOMENTS, GRADIENT, DIRECTION, _HISTORY = range(8)
POINTS = _HISTORY + 3 * MEMORY
# A run's numbers: its results; then the log prior on trial, the share of the direction taken (0 for EM's own step),
# the steps remembered, the objective and the pass at the last real change, and whether EM's own step has led down.
OUTCOME, VERDICT, PASSES, OBJECTIVE, LOG_LIKELIHOOD, CLASSIFICATION = range(6)
LOG_PRIOR, _SHARE, _REMEMBERED, _MARK, _MARKED, _FELL = range(6, 12)
RUNNING, CONVERGED, FAILED = 0, 1, 2

_PLAIN_PASSES = 3  # Near a start the likelihood is too far from quadratic to learn from.


class Runs(NamedTuple):
    """S runs of one model."""

    points: np.ndarray  # (S, POINTS, size): each point flattened, and padded with zeros to whole vectors
    axes: np.ndarray  # (S, 2, sets, d, d): the M-step's orientations on trial, and as last accepted
    numbers: np.ndarray  # (S, 12)
    shape: tuple[int, int]  # Of a packed point


def launch(starts: np.ndarray, model: Model, axes: np.ndarray | None = None) -> Runs:
    """Runs from packed starts (S, components, length), with their orientations (S, sets, d, d) if known."""
    (count, lines, length), d = starts.shape, len(model.floors)
    oriented = model.orientation and model.shape != model.orientation
    sets = 0 if not oriented else model.components if model.orientation > model.shape else 1
    points = np.zeros((count, POINTS, -(-lines * length // WIDTH) * WIDTH))
    points[:, TRIAL, : lines * length] = starts.reshape(count, -1)
    runs = Runs(points, np.zeros((count, 2, sets, d, d)), np.zeros((count, 12)), (lines, length))
    if axes is not None:
        runs.axes[:, 0] = axes
    runs.numbers[:, OBJECTIVE] = runs.numbers[:, _MARK] = -np.inf
    return runs


@compiled
def point(runs: Runs, run: int, which: int) -> np.ndarray:
    """One of a run's points, packed."""
    lines, length = runs.shape
    return runs.points[run, which, : lines * length].reshape((lines, length))


@internal
def _copy_axes(axes: np.ndarray, target: int) -> None:
    both = axes.reshape((2, axes.size // 2))
    for i in range(both.shape[1]):
        both[target, i] = both[1 - target, i]


@internal
def _combine(flat: np.ndarray, target: int, first: int, multiple: float, second: int) -> None:
    """``flat[target] = flat[first] + multiple * flat[second]``."""
    for i in range(0, flat.shape[1], WIDTH):
        store(flat, target, i, fma(splat(multiple), load(flat, second, i), load(flat, first, i)))


@internal
def _copy(flat: np.ndarray, target: int, source: int) -> None:
    for i in range(0, flat.shape[1], WIDTH):
        store(flat, target, i, load(flat, source, i))


@internal
def _dot(flat: np.ndarray, first: int, second: int) -> float:
    lanes = splat(0.0)
    for i in range(0, flat.shape[1], WIDTH):
        lanes = fma(load(flat, first, i), load(flat, second, i), lanes)
    return total(lanes)


@internal
def _take_step(flat: np.ndarray, numbers: np.ndarray, model: Model, shape: tuple[int, int], share: float) -> None:
    """Put on trial this share of the direction, or EM's own step for 0."""
    numbers[_SHARE], (lines, length) = share, shape
    if share:
        _combine(flat, TRIAL, ANCHOR, share, DIRECTION)
    else:
        _copy(flat, TRIAL, MOMENTS)
    for k in range(
        lines
    ):  # The levels' probabilities and a background's weight may tend to zero, but must not pass it.
        first, last = (length - model.packing.levels, length) if k < model.components else (0, 1)
        for i in range(k * length + first, k * length + last):
            flat[TRIAL, i] = max(flat[TRIAL, i], 0.1 * flat[MOMENTS, i])


@internal
def _back_off(flat: np.ndarray, axes: np.ndarray, numbers: np.ndarray, model: Model, shape: tuple[int, int]) -> None:
    _copy_axes(axes, 0)
    if numbers[_SHARE] < 0.05:
        numbers[_SHARE] = numbers[_REMEMBERED] = 0.0
    _take_step(flat, numbers, model, shape, 0.3 * numbers[_SHARE])


@internal
def _find_gradient(flat: np.ndarray, lines: int, length: int, model: Model, factors: np.ndarray) -> None:
    """Multiply EM's step, which is in DIRECTION, by the complete-data information of one row."""
    components, d, width = factors.shape
    precision, work = np.empty((d, width)), np.empty((d, width))
    for k in range(lines):
        weight, mean, covariance = flat[BEST, k * length], k * length + 1, k * length + 1 + d
        flat[GRADIENT, k * length] = flat[DIRECTION, k * length] / weight if weight else 0.0
        if k == components:
            break
        first = (k + 1) * length - model.packing.levels
        for i in range(first, first + model.bounds[-1]):
            flat[GRADIENT, i] = weight * flat[DIRECTION, i] / flat[BEST, i]
        if width <= 1:
            for i in range(d):
                inverse = factors[k, i, 0] * factors[k, i, 0]
                flat[GRADIENT, mean + i] = weight * inverse * flat[DIRECTION, mean + i]
                flat[GRADIENT, covariance + i] = weight / 2 * inverse * inverse * flat[DIRECTION, covariance + i]
            continue
        multiply(transposed(factors[k]), factors[k], precision)
        for i in range(d):
            pull = 0.0
            for j in range(d):
                pull += precision[i, j] * flat[DIRECTION, mean + j]
            flat[GRADIENT, mean + i] = weight * pull
        multiply(times(weight / 2, precision), flat[DIRECTION, covariance : covariance + d * d].reshape((d, d)), work)
        multiply(work, precision, flat[GRADIENT, covariance : covariance + d * d].reshape((d, d)))


@internal
def _find_direction(flat: np.ndarray, remembered: int) -> bool:
    """Turn EM's step in DIRECTION into the BFGS step, by the two-loop recursion. Returns whether it leads uphill."""
    count = min(remembered, MEMORY)
    shares, curvatures = np.zeros(count), np.zeros(count)
    _copy(flat, TRIAL, GRADIENT)
    for age in range(count):
        step = _HISTORY + 3 * ((remembered - 1 - age) % MEMORY)
        curvatures[age] = _dot(flat, step, step + 2)
        shares[age] = _dot(flat, step, TRIAL) / curvatures[age]
        _combine(flat, TRIAL, TRIAL, -shares[age], step + 2)
        _combine(flat, DIRECTION, DIRECTION, -shares[age], step + 1)
    for age in range(count - 1, -1, -1):
        step = _HISTORY + 3 * ((remembered - 1 - age) % MEMORY)
        # Near a saddle the curvature is negative. Taking its size leads away from the saddle, and quickly.
        share = shares[age] * math.copysign(1.0, curvatures[age]) - _dot(flat, step + 2, DIRECTION) / curvatures[age]
        _combine(flat, DIRECTION, DIRECTION, share, step)
    return count > 0 and 0 < _dot(flat, DIRECTION, GRADIENT) < math.inf


@compiled
def propose(runs: Runs, run: int, model: Model) -> Factored:
    """The mixture for a run's next pass, unless this makes its outcome FAILED."""
    axes, numbers, trial = runs.axes[run], runs.numbers[run], point(runs, run, TRIAL)
    while True:
        usable, numbers[LOG_PRIOR], mixture = maximize(trial, model, axes[0], point(runs, run, MIXTURE))
        if usable:
            break
        if not numbers[_SHARE]:
            numbers[OUTCOME], numbers[VERDICT] = FAILED, judge(trial, model, False)
            break
        _back_off(runs.points[run], axes, numbers, model, runs.shape)
    return mixture


@compiled
def write_moments(statistics: Statistics, mixture: Factored, n: float, bounds: np.ndarray, moments: np.ndarray) -> None:
    """Write to the packed `moments` those of rows of total weight `n`, from their statistics under a mixture."""
    (_, _, counts, masses, sums, scatters, _, levels), means = statistics, mixture.means
    components, d, width = scatters.shape
    for k in range(len(counts)):
        moments[k, 0] = counts[k] / n
    for k in range(components):
        share, reach = 1 / counts[k], 1 / masses[k]
        for i in range(d):
            shift = sums[k, i] * reach
            moments[k, 1 + i] = means[k, i] + shift
            for j in range(width):
                other = sums[k, i if width == 1 else j] * share
                moments[k, 1 + d + i * width + j] = scatters[k, i, j] * share - shift * other
        start = moments.shape[1] - levels.shape[1]
        for level in range(levels.shape[1]):
            moments[k, start + level] = levels[k, level] * share
        for variable in range(len(bounds) - 1):  # The rows that lack a variable have each level by its probability.
            lacking = 1.0
            for level in range(bounds[variable], bounds[variable + 1]):
                lacking -= moments[k, start + level]
            for level in range(bounds[variable], bounds[variable + 1] if lacking > 1e-12 else 0):
                moments[k, start + level] += lacking * math.exp(mixture.log_levels[k, level])


@compiled
def update(runs: Runs, run: int, model: Model, tolerance: float, proposed: Factored, statistics: Statistics) -> None:
    """Take in the kernel's statistics for the proposed mixture.

    A run converges once the last fifth of its passes, and at least four, have together gained less than `tolerance` a
    row. One EM step's gain would say little where components overlap, since thousands of such steps can follow.
    """
    flat, axes, numbers = runs.points[run], runs.axes[run], runs.numbers[run]
    log_likelihood, classification, counts = statistics.log_likelihood, statistics.classification, statistics.counts
    objective, n = log_likelihood + numbers[LOG_PRIOR], model.n
    numbers[PASSES] += 1
    if numbers[_SHARE] and not objective >= numbers[OBJECTIVE] - 1e-13 * n:
        _back_off(flat, axes, numbers, model, runs.shape)
        return
    if not math.isfinite(objective):  # Nothing is accepted, and the next M-step fails.
        flat[TRIAL, 1 + model.packing.d if model.packing.d else 0] = math.nan
        return
    if len(model.ridge) and objective < numbers[OBJECTIVE] - 1e-13 * n:
        numbers[_FELL] = 1.0
    numbers[OBJECTIVE], numbers[LOG_LIKELIHOOD], numbers[CLASSIFICATION] = objective, log_likelihood, classification
    gain = objective - numbers[_MARK]
    if (abs(gain) if numbers[_FELL] else gain) >= tolerance * n or tolerance == 0:
        numbers[_MARK], numbers[_MARKED] = objective, numbers[PASSES]
    elif numbers[PASSES] - numbers[_MARKED] >= max(4, numbers[PASSES] / 5):
        numbers[OUTCOME] = CONVERGED

    learning = numbers[PASSES] > _PLAIN_PASSES and not numbers[_FELL]
    step = _HISTORY + 3 * (int(numbers[_REMEMBERED]) % MEMORY)
    if learning:
        _combine(flat, step, TRIAL, -1.0, ANCHOR)
        _combine(flat, step + 1, MOMENTS, -1.0, ANCHOR)
        _copy(flat, step + 2, GRADIENT)
    _copy(flat, ANCHOR, TRIAL)
    _copy(flat, BEST, MIXTURE)
    _copy_axes(axes, 1)
    write_moments(statistics, proposed, n, model.bounds, point(runs, run, MOMENTS))
    if numbers[PASSES] >= _PLAIN_PASSES:
        _combine(flat, DIRECTION, MOMENTS, -1.0, ANCHOR)
        _find_gradient(flat, len(counts), runs.shape[1], model, proposed.factors)
    if learning:
        _combine(flat, step + 1, step + 1, -1.0, DIRECTION)
        _combine(flat, step + 2, step + 2, -1.0, GRADIENT)
        learning = _find_direction(flat, int(numbers[_REMEMBERED]) + 1)
        numbers[_REMEMBERED] = numbers[_REMEMBERED] + 1 if learning else 0
    _take_step(flat, numbers, model, runs.shape, 1.0 if learning else 0.0)


@compiled
def iterate(
    runs: Runs, chosen: np.ndarray, model: Model, tolerance: float, passes: int, rows: Chunk, offsets: np.ndarray
) -> None:
    """Advance each chosen run until it ends or has made `passes` passes in all, and then judge its best mixture."""
    for run in chosen:
        numbers = runs.numbers[run]
        while numbers[OUTCOME] == RUNNING and numbers[PASSES] < passes:
            mixture = propose(runs, run, model)
            if numbers[OUTCOME] == RUNNING:
                update(runs, run, model, tolerance, mixture, accumulate(rows, mixture, offsets))
        if numbers[OUTCOME] != FAILED:
            numbers[VERDICT] = judge(point(runs, run, BEST), model, True)
