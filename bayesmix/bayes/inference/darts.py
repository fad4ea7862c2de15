"""Darting (Sminchisescu and Welling 2007): proposing all clusters' parameters from a normal approximation to a mode.

Where many rows lie between clusters, any one set of labels pins the parameters far more tightly than the rows do. So
moves on the labels creep along a mode, and hardly ever reach another count. A dart is an independence
Metropolis-Hastings move with the labels summed out. The modes are fixed before any draw is kept.

A mode has a model of its own, with no empty slot. That model's weights are an auxiliary variable, drawn given the
sizes, so a draw's importance weight is its density there times the ratio of the two priors on its labels. The
hyperparameters are too far from normal to be proposed. They keep their standard scores from one mode to the other.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import logsumexp

from bayesmix.bayes.density.coordinates import WARP, Layout, layout_of, to_state, to_vector
from bayesmix.bayes.density.log_density import log_prior
from bayesmix.bayes.density.prior_draws import refresh_empty
from bayesmix.bayes.density.records import CONCENTRATION, ScaledPrior, State
from bayesmix.bayes.density.weights import draw_logits, log_allocation, log_placing, place
from bayesmix.bayes.draws import offsets_of
from bayesmix.bayes.inference.starts import MOST_PARAMETERS, draw_start, labels_from, observed
from bayesmix.bayes.inference.target import MixtureTarget
from bayesmix.bayes.jump.labels import draw_labels
from bayesmix.bayes.jump.modes import modes_of
from bayesmix.bayes.jump.step import NOT_HELD, jump
from bayesmix.core.deadline import out_of_time
from bayesmix.data.chunk import Chunk
from bayesmix.data.prepare import Data
from bayesmix.jit.compiled import Floats, Integers, compiled

_SETTLING = 50  # The Gibbs steps that show where a mode has its hyperparameters
_BEHIND = 8.0  # In log evidence
_TRIALS = 20  # The proposals by which a mode's evidence is estimated


class Normal(NamedTuple):
    """A normal approximation to a mode, in the coordinates of the mode's own model, whose `prior` this is.

    Attributes
    ----------
    centre : (own,) array
        All but the hyperparameters.
    factor, inverse : (own, own) arrays
        A root of their covariance, and its inverse.
    hyper : (2, hyperparameters) array
        The means and standard deviations of the rest.
    response : (own, hyperparameters) array
        How the centre moves with their standard scores.
    deviations : (clusters, block) array
        The standard deviations of each cluster's own parameters.
    log_volume : float
        The density's normaliser, with the Jacobian of those scores.
    """

    prior: ScaledPrior
    layout: Layout
    offsets: np.ndarray
    centre: np.ndarray
    factor: np.ndarray
    inverse: np.ndarray
    hyper: np.ndarray
    response: np.ndarray
    deviations: np.ndarray
    log_volume: float

    @classmethod
    def near(cls, prior: ScaledPrior, data: Data, labels: np.ndarray, rng: np.random.Generator) -> Self:
        """That of the mode which is nearest to a partition."""
        prior = prior._replace(slots=(count := len(np.unique(labels[labels >= 0]))), truncation=count)
        layout, rows, plain = layout_of(prior), observed(prior, data.chunk), np.zeros(_SETTLING, np.int64)
        own, (vector, sizes) = layout.hyper, draw_start(prior, data, labels, rng)
        for _ in range(2):  # The mode and its hyperparameters depend on each other.
            path = jump(prior, vector, sizes, rows, plain, modes_of([]), NOT_HELD, rng)
            drawn, sizes = path.vectors[_SETTLING // 5 :, own:], path.sizes[-1]
            vector = np.r_[path.vectors[-1, :own], drawn.mean(axis=0)]
            target = MixtureTarget(prior, data, vector, sizes, len(labels), rng)
            target.climb()
            vector = target.start
        target.widen()
        factor = np.array([target.vector(unit) - vector for unit in np.eye(own, layout.size)]).T[:own]
        hyper = np.array([vector[own:], drawn.std(axis=0) + 1e-3])
        steps = np.eye(layout.size)[own:] * hyper[1, :, None]
        pulls = [log_prior(prior, vector + step)[1] - log_prior(prior, vector - step)[1] for step in steps]
        response = factor @ factor.T @ np.reshape(pulls, steps.shape).T[:own] / 2
        deviations = np.linalg.norm(factor[layout.sticks : layout.shared], axis=1).reshape(count, layout.block)
        log_volume = np.linalg.slogdet(factor)[1] + own / 2 * math.log(2 * math.pi) + np.log(hyper[1]).sum()
        arrays = vector[:own], factor, np.linalg.inv(factor), hyper, response, deviations
        return cls(prior, layout, offsets_of(prior, data.chunk), *arrays, log_volume)

    def scores(self, vector: np.ndarray) -> np.ndarray:
        """The standard scores of a vector's hyperparameters."""
        return (vector[self.layout.hyper :] - self.hyper[0]) / self.hyper[1]

    def draw(self, scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A vector whose hyperparameters have these scores."""
        own = self.centre + self.response @ scores + self.factor @ rng.standard_normal(len(self.centre))
        return np.concatenate([own, self.hyper[0] + self.hyper[1] * scores])

    def log_density(self, vector: np.ndarray) -> float:
        """That of `draw`."""
        noise = self.inverse @ (vector[: self.layout.hyper] - self.centre - self.response @ self.scores(vector))
        return -noise @ noise / 2 - self.log_volume

    def blocks(self, vector: np.ndarray) -> np.ndarray:
        """The clusters' own parameters in a vector, (clusters, block)."""
        return vector[self.layout.sticks : self.layout.shared].reshape(self.deviations.shape)

    def pair(self, blocks: np.ndarray) -> tuple[float, np.ndarray]:
        """The mean squared distance of as many clusters from this mode's, and the order in which they match."""
        costs = (((blocks - self.blocks(self.centre)[:, None]) / self.deviations[:, None]) ** 2).mean(axis=2)
        own, order = linear_sum_assignment(np.nan_to_num(costs.clip(max=1e100), nan=1e100))
        return costs[own, order].mean(), order


class Dart(NamedTuple):
    """A vector of a mode's model, with its clusters' slots in the whole model and the sizes of all slots there."""

    vector: np.ndarray
    slots: np.ndarray
    sizes: np.ndarray
    log_weight: float


@compiled
def _log_label_ratio(prior: ScaledPrior, own: ScaledPrior, state: State, sizes: Floats, slots: Integers) -> float:
    """The labels' log prior, over that in a mode's `own` model and the probability of being given these slots."""
    concentration = state.hyper[CONCENTRATION]
    whole = log_allocation(prior, concentration, sizes) - log_placing(prior, sizes)
    return whole - log_allocation(own, concentration, sizes[slots])


@compiled
def _slots(prior: ScaledPrior, sizes: Floats, rng: np.random.Generator) -> Integers:
    return place(prior, sizes, len(sizes), rng)


class Darts(NamedTuple):
    """The modes of one posterior, and a rough log evidence of each."""

    prior: ScaledPrior
    layout: Layout
    rows: Chunk
    modes: list[Normal]
    evidence: np.ndarray

    @property
    def has_rivals(self) -> bool:
        """Whether more than one count is likely to get draws."""
        near = np.flatnonzero(self.evidence > self.evidence.max() - _BEHIND)
        return len({self.modes[number].prior.slots for number in near}) > 1

    def nearest(self, blocks: np.ndarray) -> tuple[float, int, np.ndarray]:
        """Of the one mode that may propose these clusters: its distance, its number or -1, and their order in it."""
        found = math.inf, -1, np.arange(len(blocks))
        for number, mode in enumerate(self.modes):
            if mode.prior.slots == len(blocks) and (pair := mode.pair(blocks))[0] < found[0]:
                found = pair[0], number, pair[1]
        return found

    def _weighed(self, mode: Normal, dart: Dart, state: State, log_likelihood: float) -> Dart:
        ratio = _log_label_ratio(self.prior, mode.prior, state, dart.sizes, dart.slots)
        posterior = log_likelihood + log_prior(mode.prior, dart.vector)[0] + ratio
        return dart._replace(log_weight=posterior - mode.log_density(dart.vector))

    def throw(self, number: int, scores: np.ndarray, rng: np.random.Generator) -> Dart:
        """A proposal from a mode. It has no weight if a cluster is empty, or if the way back would miss it."""
        mode, sizes = self.modes[number], np.zeros(self.prior.slots)
        state, count = to_state(mode.prior, vector := mode.draw(scores, rng)), mode.prior.slots
        labels, value = draw_labels(mode.prior, state, self.rows, mode.offsets, rng)
        _, source, order = self.nearest(mode.blocks(vector))
        is_sound = math.isfinite(value) and source == number and (np.diff(order) > 0).all()
        if not (is_sound and (own := np.bincount(labels, minlength=count)[:count].astype(float)).all()):
            return Dart(vector, order, sizes, -math.inf)
        sizes[slots := _slots(self.prior, own, rng)] = own
        return self._weighed(mode, Dart(vector, slots, sizes, 0.0), state, value)

    @np.errstate(all="ignore")
    def move(self, vector: Floats, sizes: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """From a vector and the sizes that were drawn with it, the same after one dart."""
        prior, layout, used = self.prior, self.layout, np.flatnonzero(sizes)
        blocks = vector[layout.sticks : layout.shared].reshape(prior.slots, layout.block)
        _, source, order = self.nearest(blocks[used])
        if source < 0:
            return vector, sizes
        mode, slots, logits = self.modes[source], used[order], np.empty(len(used) - 1)
        draw_logits(mode.prior, to_state(prior, vector).hyper[CONCENTRATION], sizes[slots], logits, rng)
        here = np.concatenate([WARP * np.arcsinh(logits / WARP), blocks[slots].ravel(), vector[layout.shared :]])
        value = draw_labels(mode.prior, state := to_state(mode.prior, here), self.rows, mode.offsets, rng)[1]
        bar = self._weighed(mode, Dart(here, slots, sizes, 0.0), state, value).log_weight - rng.standard_exponential()
        # By the root of their evidence, so that few darts go to poor modes and a chain can still leave one.
        target = int(np.argmax(self.evidence / 2 + rng.gumbel(size=len(self.modes))))
        dart = self.throw(target, mode.scores(here), rng)
        if not dart.log_weight - self.evidence[target] / 2 > bar - self.evidence[source] / 2:
            return vector, sizes
        mode, blocks = self.modes[target], np.zeros_like(blocks)
        blocks[dart.slots] = mode.blocks(dart.vector)
        state = to_state(prior, np.r_[np.zeros(layout.sticks), blocks.ravel(), dart.vector[mode.layout.shared :]])
        refresh_empty(prior, state, dart.sizes, rng)
        draw_logits(prior, state.hyper[CONCENTRATION], dart.sizes, state.logits, rng)
        return to_vector(prior, state), dart.sizes


@np.errstate(all="ignore")
def find_darts(prior: ScaledPrior, data: Data, tables: Sequence[np.ndarray], rng: np.random.Generator) -> Darts | None:
    """The distinct modes near some memberships (n, count), with up to two clusters more than the best one.

    A cluster with fewer rows than parameters is too far from normal. Slots with names or priors of their own get none.
    """
    darts, most = Darts(prior, layout := layout_of(prior), data.chunk, [], np.zeros(0)), prior.slots
    for table in [] if prior.named or len(prior.mean) > 1 else sorted(tables, key=lambda table: table.shape[1]):
        size = table.shape[1] * layout.block + layout.hyper - layout.shared
        if table.shape[1] > most or size > MOST_PARAMETERS or out_of_time():
            break
        if table.sum(axis=0).min() < layout.block:
            continue
        mode = Normal.near(prior, data, labels_from(table, rng), rng)
        if not math.isfinite(mode.log_volume) or darts.nearest(mode.blocks(mode.centre))[0] < 1:
            continue
        alone, typical = darts._replace(modes=[mode]), np.zeros(mode.hyper.shape[1])
        evidence = logsumexp([alone.throw(0, typical, rng).log_weight for _ in range(_TRIALS)])
        if math.isfinite(evidence):
            darts = darts._replace(modes=[*darts.modes, mode], evidence=np.append(darts.evidence, evidence))
            most = darts.modes[darts.evidence.argmax()].prior.slots + 2
    return darts if darts.modes else None
