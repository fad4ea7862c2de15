"""The one EM loop, accelerated by SQUAREM (Varadhan and Roland 2008).

A run is a small state machine: `propose` makes an M-step, a pass over the rows gives statistics, and `absorb` takes
them in. `iterate` does all three in compiled code; data spread over threads or machines get the middle step from
outside.

Every third pass extrapolates the moments along the last two EM steps. An M-step follows, so every mixture tried has
its structure exactly, and a jump that has not paid one step later is undone. A run reports the best mixture that it has
evaluated, so its objective never falls.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesmix.core.compiled import compiled, internal
from bayesmix.core.kernel import sweep
from bayesmix.em.model import Model, judge, maximize, variance_at

# A run's packed points: the moments to try next, the mixture made from them, the cycle's first two moments, the best
# mixture so far, and the moments of the rows under that mixture.
TRIAL, MIXTURE, FIRST, SECOND, BEST, MOMENTS = range(6)
# A run's numbers.
OUTCOME, VERDICT, PASSES, OBJECTIVE, LOG_LIKELIHOOD, CLASSIFICATION, PHASE, LOG_PRIOR, REACH, STEP, MARK, CALM = range(
    12
)
RUNNING, CONVERGED, FAILED = 0, 1, 2
_FIRST_STEP, _SECOND_STEP, _JUMP, _LANDING = range(4)


class Runs(NamedTuple):
    """S runs of one model."""

    points: np.ndarray  # (S, 6, components, length)
    axes: np.ndarray  # (S, 2, sets, d, d): the M-step's orientations now, and at the best mixture
    numbers: np.ndarray  # (S, 12)


def launch(starts: np.ndarray, model: Model, axes: np.ndarray | None = None) -> Runs:
    """Runs from packed starts (S, components, length), with their orientations (S, sets, d, d) if known."""
    count, d = len(starts), len(model.floors)
    oriented = model.orientation and model.shape != model.orientation
    sets = 0 if not oriented else model.components if model.orientation > model.shape else 1
    runs = Runs(np.zeros((count, 6, *starts.shape[1:])), np.zeros((count, 2, sets, d, d)), np.zeros((count, 12)))
    runs.points[:, TRIAL] = starts
    if axes is not None:
        runs.axes[:, 0] = axes
    runs.numbers[:, OBJECTIVE] = runs.numbers[:, MARK] = -np.inf
    return runs


@compiled
def _copy(array: np.ndarray, source: int, target: int) -> None:
    flat = array.reshape((len(array), array.size // len(array)))
    for i in range(flat.shape[1]):
        flat[target, i] = flat[source, i]


@internal
def _undo_jump(points: np.ndarray, axes: np.ndarray, numbers: np.ndarray) -> None:
    _copy(points, MOMENTS, TRIAL)
    _copy(axes, 1, 0)
    numbers[PHASE], numbers[REACH], numbers[STEP] = _FIRST_STEP, numbers[STEP] / 4, 0.0


@internal
def _jump(points: np.ndarray, numbers: np.ndarray, components: int, d: int) -> None:
    """Extrapolate from three successive moments. Lengths are measured in each component's own standard deviations."""
    _, lines, length = points.shape
    width = (length - 1 - d) // d
    units, velocity, acceleration = np.zeros(length), 0.0, 0.0
    for k in range(components):
        weight = points[BEST, k, 0]
        units[0] = 1 / (weight * weight)
        for i in range(d):
            units[1 + i] = 1 / points[BEST, k, variance_at(d, length, i)]
        for i in range(d):
            for j in range(width):
                units[1 + d + i * width + j] = 0.5 * units[1 + i] * units[1 + (i if width == 1 else j)]
        for i in range(length):
            first = points[SECOND, k, i] - points[FIRST, k, i]
            second = points[TRIAL, k, i] - points[SECOND, k, i] - first
            velocity += weight * units[i] * first * first
            acceleration += weight * units[i] * second * second
    step = min(math.sqrt(velocity / acceleration), max(numbers[REACH], 4.0))
    numbers[PHASE], numbers[STEP] = _FIRST_STEP, 1.0
    if step > 1:
        numbers[PHASE], numbers[STEP] = _JUMP, step
        for k in range(lines):
            for i in range(length):
                first = points[SECOND, k, i] - points[FIRST, k, i]
                second = points[TRIAL, k, i] - points[SECOND, k, i] - first
                points[TRIAL, k, i] = points[FIRST, k, i] + step * (2 * first + step * second)


@compiled
def propose(runs: Runs, run: int, model: Model) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The log weights, means and factors for a run's next pass, unless this makes its outcome FAILED."""
    points, axes, numbers = runs.points[run], runs.axes[run], runs.numbers[run]
    while True:
        usable, numbers[LOG_PRIOR], log_weights, means, factors = maximize(
            points[TRIAL], model, axes[0], points[MIXTURE]
        )
        if usable:
            break
        if numbers[PHASE] < _JUMP:
            numbers[OUTCOME], numbers[VERDICT] = FAILED, judge(points[TRIAL], model, False)
            break
        _undo_jump(points, axes, numbers)
    return log_weights, means, factors


@compiled
def absorb(
    runs: Runs,
    run: int,
    model: Model,
    tolerance: float,
    statistics: tuple[float, float, np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """Take in the kernel's statistics for the proposed mixture.

    A run converges once two cycles in a row, jumps included, have each gained less than `tolerance` a row. One EM
    step's gain would say little where components overlap, since hundreds of such steps can follow.
    """
    points, axes, numbers = runs.points[run], runs.axes[run], runs.numbers[run]
    log_likelihood, classification, counts, sums, scatters = statistics
    components, d, width = scatters.shape
    objective, phase, limit = log_likelihood + numbers[LOG_PRIOR], numbers[PHASE], tolerance * model.n
    gain = objective - numbers[OBJECTIVE]
    numbers[PASSES] += 1
    if phase >= _JUMP and not (gain >= 0 or (phase == _JUMP and math.isfinite(objective))):
        _undo_jump(points, axes, numbers)
        return
    if not math.isfinite(objective):
        numbers[OUTCOME], numbers[VERDICT] = FAILED, judge(points[TRIAL], model, False)
        return
    if phase != _JUMP:
        _copy(points, TRIAL, SECOND if phase == _SECOND_STEP else FIRST)
    for k in range(len(counts)):
        points[TRIAL, k, 0] = counts[k] / model.n
    for k in range(components):
        share = 1 / counts[k]
        for i in range(d):
            shift = sums[k, i] * share
            points[TRIAL, k, 1 + i] = points[MIXTURE, k, 1 + i] + shift
            for j in range(width):
                other = shift if width == 1 else sums[k, j] * share
                points[TRIAL, k, 1 + d + i * width + j] = scatters[k, i, j] * share - shift * other
    if gain >= 0:
        _copy(points, MIXTURE, BEST)
        _copy(points, TRIAL, MOMENTS)
        _copy(axes, 0, 1)
        numbers[OBJECTIVE], numbers[LOG_LIKELIHOOD], numbers[CLASSIFICATION] = objective, log_likelihood, classification

    if phase == _JUMP:
        numbers[PHASE] = _LANDING
    elif phase == _SECOND_STEP:
        if limit > 0 and gain < 1e-4 * limit:
            numbers[OUTCOME] = CONVERGED
        _jump(points, numbers, components, d)
    else:
        # A jump that was undone or held back leaves more to gain than its cycle shows.
        held_back = numbers[STEP] >= max(numbers[REACH], 4.0)
        if held_back:
            numbers[REACH] = 4 * numbers[STEP]
        gain = numbers[OBJECTIVE] - numbers[MARK]
        if gain >= limit:
            numbers[CALM] = 0
        elif gain < 0.1 * limit or not (held_back or numbers[STEP] == 0):
            numbers[CALM] += 1
        if numbers[CALM] >= 2:
            numbers[OUTCOME] = CONVERGED
        numbers[PHASE], numbers[MARK] = _SECOND_STEP, numbers[OBJECTIVE]


@compiled
def iterate(
    runs: Runs,
    chosen: np.ndarray,
    model: Model,
    tolerance: float,
    passes: int,
    columns: np.ndarray,
    row_weights: np.ndarray,
    missing: bool,
) -> None:
    """Advance each chosen run until it ends or has made `passes` passes in all, and then judge its best mixture."""
    nothing = np.zeros((0, 0))
    for run in chosen:
        numbers = runs.numbers[run]
        while numbers[OUTCOME] == RUNNING and numbers[PASSES] < passes:
            log_weights, means, factors = propose(runs, run, model)
            if numbers[OUTCOME] == RUNNING:
                diagonal, n = model.orientation == 0, columns.shape[1]
                statistics = sweep(
                    columns,
                    0,
                    n,
                    row_weights,
                    log_weights,
                    means,
                    factors,
                    diagonal,
                    missing,
                    model.log_widths,
                    nothing,
                )
                absorb(runs, run, model, tolerance, statistics)
        if numbers[OUTCOME] != FAILED:
            numbers[VERDICT] = judge(runs.points[run, BEST], model, True)
