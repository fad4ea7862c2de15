"""What censored cells say of a row's other unseen cells.

All take the distribution of m unseen cells given the observed ones: normal with `centres` (..., m) and `covariances`
(..., m, m), which under Student's t are divided by a gamma scale. The equations are the kernel's; see
`bayesmix.mixture.censoring`.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from bayesmix.mixture.tails import SCALE_NODES, write_scale_nodes

_SWEEPS = 20  # Of Gibbs sampling over a row's censored cells and its scale


class Censored(NamedTuple):
    """The cells at some `places` lie beyond their `limits`: below where their side is -1, and above where it is 1."""

    places: np.ndarray
    sides: np.ndarray
    limits: np.ndarray


class Scales(NamedTuple):
    """The gamma distributions of the scales: their `shapes` (draws,), and their `rates` (draws, ...)."""

    shapes: np.ndarray
    rates: np.ndarray

    def draw(self, rng: np.random.Generator, cells: int = 0, distances: np.ndarray | float = 0.0) -> np.ndarray:
        """The scales, given so many more cells at these squared distances."""
        return rng.gamma(self.shapes + cells / 2, 1 / (self.rates + distances / 2).T).T


def _truncated(scores: np.ndarray, covariances: np.ndarray, cells: Censored) -> tuple[np.ndarray, np.ndarray]:
    """The log probability of the censored cells, and how they shift all cells' means.

    `scores` (..., censored) are the distances by which their means lie beyond their limits.
    """
    with_censored, shifts, log_chance = covariances[..., cells.places], np.zeros(covariances.shape[-1]), np.zeros(())
    for number, (j, side) in enumerate(zip(cells.places, cells.sides, strict=True)):
        deviation = np.sqrt(with_censored[..., j, number])
        along = with_censored[..., number] / deviation[..., None]
        z = (scores[..., number] + side * shifts[..., j]) / deviation
        log_tail = special.log_ndtr(z)
        hazard = np.exp(-z * z / 2 - log_tail) / np.sqrt(2 * np.pi)
        log_chance, shifts = log_chance + log_tail, shifts + side * hazard[..., None] * along
        if number + 1 < len(cells.places):
            lost = np.clip(hazard * (hazard + z), 0, 1 - 1e-10)[..., None] * along
            with_censored = with_censored - lost[..., None] * along[..., None, cells.places]
    return log_chance, shifts


def truncated_centres(
    centres: np.ndarray, covariances: np.ndarray, scales: Scales | None, cells: Censored
) -> np.ndarray:
    """The cells' means, given that the censored ones lie beyond their limits."""
    scores = cells.sides * (centres[..., cells.places] - cells.limits)
    if scales is None:
        return centres + _truncated(scores, covariances, cells)[1]
    variances = np.diagonal(covariances, axis1=-2, axis2=-1)[..., cells.places]
    excess = (scores.clip(max=0) ** 2 / variances).max(axis=-1) / 2
    nodes = np.empty((len(scales.shapes), SCALE_NODES, 2))
    for shape, own in zip(scales.shapes, nodes, strict=True):
        write_scale_nodes(shape, own)
    log_total, mean_shifts = np.array(-np.inf), np.zeros(centres.shape)
    for roots, log_weights in np.expand_dims(nodes.transpose(1, 2, 0), tuple(range(3, excess.ndim + 2))):
        root_scales = roots / np.sqrt(scales.rates + excess)
        log_chance, shifts = _truncated(scores * root_scales[..., None], covariances, cells)
        heights = log_chance + log_weights + excess * root_scales**2
        log_total = np.logaddexp(log_total, heights)
        mean_shifts += np.exp(heights - log_total)[..., None] * (shifts / root_scales[..., None] - mean_shifts)
    return centres + mean_shifts


def given_drawn_limits(
    centres: np.ndarray, covariances: np.ndarray, scales: Scales | None, cells: Censored, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw the censored cells and any scale, and return all cells' means and variances given those values."""
    places, scale = cells.places, np.ones(centres.shape[:-1])
    precisions = np.linalg.inv(covariances[..., places, :][..., places])
    offsets = (truncated_centres(centres, covariances, scales, cells) - centres)[..., places]
    for _ in range(_SWEEPS if scales or len(places) > 1 else 1):
        if scales:
            distances = np.einsum("...i,...ij,...j->...", offsets, precisions, offsets)
            scale = scales.draw(rng, len(places), distances)
        for number, (j, side, limit) in enumerate(zip(*cells, strict=True)):
            own = precisions[..., number, number]
            mean = offsets[..., number] - (precisions[..., number, :] * offsets).sum(axis=-1) / own
            deviation = 1 / np.sqrt(own * scale)
            z = side * (centres[..., j] + mean - limit) / deviation
            below_z = special.ndtri_exp(special.log_ndtr(z) - rng.standard_exponential(z.shape))
            offsets[..., number] = mean - side * below_z * deviation
    slopes = covariances[..., places] @ precisions
    variances = np.diagonal(covariances, axis1=-2, axis2=-1) - (slopes * covariances[..., places]).sum(axis=-1)
    return centres + (slopes * offsets[..., None, :]).sum(axis=-1), variances / scale[..., None]
