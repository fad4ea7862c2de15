"""Modes and sweeps in the form that the jump step takes."""

from collections.abc import Sequence

import numpy as np

from bayesmix.bayes.density.records import Modes, Sweep


def likeliest(memberships: np.ndarray, noise: int) -> np.ndarray:
    """Each row's likeliest cluster, or `noise` if more than that cluster's share is lacking from its `memberships`."""
    is_noise = 1 - memberships.sum(axis=1) > memberships.max(axis=1)
    return np.where(is_noise, noise, memberships.argmax(axis=1))


def modes_of(
    memberships: Sequence[np.ndarray],
    distances: Sequence[np.ndarray] = (),
    centers: Sequence[np.ndarray] = (),
    has_background: bool = False,
) -> Modes:
    """The record of membership probabilities (n, count) for each mode, blurred so that no label is out of reach.

    If the model `has_background`, what a row's probabilities lack of one is its share of that.
    """
    count, n = len(memberships), len(memberships[0]) if memberships else 0
    most = max((table.shape[1] for table in memberships), default=0)
    labels, delegates = np.zeros((count, n), np.int64), np.full((count, most), -1)
    shares, rarity = np.zeros((count, n, most + 1)), np.zeros(n)
    for mode, table in enumerate(memberships):
        blur, clusters = 0.1 / table.size, table.shape[1]
        shares[mode, :, :clusters] = table + blur
        if has_background:
            shares[mode, :, -1] = np.maximum(1 - table.sum(axis=1), 0) + blur
        shares[mode] /= shares[mode].sum(axis=1, keepdims=True)
        labels[mode], delegates[mode, :clusters] = shares[mode].argmax(axis=1), table.argmax(axis=0)
        rarity = np.maximum(rarity, table @ (1 / table.sum(axis=0).clip(1)))
    padded = np.zeros((count, n, most if distances else 0))
    for target, table in zip(padded, distances, strict=False):
        target[:, : table.shape[1]] = table
    return Modes(labels, shares, padded, delegates, np.array(centers) if centers else np.zeros((0, 0, 0)), rarity)


NO_MODES = modes_of([])


def sweep_of(
    collapsed: bool = False, power: float = 1.0, splits: int = 4, mode_jumps: int = 1, modes: Modes = NO_MODES
) -> Sweep:
    """A sweep that keeps no record of the memberships."""
    return Sweep(bool(collapsed), float(power), 0.0, int(splits), int(mode_jumps), modes, np.zeros((0, 0)))
