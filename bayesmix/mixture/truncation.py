"""What censored cells say of a row's other unseen cells.

All take a normal distribution of m unseen cells, given the observed ones, as its `centres` (..., m) and `covariances`
(..., m, m), and the `Censored` ones among them.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, ndtri_exp
from scipy.stats import norm

_SWEEPS = 20  # Of Gibbs sampling over several censored cells


class Censored(NamedTuple):
    """The cells at some `places` lie beyond their `limits`: below where their side is -1, and above where it is 1."""

    places: np.ndarray
    sides: np.ndarray
    limits: np.ndarray


def truncated_centres(centres: np.ndarray, covariances: np.ndarray, cells: Censored) -> np.ndarray:
    """The cells' means, given that the censored ones lie beyond their limits.

    As in the kernel, the censored cells are taken in turn, and each replaces the normal by the one with the truncated
    moments (Mendell and Elston 1974). That is exact for one such cell.
    """
    censored, sides, limits = cells
    with_censored = covariances[..., censored]
    for place, j in enumerate(censored):
        along = with_censored[..., place]
        deviation = np.sqrt(along[..., j, None])
        score = sides[place] * (centres[..., j, None] - limits[place]) / deviation
        hazard = np.exp(norm.logpdf(score) - log_ndtr(score))
        centres = centres + sides[place] * hazard * along / deviation
        # Far out, rounding could take away more than all of the variance.
        lost = np.clip(hazard * (hazard + score), 0, 1 - 1e-10) / deviation**2
        with_censored = with_censored - (lost * along)[..., None] * along[..., None, censored]
    return centres


def given_drawn_limits(
    centres: np.ndarray, covariances: np.ndarray, cells: Censored, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw the censored cells beyond their limits, and return all cells' means and variances given those values."""
    censored, sides, limits = cells
    precisions = np.linalg.inv(covariances[..., censored, :][..., censored])
    offsets = (truncated_centres(centres, covariances, cells) - centres)[..., censored]
    for _ in range(_SWEEPS if len(censored) > 1 else 1):
        for place, j in enumerate(censored):
            precision = precisions[..., place, place]
            mean = offsets[..., place] - (precisions[..., place, :] * offsets).sum(axis=-1) / precision
            score = sides[place] * (centres[..., j] + mean - limits[place]) * np.sqrt(precision)
            below_score = ndtri_exp(log_ndtr(score) - rng.standard_exponential(score.shape))
            offsets[..., place] = mean - sides[place] * below_score / np.sqrt(precision)
    slopes = covariances[..., censored] @ precisions
    variances = np.diagonal(covariances, axis1=-2, axis2=-1) - (slopes * covariances[..., censored]).sum(axis=-1)
    return centres + (slopes * offsets[..., None, :]).sum(axis=-1), variances
