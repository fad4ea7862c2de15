"""R-hat and the bulk effective sample size (Vehtari, Gelman, Simpson, Carpenter and Buerkner 2021).

These are ArviZ's statistics, to which the tests hold them. ArviZ takes one quantity at a time, and a fit has hundreds.
"""

import numpy as np
from scipy import fft
from scipy.special import ndtri

_BLOCK_CELLS = 2**18


def _normal_scores(values: np.ndarray) -> np.ndarray:
    """Each quantity's draws (quantities, chains, draws) as normal quantiles of their ranks. Ties share a rank."""
    flat = values.reshape(len(values), -1)
    order, places = np.argsort(flat, axis=1), np.arange(flat.shape[1])
    changes = np.diff(np.take_along_axis(flat, order, axis=1), axis=1, prepend=-np.inf, append=np.inf) > 0
    first = np.maximum.accumulate(changes[:, :-1] * places, axis=1)
    last = places[-1] - np.maximum.accumulate(changes[:, :0:-1] * places, axis=1)[:, ::-1]
    quantiles, scores = (
        ndtri((np.arange(2 * len(places) - 1) / 2 + 5 / 8) / (len(places) + 1 / 4)),
        np.empty(flat.shape),
    )
    np.put_along_axis(scores, order, quantiles[first + last], axis=1)
    return scores.reshape(values.shape)


def _variances(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The variance within chains, and the estimate of the whole that adds the variance between them."""
    within, draws = scores.var(axis=2, ddof=1).mean(axis=1).round(20), scores.shape[2]
    return within, within * (draws - 1) / draws + scores.mean(axis=2).var(axis=1, ddof=1)


def _effective_size(scores: np.ndarray) -> np.ndarray:
    """By Geyer's (1992) initial monotone sequence of the autocorrelations, summed in pairs."""
    (_, chains, draws), (within, whole) = scores.shape, _variances(scores)
    spectra = fft.rfft(scores - scores.mean(axis=2, keepdims=True), length := fft.next_fast_len(2 * draws))
    covariances = (
        fft.irfft((spectra.real**2 + spectra.imag**2).mean(axis=1), length)[:, : max((draws - 1) // 2, 1) * 2] / draws
    )
    correlations = 1 - (within[:, None] - covariances) / whole[:, None]
    correlations[:, 0] = 1
    pairs = correlations[:, ::2] + correlations[:, 1::2]
    pairs[:, -1] = 0
    pairs = np.minimum.accumulate(pairs, axis=1).clip(0)
    last = np.take_along_axis(correlations, 2 * (pairs > 0).sum(axis=1, keepdims=True), axis=1)[:, 0]
    return chains * draws / np.maximum(2 * pairs.sum(axis=1) + last.clip(0) - 1, 1 / np.log10(chains * draws))


def _measure_block(values: np.ndarray) -> np.ndarray:
    half = values.shape[2] // 2
    halves = np.concatenate([values[..., :half], values[..., -half:]], axis=1)
    scores, folded = (
        _normal_scores(halves),
        _normal_scores(np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True))),
    )
    bulk, tails = (np.sqrt(whole / within) for within, whole in map(_variances, (scores, folded)))
    # Folding a count about its median can leave it constant, so that R-hat is the unfolded one.
    is_count = (values == np.rint(values)).all(axis=(1, 2))
    return np.column_stack([np.where(is_count, bulk, np.fmax(bulk, tails)), _effective_size(scores)])


def measure(values: np.ndarray) -> np.ndarray:
    """R-hat and bulk ESS (quantities, 2) of draws (quantities, chains, draws).

    What never varies is known exactly; what cannot be judged is NaN.
    """
    (count, chains, draws), values = values.shape, values.astype(float, copy=False)
    out = np.full((count, 2), np.nan)
    if chains < 2 or draws < 4:
        return out
    with np.errstate(divide="ignore", invalid="ignore"):
        spans = np.ptp(values, axis=(1, 2))
        out[spans == 0], varying = (1.0, chains * draws), np.flatnonzero((spans > 0) & (spans < np.inf))
        for first in range(0, len(varying), size := max(_BLOCK_CELLS // (chains * draws), 1)):
            out[varying[first : first + size]] = _measure_block(values[varying[first : first + size]])
    return out
