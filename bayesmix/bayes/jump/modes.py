"""Modes in the form that `bayesmix.bayes.jump.mode_jump` takes."""

from collections.abc import Sequence

import numpy as np

from bayesmix.bayes.density.records import Modes


def modes_of(
    memberships: list[np.ndarray], d: int = 0, distances: Sequence[np.ndarray] = (), has_background: bool = False
) -> Modes:
    """The record of membership probabilities (n, count) for each mode, blurred so that no label is out of reach.

    If the model `has_background`, what a row's probabilities lack of one is its share of that.
    """
    counts = np.array([table.shape[1] for table in memberships], dtype=np.int64)
    n, most = len(memberships[0]) if memberships else 0, counts.max(initial=0)
    shares, doubt, rarity = np.zeros((len(counts), n, most + 1)), np.zeros(n), np.zeros(n)
    for target, table in zip(shares, memberships, strict=True):
        blur = 0.1 / table.size
        target[:, : table.shape[1]] = table + blur
        if has_background:
            target[:, -1] = np.maximum(1 - table.sum(axis=1), 0) + blur
        target /= target.sum(axis=1, keepdims=True)
        sizes = table.sum(axis=0)
        smallness = np.where(sizes < d * d, d / (d + sizes).clip(1), 0)
        doubt = np.maximum(doubt, table * (1 - table) @ smallness)
        rarity = np.maximum(rarity, table @ (1 / sizes.clip(1)))
    padded = np.zeros((len(counts), n, most if distances else 0))
    for target, table in zip(padded, distances, strict=False):
        target[:, : table.shape[1]] = table
    return Modes(counts, shares, np.log(shares.clip(1e-300)), padded, doubt, rarity)
