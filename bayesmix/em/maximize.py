"""The M-step for covariances, composed from a structure's volume, shape and orientation.

It minimises ``sum_k n_k log|C_k| + tr(W_k inv(C_k))`` over the covariances ``C_k`` that the structure allows, given
counts ``n_k`` and scatters ``W_k`` (Celeux and Govaert 1995). Diagonal matrices are held as (K, d, 1).
"""

import math

import numpy as np

from bayesmix.jit.compiled import compiled, internal
from bayesmix.mixture.linalg import (
    add,
    aligned,
    assign,
    cholesky,
    dot,
    eigh,
    inner,
    invert_lower,
    multiply,
    pad,
    precisions_of,
    transposed,
    turn_lines,
    whole_vectors,
)

IDENTITY, EQUAL, VARYING = 0, 1, 2
CHOICES = {"I": IDENTITY, "E": EQUAL, "V": VARYING}

_MAX_ROUNDS = 200
_SWEEPS = 2  # The axes carry over, so EM's own steps finish what one M-step leaves.
_SETTLED = 1e-6  # A relative change of the volumes. The objective's error is its square.


@internal
def _fit_spectra(spectra: np.ndarray, counts: np.ndarray, volume: int, shape: int) -> np.ndarray:
    """The variances (K, d) along given axes, from the scatters (K, d) along those axes."""
    components, d = spectra.shape
    variances, volumes, common = np.zeros((components, d)), np.zeros(components), np.zeros(d)
    n = shared = 0.0
    for k in range(components):
        n += counts[k]
        volumes[k] = 1.0
    if shape == VARYING:
        for k in range(components if volume == EQUAL else 0):
            log_determinant = 0.0
            for j in range(d):
                log_determinant += math.log(spectra[k, j])
            volumes[k] = math.exp(log_determinant / d)
            shared += volumes[k] / n
        for k in range(components):
            multiple = shared / volumes[k] if volume == EQUAL else 1 / counts[k]
            for j in range(d):
                variances[k, j] = multiple * spectra[k, j]
        return variances
    # One shape for all: alternate between it and the volumes.
    for _ in range(_MAX_ROUNDS):
        common.fill(0.0)
        for k in range(components):
            multiple = 1 / (volumes[k] * n)
            for j in range(d):
                common[j] += multiple * spectra[k, j]
        if shape == IDENTITY:
            mean = 0.0
            for j in range(d):
                mean += common[j] / d
            common.fill(mean)
        change = 0.0
        for k in range(components if volume == VARYING else 0):
            trace = 0.0
            for j in range(d):
                trace += spectra[k, j] / common[j]
            change += abs(trace / (d * counts[k] * volumes[k]) - 1)
            volumes[k] = trace / (d * counts[k])
        if shape == IDENTITY or not change > _SETTLED:
            break
    for k in range(components):
        for j in range(d):
            variances[k, j] = volumes[k] * common[j]
    return variances


@internal
def _pool(scatters: np.ndarray, divisors: np.ndarray) -> np.ndarray:
    """``sum_k scatters[k] / divisors[k]``."""
    pooled = np.zeros(scatters.shape[1:])
    for k in range(len(scatters)):
        add(pooled, 1 / divisors[k], scatters[k])
    return pooled


@internal
def _proportional(scatters: np.ndarray, counts: np.ndarray, volume: int, out: np.ndarray) -> None:
    """EEE and VEE: one matrix, times each component's volume."""
    components, d, _ = scatters.shape
    volumes, n = np.zeros(components), 0.0
    for k in range(components):
        n += counts[k]
    volumes.fill(n)
    common = _pool(scatters, volumes)
    for _ in range(_MAX_ROUNDS if volume == VARYING else 0):
        precision, change = precisions_of(invert_lower(cholesky(common)).reshape((1, d, d)))[0], 0.0
        for k in range(components):
            trace = inner(precision, scatters[k])
            change += abs(n * trace / (d * counts[k] * volumes[k]) - 1)
            volumes[k] = n * trace / (d * counts[k])
        common = _pool(scatters, volumes)
        if not change > _SETTLED:
            break
    for k in range(components):
        add(out[k], volumes[k] / n, common)


@internal
def _free(scatters: np.ndarray, counts: np.ndarray, volume: int, out: np.ndarray) -> None:
    """EVV and VVV: each scatter, rescaled. Its Cholesky pivots stand in for the eigenvalues, having their product."""
    components, d, _ = scatters.shape
    pivots = np.zeros((components, d))
    pivots.fill(1.0)
    for k in range(components if volume == EQUAL else 0):
        lower = cholesky(scatters[k])
        for j in range(d):
            pivots[k, j] = lower[j, j] * lower[j, j]
    variances = _fit_spectra(pivots, counts, volume, VARYING)
    for k in range(components):
        add(out[k], variances[k, 0] / pivots[k, 0], scatters[k])


@internal
def _rotate(
    images: np.ndarray, spectra: np.ndarray, variances: np.ndarray, axes: np.ndarray, first: int, last: int
) -> float:
    """One sweep of plane rotations of the d `axes`, each exact given the variances (after Flury and Gautschi 1986).

    Components from `first` to `last` use them. Line ``k * d + p`` of `images` is scatter k times axis p, and `spectra`
    are the scatters along the axes. Returns the objective's fall.
    """
    d, fall, offs, precisions = len(axes), 0.0, np.zeros(last), np.zeros(variances.shape)
    # Common axes pull on each other, and the more so the more they are. Overshooting then settles them sooner.
    relaxation = 1 + 0.8 * max(1 - 6 / d, 0)
    for k in range(first, last):
        for p in range(d):
            precisions[k, p] = 1 / variances[k, p]
    for p in range(d - 1):
        for q in range(p + 1, d):
            # Turning by t changes the objective by a (cos 2t - 1) + b sin 2t.
            a = b = 0.0
            for k in range(first, last):
                offs[k], contrast = dot(images, k * d + p, axes, q, axes.shape[1]), precisions[k, p] - precisions[k, q]
                a += contrast * (spectra[k, p] - spectra[k, q]) / 2
                b += contrast * offs[k]
            if a < 0 and b * b < -1e-11 * a:
                continue
            radius = math.sqrt(a * a + b * b)
            if not radius - a > 0:
                continue
            tangent = -b / (radius - a)
            fall -= b * tangent
            if last - first > 1 and abs(tangent) < 0.2:
                tangent *= relaxation
            cosine = 1 / math.sqrt(1 + tangent * tangent)
            sine = tangent * cosine
            turn_lines(axes, p, q, cosine, sine)
            for k in range(first, last):
                turn_lines(images, k * d + p, k * d + q, cosine, sine)
                upper, lower, cross = spectra[k, p], spectra[k, q], 2 * cosine * sine * offs[k]
                spectra[k, p] = cosine * cosine * upper + sine * sine * lower + cross
                spectra[k, q] = cosine * cosine * lower + sine * sine * upper - cross
    return fall


@internal
def _oriented(
    scatters: np.ndarray, counts: np.ndarray, volume: int, shape: int, axes: np.ndarray, out: np.ndarray
) -> None:
    """EEV, VEV (own axes, one shape) and EVE, VVE (common axes, own shapes), improving on the given `axes`."""
    components, d, _ = scatters.shape
    size = 0.0
    for j in range(d):
        size += abs(axes[0, 0, j])
    for k in range(0 if size > 0 else len(axes)):
        assign(axes[k], transposed(eigh(scatters[k] if shape == EQUAL else _pool(scatters, counts))[1]))
    spectra, images, fall = np.zeros((components, d)), aligned(components * d, whole_vectors(d)), math.inf
    turned = aligned(len(axes) * d, whole_vectors(d))
    for k in range(components):
        first = k % len(axes) * d
        pad(axes[k % len(axes)], turned[first : first + d])
        multiply(axes[k % len(axes)], scatters[k], images[k * d : (k + 1) * d])
        for j in range(d):
            spectra[k, j] = dot(images, k * d + j, turned, first + j, turned.shape[1])
    for sweep in range(_SWEEPS + 1):
        variances = _fit_spectra(spectra, counts, volume, shape)
        if sweep == _SWEEPS or not fall > 1e-3:
            break
        fall = 0.0
        for owner in range(len(axes)):
            fall += _rotate(
                images,
                spectra,
                variances,
                turned[owner * d : (owner + 1) * d],
                owner,
                owner + 1 + components - len(axes),
            )
    for owner in range(len(axes)):
        assign(axes[owner], turned[owner * d : (owner + 1) * d])
    scaled = np.empty((d, d))
    for k in range(components):
        for m in range(d):
            deviation = math.sqrt(variances[k, m])
            for i in range(d):
                scaled[m, i] = deviation * axes[k % len(axes), m, i]
        multiply(transposed(scaled), scaled, out[k])


@compiled
def fit_covariances(
    scatters: np.ndarray, counts: np.ndarray, volume: int, shape: int, orientation: int, axes: np.ndarray
) -> np.ndarray:
    """The best covariances of a structure, in the shape of `scatters`. Where none exist they are not positive definite.

    Parameters
    ----------
    scatters : (K, d, d) array, or (K, d, 1) for a diagonal structure
    counts : (K,) array
    volume, shape, orientation : IDENTITY, EQUAL or VARYING
    axes : (K, d, d) array for EEV and VEV, (1, d, d) for EVE and VVE, otherwise unused
        The last step's axes, one to a line, or zeros at first. They are updated in place.
    """
    components, d, width = scatters.shape
    if d == 0:
        return scatters
    if orientation == IDENTITY:
        return _fit_spectra(scatters.reshape((components, d)), counts, volume, shape).reshape((components, d, 1))
    out = np.zeros((components, d, width))
    if shape != orientation:
        _oriented(scatters, counts, volume, shape, axes, out)
    elif shape == EQUAL:
        _proportional(scatters, counts, volume, out)
    else:
        _free(scatters, counts, volume, out)
    return out
