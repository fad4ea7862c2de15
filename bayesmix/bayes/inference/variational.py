"""The ADVI fit: several starts compared by their ELBO, and draws of the whole model from the best."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats
from scipy.special import softmax

from bayesmix.bayes.density.coordinates import layout_of, to_state, to_vector
from bayesmix.bayes.density.prior_draws import refresh_empty
from bayesmix.bayes.density.records import CONCENTRATION, ScaledPrior
from bayesmix.bayes.density.weights import draw_logits, log_relabellings, stick_count
from bayesmix.bayes.draws import Run, draw_sizes
from bayesmix.bayes.inference.starts import candidate_labels, draw_start, drawn_labels
from bayesmix.bayes.inference.target import EMPTIED, MixtureTarget, without_empty_slots
from bayesmix.bayes.priors import Priors
from bayesmix.core.arguments import check_memory
from bayesmix.core.deadline import out_of_time, share_of_time
from bayesmix.core.progress import progress_bar
from bayesmix.core.thresholds import NEGLIGIBLE_EVIDENCE
from bayesmix.data.prepare import Data
from bayesmix.sampling.advi import Approximation, optimise

LARGE = 20_000  # Above this many rows, steps use minibatches and cluster sizes are drawn from the weights.
_BATCH = 2048
_MANY = 2000  # Above this many rows, fewer draws judge a fit.
_LATE_DRAWS = 100  # The draws of a fit that has run out of time.


class Start(NamedTuple):
    """One start's approximation, and how it compares."""

    fit: Approximation
    n_clusters: int
    elbo: float
    log_ratios: np.ndarray
    log_relabellings: float
    scores: np.ndarray = np.zeros((0, 0))  # The standard normal draws behind `log_ratios`

    @property
    def bound(self) -> float:
        """The lower bound on the evidence for its count."""
        return self.elbo + self.log_relabellings

    def points(self, draws: int, rng: np.random.Generator) -> np.ndarray:
        """Draws that are moved to the posterior's own moments in the directions where the labels leave it wide.

        Maximising the ELBO gives too little spread to a posterior that is not normal. Importance weights show how much
        is lacking (Paananen, Piironen, Buerkner and Vehtari 2021), and are heeded as far as they leave effective draws.
        """
        scores, directions = rng.standard_normal((draws, len(self.fit.mean))), self.fit.target.directions
        if draws and directions.size:
            weights = softmax(self.log_ratios).clip(max=len(self.log_ratios) ** -0.5)
            weights, along = weights / weights.sum(), self.scores @ directions
            trust = 1 / (1 + 2 * along.shape[1] * weights @ weights)
            values, axes = np.linalg.eigh(np.atleast_2d(np.cov(along.T, aweights=weights, ddof=0)))
            stretch = axes * (np.sqrt(1 + trust * (values - 1).clip(0)) - 1) @ axes.T
            scores += (scores @ directions @ stretch + trust * weights @ along) @ directions.T
        return self.fit.points(scores)


def _judged(fit: Approximation, draws: int, rng: np.random.Generator) -> Start:
    """An approximation with its ELBO from so many draws.

    Before it is optimised, a direction that is too wide would hide a good start. So its best draw stands for it.
    """
    target, half = fit.target, rng.standard_normal((draws // 2, len(fit.mean)))
    scores = np.vstack([half, -half])
    ratios = fit.log_ratios(scores)
    if fit.steps[-1]:
        elbo = float(ratios.mean()) if np.isfinite(ratios).all() else -math.inf
    else:
        elbo = float(np.where(np.isfinite(ratios), ratios, -math.inf).max())
    concentration = to_state(target.prior, target.vector(fit.mean)).hyper[CONCENTRATION]
    relabellings = log_relabellings(target.prior, concentration, np.maximum(target.sizes(fit.mean).round(), 1))
    return Start(fit, target.prior.slots, elbo, ratios, relabellings, scores)


def _without_emptied(fit: Approximation, rng: np.random.Generator) -> np.ndarray | None:
    """Labels without a component that has emptied, if one has. A Gaussian is a poor fit to that one's prior."""
    target, sizes = fit.target, fit.target.sizes(fit.mean)
    if sizes.min() >= EMPTIED or len(sizes) == 1:
        return None
    labels = drawn_labels(target.prior, to_state(target.prior, target.vector(fit.mean)), target.data, rng)
    return np.where(labels == sizes.argmin(), sizes.argmax(), labels)


def _at_mode(prior: ScaledPrior, data: Data, labels: np.ndarray, batch: int, rng: np.random.Generator) -> Approximation:
    """The normal approximation at the mode that is nearest to a partition."""
    prior, labels = without_empty_slots(prior, data, labels)
    check_memory(
        48 * (prior.slots + 2) * layout_of(prior).block ** 2, f"ADVI in {prior.d} columns", "Use inference='nuts'."
    )
    start, sizes = draw_start(prior, data, labels, rng)
    target = MixtureTarget.at_mode(prior, data, start, sizes, batch, rng)
    fewer = _without_emptied(Approximation.standard(target), rng)
    if fewer is not None:
        return _at_mode(prior, data, fewer, batch, rng)
    target.widen(rng)
    return Approximation.standard(target)


def _optimised(fit: Approximation, fitter: Callable[..., Approximation], rng: np.random.Generator) -> Approximation:
    """The result of a run from a start. If a cluster empties on the way, the run starts again without it."""
    target = fit.target
    fit = fitter(target)
    fewer = _without_emptied(fit, rng)
    if fewer is None:
        return fit
    return _optimised(_at_mode(target.prior, target.data, fewer, target.batch, rng), fitter, rng)


def _optimise_leaders(
    starts: list[Start], fitter: Callable[..., Approximation], draws: int, rng: np.random.Generator
) -> None:
    """Optimise, in place, each start that could lead its count and come near the best, and sort them all.

    In many columns optimising gains a great deal. A start may hope for twice the most, by parameter, that any has.
    At a deadline, the starts that were not optimised are dropped.
    """
    gain = 0.0
    while True:
        starts.sort(key=lambda start: -start.bound)
        done = {start.n_clusters: start.bound for start in starts[::-1] if start.fit.steps[-1]}
        for place, start in enumerate(starts):
            bar, size = (
                max(starts[0].bound - NEGLIGIBLE_EVIDENCE, done.get(start.n_clusters, -math.inf)),
                len(start.fit.mean),
            )
            if not start.fit.steps[-1] and start.bound + 2 * gain * size > bar:
                if done and out_of_time():
                    starts[:] = [start for start in starts if start.fit.steps[-1]]
                    return
                starts[place] = new = _judged(_optimised(start.fit, fitter, rng), draws, rng)
                gain = max(gain, (new.bound - start.bound) / size if new.n_clusters == start.n_clusters else 0.0)
                break
        else:
            return


def _shares(starts: list[Start]) -> np.ndarray:
    """The share of the draws for each of the sorted starts. Only the best of a count has any, if it was optimised."""
    counts = [start.n_clusters for start in starts]
    bounds = np.full(len(starts), -np.inf)
    for place, start in enumerate(starts):
        if counts.index(start.n_clusters) == place and start.fit.steps[-1] > 0:
            bounds[place] = start.bound
    return softmax(bounds)


def _complete(
    prior: ScaledPrior, data: Data, start: Start, point: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A draw of the whole model, with the surplus components from their prior, and the sizes of its components."""
    fitted = to_state(start.fit.target.prior, start.fit.target.vector(point))
    prior = prior._replace(mean=start.fit.target.prior.mean)
    source = np.minimum(np.arange(prior.slots), start.n_clusters - 1)
    state = fitted._replace(
        logits=np.empty(stick_count(prior)),
        **{
            name: getattr(fitted, name)[source]
            for name in ("means", "log_volumes", "inverse_shapes", "axes", "log_levels")
        },
    )
    refresh_empty(prior, state, (np.arange(prior.slots) < start.n_clusters).astype(float), rng)
    draw_logits(prior, state.hyper[CONCENTRATION], np.zeros(prior.slots), state.logits, rng)
    state.logits[: len(fitted.logits)] = fitted.logits
    n = data.columns.shape[1]
    if n <= LARGE:
        sizes = np.bincount(drawn_labels(prior, state, data, rng) + 1, minlength=prior.slots + 1)[1:]
    else:
        sizes = draw_sizes(prior, state, n, rng)
    return to_vector(prior, state), sizes


def fit_advi(
    priors: Priors,
    data: Data,
    *,
    full_rank: bool,
    draws: int,
    batch_size: int | None,
    max_iter: int,
    workers: int,
    progress: bool,
    rng: np.random.Generator,
) -> tuple[Run, xr.Dataset]:
    """Fit from several partitions, and draw from the best fit of each count in proportion to its evidence bound.

    Returns one chain of independent draws, and a record of every start.
    """
    prior, n = priors.record(), data.columns.shape[1]
    batch, starts = batch_size or (n if n <= LARGE else _BATCH), list[Start]()
    with share_of_time(0.4):
        candidates = candidate_labels(priors, data, rng, workers)
    fitter = partial(optimise, full_rank=full_rank, max_iter=max_iter, rng=rng)
    with progress_bar("ADVI starts", len(candidates) + 1, progress) as advance, np.errstate(all="ignore"):
        for labels in candidates:
            if starts and out_of_time():
                break
            starts.append(_judged(_at_mode(prior, data, labels, batch, rng), 32 if n <= LARGE else 8, rng))
            advance()
        _optimise_leaders(starts, fitter, 1000 if n <= _MANY else 100, rng)
    if starts[0].elbo == -math.inf:
        raise FloatingPointError("ADVI reached no finite ELBO from any start. Use inference='nuts'.")
    shares = _shares(starts)
    if draws > _LATE_DRAWS and out_of_time():
        draws = _LATE_DRAWS
    completed = [
        _complete(prior, data, start, point, rng)
        for start, count in zip(starts, rng.multinomial(draws, shares), strict=True)
        for point in start.points(count, rng)
    ]
    completed = [completed[place] for place in rng.permutation(draws)]
    vectors, sizes = (np.array(part)[None] for part in zip(*completed, strict=True))
    return Run(vectors, sizes, {}), record_of(starts, shares, data.log_jacobian)


def record_of(starts: list[Start], shares: np.ndarray, shift: float) -> xr.Dataset:
    """The group `variational`, for starts from the best down. Their ELBOs plus `shift` are in the user's units."""
    best = starts[0]
    return xr.Dataset(
        {
            "n_clusters": ("start", [start.n_clusters for start in starts]),
            "elbo": ("start", [start.bound + shift for start in starts]),
            "share": ("start", shares),
            "settled": ("start", [start.fit.settled for start in starts]),
            "elbo_path": ("step", np.array(best.fit.path) + best.log_relabellings + shift),
            "pareto_k": float(array_stats.pareto_khat(softmax(best.log_ratios)[None], r_eff=1, tail="right")),
            "pareto_draws": len(best.log_ratios),
        },
        coords={"step": best.fit.steps},
    )
