"""A mass matrix that follows clusters from slot to slot.

The jump step moves clusters between slots, so a mass matrix adapted per slot is wrong. Here tuning leaves a set of
reference clusters, each with its own curvature. Before a NUTS transition every slot that lies near a reference takes
that curvature, and all else is held fixed and left to the jump step. NUTS is reversible for any fixed mass matrix, so
the chain stays exact as long as a transition that ends under another matching is refused.

Clusters that overlap leave a ridge that runs across their blocks and weights. A term of low rank stretches it.
"""

from collections.abc import Callable

import numpy as np
from pymc.step_methods.hmc.quadpotential import QuadPotential

from bayesmix.bayes.density.coordinates import WARP, Layout, layout_of
from bayesmix.bayes.density.records import Observed, ScaledPrior
from bayesmix.bayes.density.weights import log_weights_of
from bayesmix.bayes.inference.curvature import curvature, stick_deviations
from bayesmix.jit.compiled import Floats, Integers, compiled, internal
from bayesmix.mixture.linalg import add_line, dot
from bayesmix.sampling.curvature import roots, wide_directions

# A covariance with more parameters, as a full one in over 20 columns, is left to the jump step: its mass matrix would
# cost the sixth power of the columns.
_WIDEST = 230
_DIRECTIONS, _LONGEST = 40, 12.0  # The ridges that are sought, and the most that one is stretched by


@compiled
def _multiply(
    diagonal: Floats, blocks: Floats, starts: Integers, widths: Integers, vector: Floats, out: Floats
) -> float:
    """Fill ``out`` with a block-diagonal matrix times ``vector``, and return half their inner product."""
    line, lines = vector.reshape((1, len(vector))), np.empty((1, blocks.shape[1]))
    for i in range(len(out)):
        out[i] = diagonal[i] * vector[i] if i < len(diagonal) else 0.0
    for b in range(len(blocks)):
        if starts[b] < 0:
            continue
        block, width = blocks[b], widths[b]
        for i in range(width):
            lines[0, i] = vector[starts[b] + i]
        for i in range(width):
            out[starts[b] + i] = dot(block, i, lines, 0, width)
    return dot(out.reshape(line.shape), 0, line, 0, len(out)) / 2


@internal
def _distance(narrow: Floats, reference: Floats, width: int, vector: Floats, start: int) -> float:
    """The squared distance of a block from a reference, in posterior standard deviations."""
    along = np.zeros((1, width))
    for i in range(width):
        add_line(along, 0, vector[start + i] - reference[i], narrow, i, width)
    return dot(along, 0, along, 0, width)


@compiled
def _match(
    narrow: Floats, references: Floats, sizes: Floats, widths: Integers, layout: Layout, slots: int, vector: Floats
) -> Integers:
    """Where in ``vector`` each reference's block is, or -1. The last reference is that of the shared parts."""
    sticks, block, shared = layout.sticks, layout.block, layout.shared
    last, starts, logits = len(widths) - 1, np.zeros(len(widths), np.int64), np.zeros(sticks)
    for k in range(sticks):
        logits[k] = WARP * np.sinh(vector[k] / WARP)
    log_weights = log_weights_of(logits, slots)
    near = _distance(narrow[last], references[last], widths[last], vector, shared) < 6 * widths[last] + sizes[last] / 2
    starts[last] = shared if near else -1
    for b in range(last):
        starts[b], nearest, best = -1, 6 * widths[b] + sizes[b] / 2, -1
        if not near:
            continue
        for k in range(slots):
            if abs(log_weights[k] - np.log(sizes[b] / sizes[last])) < 0.7:
                distance = _distance(narrow[b], references[b], widths[b], vector, sticks + k * block)
                if distance < nearest:
                    nearest, best = distance, k
        if best >= 0:
            starts[b], log_weights[best] = sticks + best * block, -np.inf
    return starts


class ClusterMetric(QuadPotential):
    """The kinetic energy of NUTS, block by block."""

    dtype = np.dtype("float64")

    def __init__(self, prior: ScaledPrior, rng: np.random.Generator) -> None:
        super().__init__(rng)
        self.prior, self.layout = prior, layout_of(prior)

    def learn(self, vector: Floats, sizes: Floats, rows: Observed | None = None) -> None:
        """Take as references the clusters at ``vector`` that are large enough to have a steady curvature."""
        layout, information = self.layout, curvature(self.prior, vector, sizes, _WIDEST, rows)
        slots = [k for k in np.argsort(-sizes) if sizes[k] >= min(self.prior.d + 8, sizes.max())]
        places = [layout.sticks + k * layout.block for k in slots] + [layout.shared]
        self.widths = np.array([information.own.shape[1]] * len(slots) + [len(information.shared)])
        self.sizes = np.append(sizes[slots], sizes.sum())
        shape = (len(places), self.widths.max(), self.widths.max())
        self.references, self.narrow, self.covariances = np.zeros(shape[:2]), np.zeros(shape), np.zeros(shape)
        for b, block in enumerate([*information.own[slots], information.shared]):
            width, (narrow, wide) = len(block), roots(block)
            self.references[b, :width] = vector[places[b] : places[b] + width]
            self.narrow[b, :width, :width], self.covariances[b, :width, :width] = narrow, wide @ wide.T
        self.starts, self.ridges = np.zeros(0, np.int64), np.zeros((0, len(slots) + self.widths.sum()))

    def _placing(self) -> np.ndarray:
        """What takes changes in the references' log weights and blocks to changes in the vector, under the matching."""
        count, sticks = len(self.widths) - 1, self.layout.sticks
        out = np.zeros((self.layout.size, self.ridges.shape[1]))
        slots = (self.starts[:-1] - sticks) // self.layout.block
        for b, slot in enumerate(slots):
            later = np.where(slots > slot, self.sizes[:-1], 0)
            if later.any():
                logit = np.log(self.sizes[b] / later.sum())
                out[slot, :count] = (np.eye(count)[b] - later / later.sum()) / np.hypot(1, logit / WARP)
        places = np.concatenate(
            [start + np.arange(width) for start, width in zip(self.starts, self.widths, strict=True)]
        )
        out[places, count + np.arange(len(places))] = 1
        return out

    def _times(self, diagonal: Floats, blocks: Floats, vector: Floats) -> Floats:
        out = np.empty(len(vector))
        _multiply(diagonal, blocks, self.starts, self.widths, np.ascontiguousarray(vector), out)
        return out

    def find_ridges(self, vector: Floats, slope: Callable[[Floats], Floats]) -> None:
        """Stretch the directions in which the log posterior, whose gradient is `slope`, is flatter than the blocks."""
        if not self.follow(vector) or self.starts.min() < 0:
            return
        free, wide = np.flatnonzero(self.random()), self.covariances @ self.narrow

        def unwhitened(point: Floats) -> Floats:
            whole = np.bincount(free, point, self.layout.size)
            return self._times(self.stick_variances**0.5, wide, whole)

        def whitened_slope(point: Floats) -> Floats:
            return self._times(self.stick_variances**0.5, wide.mT.copy(), slope(vector + unwhitened(point)))[free]

        found = zip(*wide_directions(whitened_slope, len(free), _DIRECTIONS, _LONGEST, self.rng), strict=True)
        ridges = [unwhitened(direction) * (width**2 - 1) ** 0.5 for direction, width in found if width > 1.5]
        self.ridges = np.linalg.lstsq(self._placing(), np.reshape(ridges, (-1, len(vector))).T)[0].T
        self.starts = np.zeros(0, np.int64)

    def match(self, vector: Floats) -> Integers:
        """The matching that applies at ``vector``."""
        return _match(self.narrow, self.references, self.sizes, self.widths, self.layout, self.prior.slots, vector)

    def follow(self, vector: Floats) -> bool:
        """Use the matching at ``vector``, and say whether it leaves any cluster free to move."""
        starts = self.match(vector)
        if not np.array_equal(starts, self.starts):
            self.starts, found, sizes = starts, starts[:-1] >= 0, np.zeros(self.prior.slots)
            sizes[(starts[:-1][found] - self.layout.sticks) // self.layout.block] = self.sizes[:-1][found]
            deviations = stick_deviations(sizes, self.layout.sticks)
            self.stick_variances, self.free = deviations**2, bool(found.any())
            self.stick_roots = np.divide(1, deviations, out=np.zeros_like(deviations), where=deviations > 0)
            self.across = np.zeros((0, len(vector)))
            if len(self.ridges) and starts.min() >= 0:
                # By Woodbury's identity, this turns a momentum of the blocks alone into one of the whole.
                self.across, inverse = self.ridges @ self._placing().T, self.narrow @ self.narrow.mT
                pulled = np.array([self._times(self.stick_roots**2, inverse, own) for own in self.across])
                self.relief = np.linalg.solve(np.eye(len(pulled)) + pulled @ self.across.T, pulled)
        return self.free

    def velocity_energy(self, x: Floats, v_out: Floats) -> float:
        energy = _multiply(self.stick_variances, self.covariances, self.starts, self.widths, x, v_out)
        if len(self.across):
            along = self.across @ x
            v_out += along @ self.across
            energy += float(along @ along) / 2
        return energy

    def velocity(self, x: Floats, out: Floats | None = None) -> Floats:  # type: ignore[override]
        out = np.empty_like(x) if out is None else out
        self.velocity_energy(x, out)
        return out

    def energy(self, x: Floats, velocity: Floats | None = None) -> float:
        return float(x @ (self.velocity(x) if velocity is None else velocity)) / 2

    def random(self) -> Floats:  # type: ignore[override]
        momentum = self._times(self.stick_roots, self.narrow, self.rng.standard_normal(self.layout.size))
        if len(self.across):
            momentum -= (self.across @ momentum + self.rng.standard_normal(len(self.across))) @ self.relief
        return momentum
