"""The ADVI fit: several starts compared by their ELBO, and draws of the whole model from the best."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats
from scipy.special import gammaln, softmax

from bayesmix.bayes.density.coordinates import layout_of, to_state, to_vector
from bayesmix.bayes.density.records import CONCENTRATION, ScaledPrior
from bayesmix.bayes.density.state import refresh_empty
from bayesmix.bayes.density.weights import draw_logits, log_allocation, stick_count
from bayesmix.bayes.draws import Run, draw_sizes
from bayesmix.bayes.inference.advi import EMPTIED, Approximation, MixtureTarget, optimise
from bayesmix.bayes.inference.starts import candidate_labels, draw_start, drawn_labels, slots_for
from bayesmix.bayes.priors import Priors
from bayesmix.core.arguments import check_memory
from bayesmix.core.progress import progress_bar
from bayesmix.data.prepare import Data

LARGE = 20_000  # Above this many rows, steps use minibatches and cluster sizes are drawn from the weights.
_BATCH = 2048


class Start(NamedTuple):
    """One start's approximation, and how it compares."""

    fit: Approximation
    n_clusters: int
    elbo: float
    log_ratios: np.ndarray
    log_relabellings: float


def _log_relabellings(prior: ScaledPrior, concentration: float, sizes: np.ndarray) -> float:
    """The log of a partition's prior probability over that of the one labelling which an approximation covers."""
    if not prior.process:
        return math.lgamma(prior.truncation + 1) - math.lgamma(prior.truncation - len(sizes) + 1)
    partition = len(sizes) * math.log(concentration) + gammaln(sizes).sum()
    partition += math.lgamma(concentration) - math.lgamma(concentration + sizes.sum())
    # A partition that fills every slot does not break the last stick, in any order.
    every_stick = prior._replace(truncation=prior.truncation + 1)
    return partition - log_allocation(every_stick, concentration, sizes)


def _run_start(
    prior: ScaledPrior, data: Data, labels: np.ndarray, full_rank: bool, batch: int,
    fitter: Callable[..., Approximation], rng: np.random.Generator,
) -> Start:  # fmt: skip
    used = np.unique(slots_for(prior._replace(slots=prior.truncation), data, labels)[labels >= 0])
    if len(prior.mean) > 1:  # The priors of the clusters that have rows come first.
        prior = prior._replace(mean=prior.mean[np.r_[used, np.setdiff1d(range(prior.truncation), used)]])
    prior = prior._replace(slots=len(used))
    size = layout_of(prior).size
    check_memory(80 * size**2 * full_rank, f"Full-rank ADVI on {size} parameters", "Use inference='advi'.")
    vector, sizes = draw_start(prior, data, labels, rng)
    fit = fitter(MixtureTarget(prior, data, vector, sizes, batch, rng))
    state, sizes = to_state(prior, fit.target.vector(fit.mean)), fit.target.sizes(fit.mean)
    if sizes.min() < EMPTIED and prior.slots > 1:
        # The run now describes a smaller count, and a Gaussian is a poor fit to the emptied component's prior.
        labels = drawn_labels(prior, state, data, rng)
        labels[labels == sizes.argmin()] = sizes.argmax()
        return _run_start(prior, data, labels, full_rank, batch, fitter, rng)
    ratios = fit.log_ratios(rng.standard_normal((1000 if len(labels) <= LARGE else 100, size)))
    elbo = float(ratios.mean()) if np.isfinite(ratios).all() else -math.inf
    return Start(
        fit,
        prior.slots,
        elbo,
        ratios,
        _log_relabellings(prior, state.hyper[CONCENTRATION], np.maximum(sizes.round(), 1)),
    )


def _complete(
    prior: ScaledPrior, data: Data, start: Start, point: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """A draw of the whole model, with the surplus components from their prior, and the sizes of its components."""
    fitted = to_state(start.fit.target.prior, start.fit.target.vector(point))
    prior = prior._replace(mean=start.fit.target.prior.mean)
    source = np.minimum(np.arange(prior.slots), start.n_clusters - 1)
    state = fitted._replace(
        logits=np.empty(stick_count(prior)),
        **{name: getattr(fitted, name)[source] for name in ("means", "log_volumes", "forms", "axes")},
    )
    refresh_empty(prior, state, (np.arange(prior.slots) < start.n_clusters).astype(float), rng)
    draw_logits(prior, state.hyper[CONCENTRATION], np.zeros(prior.slots), state.logits, rng)
    state.logits[: len(fitted.logits)] = fitted.logits
    if (n := data.columns.shape[1]) <= LARGE:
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
    progress: bool,
    rng: np.random.Generator,
    deadline: float,
) -> tuple[Run, xr.Dataset]:
    """Fit from several partitions, and draw from the best fit of each count in proportion to its evidence bound.

    Returns one chain of independent draws, and a record of every start.
    """
    prior, n = priors.record(), data.columns.shape[1]
    batch, candidates, starts = batch_size or (n if n <= LARGE else _BATCH), candidate_labels(priors, data, rng), []
    fitter = partial(optimise, full_rank=full_rank, max_iter=max_iter, rng=rng, deadline=deadline)
    with progress_bar("ADVI starts", len(candidates), progress) as advance, np.errstate(all="ignore"):
        for labels in candidates:
            starts.append(_run_start(prior, data, labels, full_rank, batch, fitter, rng))
            advance()
    starts.sort(key=lambda start: -start.elbo - start.log_relabellings)
    if starts[0].elbo == -math.inf:
        raise FloatingPointError("ADVI reached no finite ELBO from any start. Use inference='nuts'.")
    counts = [start.n_clusters for start in starts]
    bounds = np.array([start.elbo + start.log_relabellings for start in starts])
    shares = softmax(np.where([counts.index(count) == i for i, count in enumerate(counts)], bounds, -np.inf))
    completed = []
    for chosen in rng.choice(len(starts), draws, p=shares):
        fit = starts[chosen].fit
        completed.append(
            _complete(prior, data, starts[chosen], fit.points(rng.standard_normal((1, len(fit.mean))))[0], rng)
        )
    vectors, sizes = (np.array(part)[None] for part in zip(*completed, strict=True))
    return Run(vectors, sizes, {}), record_of(starts, shares, data.log_jacobian)


def record_of(starts: list[Start], shares: np.ndarray, shift: float) -> xr.Dataset:
    """The group `variational`, for starts from the best down. Their ELBOs plus `shift` are in the user's units."""
    best = starts[0]
    return xr.Dataset(
        {
            "n_clusters": ("start", [start.n_clusters for start in starts]),
            "elbo": ("start", [start.elbo + start.log_relabellings + shift for start in starts]),
            "share": ("start", shares),
            "settled": ("start", [start.fit.settled for start in starts]),
            "elbo_path": ("step", np.array(best.fit.path) + best.log_relabellings + shift),
            "pareto_k": float(array_stats.pareto_khat(softmax(best.log_ratios)[None], r_eff=1, tail="right")),
            "pareto_draws": len(best.log_ratios),
        },
        coords={"step": best.fit.steps},
    )
