"""Darting (Sminchisescu and Welling 2007): proposing all clusters' parameters from a normal approximation to a mode.

Where many rows lie between clusters, any one set of labels pins the parameters far more tightly than the rows do. So
moves on the labels creep along a mode, and hardly ever reach another count. A dart is an independence
Metropolis-Hastings move with the labels summed out. The modes are fixed before any draw is kept.

A mode has a model of its own, with no empty slot. That model's weights are an auxiliary variable, drawn given the
sizes, so a draw's importance weight is its density there times the ratio of the two priors on its labels. The
hyperparameters are too far from normal to be proposed. They keep their standard scores from one mode to the other.

A slot that has a known label or a prior of its own is pinned: it holds the same cluster in every model.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.special import logsumexp

from bayesmix.bayes.components import offsets_of
from bayesmix.bayes.density.coordinates import WARP, Layout, layout_of, to_state, to_vector
from bayesmix.bayes.density.log_density import log_prior
from bayesmix.bayes.density.prior_draws import refresh_empty
from bayesmix.bayes.density.records import CONCENTRATION, ScaledPrior, State
from bayesmix.bayes.density.weights import draw_logits, log_allocation, log_placing, place
from bayesmix.bayes.inference.chain import MixtureChain
from bayesmix.bayes.inference.starts import draw_start, observed, walk
from bayesmix.bayes.inference.target import MixtureTarget, without_empty_slots
from bayesmix.bayes.jump.labels import draw_labels
from bayesmix.core.deadline import out_of_time
from bayesmix.core.thresholds import NEGLIGIBLE_EVIDENCE
from bayesmix.data.chunk import Chunk
from bayesmix.data.prepare import Data
from bayesmix.jit.compiled import Floats, Integers, compiled
from bayesmix.mixture.matching import paired
from bayesmix.sampling.moves import Report
from bayesmix.sampling.starts import MOST_PARAMETERS, labels_from

_SETTLING = 50  # The Gibbs steps that show where a mode has its hyperparameters
_TRIALS = 20  # The proposals by which a mode's evidence is estimated


def _pinned(prior: ScaledPrior) -> int:
    """How many of the first slots are pinned."""
    return prior.slots if len(prior.mean) > 1 else prior.named


def _settled_mode(
    prior: ScaledPrior, data: Data, labels: np.ndarray, rng: np.random.Generator
) -> tuple[MixtureTarget, np.ndarray]:
    """The mode nearest to a partition, with the hyperparameters at their means; and their standard deviations."""
    first_hyper, rows = layout_of(prior).hyper, observed(prior, data.chunk)
    vector, sizes = draw_start(prior, data, labels, rng)
    for _ in range(2):  # The mode and its hyperparameters depend on each other.
        path = walk(prior, vector, sizes, rows, [0] * _SETTLING, rng)
        drawn, sizes = path.vectors[_SETTLING // 5 :, first_hyper:], path.sizes[-1]
        start = np.concatenate([path.vectors[-1, :first_hyper], drawn.mean(axis=0)])
        target = MixtureTarget.at_mode(prior, data, start, sizes, len(labels), rng)
        vector = target.start
    return target, drawn.std(axis=0) + 1e-3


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
        prior, labels = without_empty_slots(prior, data, labels)
        prior = prior._replace(truncation=prior.slots)
        target, spreads = _settled_mode(prior, data, labels, rng)
        target.widen(rng)
        layout, vector, factor = layout_of(prior), target.start, target.covariance_root()
        own = layout.hyper
        steps = np.eye(layout.size)[own:] * spreads[:, None]
        slopes = [(log_prior(prior, vector + step)[1] - log_prior(prior, vector - step)[1]) / 2 for step in steps]
        return cls(
            prior=prior,
            layout=layout,
            offsets=offsets_of(prior, data.chunk),
            centre=vector[:own],
            factor=factor,
            inverse=np.linalg.inv(factor),
            hyper=np.array([vector[own:], spreads]),
            response=factor @ factor.T @ np.reshape(slopes, steps.shape).T[:own],
            deviations=np.linalg.norm(factor[layout.sticks : layout.shared], axis=1).reshape(prior.slots, layout.block),
            log_volume=np.linalg.slogdet(factor)[1] + own / 2 * math.log(2 * math.pi) + np.log(spreads).sum(),
        )

    def scores(self, vector: np.ndarray) -> np.ndarray:
        """The standard scores of a vector's hyperparameters."""
        return (vector[self.layout.hyper :] - self.hyper[0]) / self.hyper[1]

    def draw(self, scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A vector whose hyperparameters have these scores."""
        own = self.centre + self.response @ scores + self.factor @ rng.standard_normal(len(self.centre))
        return np.concatenate([own, self.hyper[0] + self.hyper[1] * scores])

    def log_density(self, vector: np.ndarray) -> float:
        """That of `draw`."""
        whitened = self.inverse @ (vector[: self.layout.hyper] - self.centre - self.response @ self.scores(vector))
        return -whitened @ whitened / 2 - self.log_volume

    def blocks(self, vector: np.ndarray) -> np.ndarray:
        """The clusters' own parameters in a vector, (clusters, block)."""
        return vector[self.layout.sticks : self.layout.shared].reshape(self.deviations.shape)

    def pair(self, blocks: np.ndarray) -> tuple[float, np.ndarray]:
        """The mean squared distance of as many clusters from this mode's, and the order in which they match."""
        costs = (((blocks - self.blocks(self.centre)[:, None]) / self.deviations[:, None]) ** 2).mean(axis=2)
        costs = np.nan_to_num(costs.clip(max=1e100), nan=1e100)
        pinned, order = _pinned(self.prior), np.arange(len(blocks))
        order[pinned:] = pinned + paired(-costs[pinned:, pinned:])[1]
        return costs[np.arange(len(blocks)), order].mean(), order


class Dart(NamedTuple):
    """A vector of a mode's model, with its clusters' slots in the whole model and the sizes of all slots there."""

    vector: np.ndarray
    slots: np.ndarray
    sizes: np.ndarray
    log_weight: float = -math.inf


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
    """The move between some modes of one posterior, of which each has a rough log `evidence`."""

    prior: ScaledPrior
    layout: Layout
    rows: Chunk
    modes: list[Normal]
    evidence: np.ndarray
    every: int = 1

    @property
    def best(self) -> Normal:
        """The mode with the most evidence."""
        return self.modes[self.evidence.argmax()]

    @property
    def has_rivals(self) -> bool:
        """Whether more than one mode is likely to get draws."""
        return bool(np.count_nonzero(self.evidence > self.evidence.max() - NEGLIGIBLE_EVIDENCE) > 1)

    def nearest(self, blocks: np.ndarray) -> tuple[float, int, np.ndarray]:
        """Of the one mode that may propose these clusters: its distance, its number or -1, and their order in it."""
        found = math.inf, -1, np.arange(len(blocks))
        for number, mode in enumerate(self.modes):
            if mode.prior.slots == len(blocks):
                distance, order = mode.pair(blocks)
                if distance < found[0]:
                    found = distance, number, order
        return found

    def _weighed(self, mode: Normal, dart: Dart, state: State, log_likelihood: float) -> Dart:
        ratio = _log_label_ratio(self.prior, mode.prior, state, dart.sizes, dart.slots)
        posterior = log_likelihood + log_prior(mode.prior, dart.vector)[0] + ratio
        return dart._replace(log_weight=posterior - mode.log_density(dart.vector))

    def throw(self, number: int, scores: np.ndarray, rng: np.random.Generator) -> Dart:
        """A proposal from a mode. It has no weight if a cluster is empty, or if the way back would miss it."""
        mode, sizes = self.modes[number], np.zeros(self.prior.slots)
        vector, count = mode.draw(scores, rng), mode.prior.slots
        state = to_state(mode.prior, vector)
        labels, log_likelihood = draw_labels(mode.prior, state, self.rows, mode.offsets, rng)
        _, source, order = self.nearest(mode.blocks(vector))
        if not math.isfinite(log_likelihood) or source != number or (np.diff(order) < 0).any():
            return Dart(vector, order, sizes)
        own_sizes = np.bincount(labels, minlength=count)[:count].astype(float)
        if not own_sizes.all():
            return Dart(vector, order, sizes)
        slots = order if _pinned(self.prior) == count else _slots(self.prior, own_sizes, rng)
        sizes[slots] = own_sizes
        return self._weighed(mode, Dart(vector, slots, sizes), state, log_likelihood)

    def _as_thrown(self, vector: Floats, sizes: Floats, rng: np.random.Generator) -> tuple[int, Dart] | None:
        """The mode that could have proposed a chain's state, if any, and that state as its proposal."""
        layout, used = self.layout, np.flatnonzero(sizes)
        blocks = vector[layout.sticks : layout.shared].reshape(self.prior.slots, layout.block)
        _, source, order = self.nearest(blocks[used])
        if source < 0 or not sizes[: _pinned(self.prior)].all():
            return None
        mode, slots, logits = self.modes[source], used[order], np.empty(len(used) - 1)
        draw_logits(mode.prior, to_state(self.prior, vector).hyper[CONCENTRATION], sizes[slots], logits, rng)
        own = np.concatenate([WARP * np.arcsinh(logits / WARP), blocks[slots].ravel(), vector[layout.shared :]])
        state = to_state(mode.prior, own)
        _, log_likelihood = draw_labels(mode.prior, state, self.rows, mode.offsets, rng)
        return source, self._weighed(mode, Dart(own, slots, sizes), state, log_likelihood)

    def _in_whole_model(self, mode: Normal, dart: Dart, rng: np.random.Generator) -> Floats:
        """The vector of an accepted dart, with the empty slots from their prior and new weights."""
        prior, layout = self.prior, self.layout
        blocks = np.zeros((prior.slots, layout.block))
        blocks[dart.slots] = mode.blocks(dart.vector)
        state = to_state(prior, np.r_[np.zeros(layout.sticks), blocks.ravel(), dart.vector[mode.layout.shared :]])
        refresh_empty(prior, state, dart.sizes, rng)
        draw_logits(prior, state.hyper[CONCENTRATION], dart.sizes, state.logits, rng)
        return to_vector(prior, state)

    @np.errstate(all="ignore")
    def move(self, vector: Floats, sizes: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """From a vector and the sizes that were drawn with it, the same after one dart."""
        found = self._as_thrown(vector, sizes, rng)
        if found is None:
            return vector, sizes
        source, current = found
        # By the root of their evidence, so that few darts go to poor modes and a chain can still leave one.
        log_chances = self.evidence / 2
        aim = int(np.argmax(log_chances + rng.gumbel(size=len(self.modes))))
        dart = self.throw(aim, self.modes[source].scores(current.vector), rng)
        log_ratio = dart.log_weight - log_chances[aim] - (current.log_weight - log_chances[source])
        if log_ratio > -rng.standard_exponential():
            return self._in_whole_model(self.modes[aim], dart, rng), dart.sizes
        return vector, sizes

    def step(self, chain: MixtureChain, draws: range) -> Report:
        """Throw one dart."""
        chain.vector, chain.sizes = self.move(chain.vector, chain.sizes, chain.rng)
        return {}


@np.errstate(all="ignore")
def find_darts(prior: ScaledPrior, data: Data, tables: Sequence[np.ndarray], rng: np.random.Generator) -> Darts | None:
    """The distinct modes near some memberships (n, count), with up to two clusters more than the best one.

    A cluster with fewer rows than parameters is too far from normal.
    """
    layout, most = layout_of(prior), prior.slots
    darts = Darts(prior, layout, data.chunk, [], np.zeros(0))
    for table in sorted(tables, key=lambda table: table.shape[1]):
        count = table.shape[1]
        if count > most or count * layout.block + layout.hyper - layout.shared > MOST_PARAMETERS or out_of_time():
            break
        if table.sum(axis=0).min() < layout.block:
            continue
        labels = labels_from(table, rng)
        if len(np.unique(labels[labels >= 0])) < _pinned(prior):
            continue
        mode = Normal.near(prior, data, labels, rng)
        if not math.isfinite(mode.log_volume) or darts.nearest(mode.blocks(mode.centre))[0] < 1:
            continue
        alone, typical = darts._replace(modes=[mode]), np.zeros(mode.hyper.shape[1])
        evidence = logsumexp([alone.throw(0, typical, rng).log_weight for _ in range(_TRIALS)])
        if math.isfinite(evidence):
            darts = darts._replace(modes=[*darts.modes, mode], evidence=np.append(darts.evidence, evidence))
            most = darts.best.prior.slots + 2
    return darts if darts.modes else None
