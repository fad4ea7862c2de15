"""Undoing label switching, by matching whole components to common pivots.

This is the relabelling of Stephens (1997): each draw is permuted to minimise the Kullback-Leibler
divergence of its weighted components from the pivots, and the pivots are then refitted to the draws.
"""

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayesmix.mixture.records import Mixture

type Pivots = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def modal_count(draws: Mixture) -> int:
    """The most frequent number of clusters."""
    return int(np.bincount(draws.counts).argmax())


def permuted(draws: Mixture, order: np.ndarray) -> Mixture:
    """The draws with their components in this order (draws, components)."""
    return draws.take(np.arange(len(order))[:, None], order)


def _levels(draws: Mixture) -> np.ndarray:
    return draws.means[..., :0] if draws.levels is None else draws.levels


def _pivots(clusters: Mixture) -> Pivots:
    """The weighted components closest to aligned draws, by decreasing weight."""
    weights = clusters.weights.mean(axis=0)
    shares = clusters.weights / clusters.weights.sum(axis=0)
    means = np.einsum("sk,ski->ki", shares, clusters.means)
    gaps = clusters.means - means
    covariances = np.einsum("sk,skij->kij", shares, clusters.covariances)
    covariances += np.einsum("ski,skj->kij", shares[..., None] * gaps, gaps)
    order, levels = np.argsort(-weights, kind="stable"), np.einsum("sk,skl->kl", shares, _levels(clusters))
    return weights[order], means[order], covariances[order], levels[order]


def _orders(draws: Mixture, pivots: Pivots) -> np.ndarray:
    """For each draw, the components that match the pivots, then the others in the order they had."""
    weights, means, covariances, levels = pivots
    weights, components = np.clip(weights, 1e-12, 1 - 1e-12), draws.weights.shape[1]
    deviations = np.sqrt(np.diagonal(covariances, axis1=1, axis2=2))
    units = deviations[:, :, None] * deviations[:, None, :]
    precisions = np.linalg.pinv(covariances / units, hermitian=True) / units
    log_dets = np.linalg.slogdet(covariances / units)[1] + 2 * np.log(deviations).sum(axis=1)
    costs = np.einsum("jab,skab->sjk", precisions, draws.covariances, optimize=True)
    for j, (mean, precision) in enumerate(zip(means, precisions, strict=True)):
        gaps = draws.means - mean
        costs[:, j] += (gaps @ precision * gaps).sum(axis=-1) + log_dets[j] - log_dets.mean() - 2 * np.log(weights[j])
    costs -= 2 * np.log(levels.clip(1e-300)) @ _levels(draws).mT
    own = draws.weights[:, None, :]
    costs = own * costs / 2 - (1 - own) * np.log1p(-weights)[:, None]
    # A draw with surplus clusters leaves some out. There the cost is per unit of weight, or the lightest would be kept.
    surplus = (draws.counts > len(weights))[:, None, None]
    costs = np.nan_to_num(np.where(surplus, costs / np.maximum(own, 1e-300), costs), nan=1e100, posinf=1e100)
    # In most draws each pivot has a different nearest cluster, and then nothing is left to solve.
    chosen = np.where(np.arange(components) < draws.counts[:, None, None], costs, np.inf).argmin(axis=2)
    ranks = np.tile(np.arange(components) + components, (len(costs), 1))
    clear = (np.diff(np.sort(chosen), axis=1) > 0).all(axis=1)
    ranks[np.flatnonzero(clear)[:, None], chosen[clear]] = np.arange(len(weights))
    for s, count in zip(np.flatnonzero(~clear), draws.counts[~clear], strict=True):
        places, matched = linear_sum_assignment(costs[s, :, :count])
        ranks[s, matched] = places
        if count < len(weights):
            ranks[s, count : len(weights)] = np.setdiff1d(np.arange(len(weights)), places)
    return np.argsort(ranks)


def alignment(draws: Mixture, count: int, keep_numbers: bool = False) -> np.ndarray:
    """The order (draws, components) in which a position means the same cluster in every draw with ``count`` clusters.

    Those clusters come first: any of known labels, and then by decreasing mean weight, or with `keep_numbers` by the
    positions that they mostly had. Other draws are matched to them as far as their own count allows. Surplus components
    follow by decreasing weight.
    """
    original, by_weight = draws, np.lexsort((-draws.weights, draws.sizes == 0), axis=1)
    draws = permuted(original, by_weight)
    chosen = np.flatnonzero(draws.counts == count)
    sample = draws.take(chosen[np.linspace(0, len(chosen) - 1, min(500, len(chosen))).astype(int)], slice(count))
    pivots, orders = _pivots(sample.take([len(sample.weights) // 2])), None
    for _ in range(20):
        orders, before = _orders(sample, pivots), orders
        pivots = _pivots(permuted(sample, orders))
        if np.array_equal(orders, before):
            break
    orders = _orders(draws, pivots)
    ranks = -np.take_along_axis(draws.weights, orders, axis=1)[chosen, :count].mean(axis=0)
    orders = np.take_along_axis(by_weight, orders, axis=1)
    if keep_numbers:
        ranks = linear_sum_assignment(-(orders[chosen, :count, None] == np.arange(orders.shape[1])).sum(axis=0))[1]
    if draws.coding and (groups := draws.coding.header.groups):
        names = original.take(chosen[:1, None], orders[chosen[:1], :count]).names
        ranks = np.where(
            [name in groups for name in names], [[*groups, None].index(name) - 1e6 for name in names], ranks
        )
    orders[:, :count] = orders[:, np.argsort(ranks, kind="stable")]
    return orders


def align(draws: Mixture, count: int, keep_numbers: bool = False) -> Mixture:
    """The draws in their `alignment`."""
    return permuted(draws, alignment(draws, count, keep_numbers))


def given_count(draws: Mixture, count: int) -> Mixture:
    """The clusters of the draws that have ``count`` of them, aligned. ``draws`` are aligned on their modal count."""
    chosen = draws.counts == count
    if not chosen.any():
        raise ValueError(f"No draw has n_clusters={count}. Choose one of {np.unique(draws.counts).tolist()}.")
    subset = draws.take(chosen)
    return (subset if count == modal_count(draws) else align(subset, count)).take(slice(None), slice(count))
