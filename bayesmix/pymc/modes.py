"""From EM's labels to the modes of a user's model."""

from collections.abc import Iterator
from itertools import combinations, permutations

import numpy as np

from bayesmix.core.deadline import out_of_time
from bayesmix.mixture.matching import paired, shared_rows
from bayesmix.pymc.flat import FlatModel
from bayesmix.sampling.target import scaled

type Numbering = tuple[int, ...]  # The model's component for each of a partition's clusters

_CLEAR = 1.0  # Nats by which a numbering of the clusters must beat the one by decreasing size.


def climb(flat: FlatModel, point: np.ndarray) -> tuple[float, np.ndarray]:
    """The highest log density near a point, and where it is. Hyperparameters stay as they are.

    The scales change on the way up, so they are measured again for as long as that gains height.
    """
    height = flat(point)[0]
    for _ in range(10):
        target = scaled(flat, point, flat.direct)
        before, height = height, target.climb(tolerance=0.01)
        point = target.start
        if not height - before > 0.05 or out_of_time():
            break
    return height, point


def _finite_start(flat: FlatModel, rng: np.random.Generator) -> np.ndarray:
    """PyMC's initial point. That makes the components alike, which a constraint on their order forbids."""
    for spread in np.r_[0, np.geomspace(0.01, 1, 200)]:
        point = flat.start + spread * rng.standard_normal(len(flat.start))
        if flat(point)[0] > -np.inf:
            return point
    raise ValueError(
        "The model's log density or its gradient is not finite at or near its initial point. model.debug() shows "
        "where; give that variable an initval."
    )


def _renumbered(labels: np.ndarray, numbering: Numbering | np.ndarray) -> np.ndarray:
    return np.where(labels >= 0, np.array(numbering)[labels], -1)


def _neighbours(numbering: Numbering) -> Iterator[Numbering]:
    """All numberings of up to three clusters, and of more those that exchange two."""
    if len(numbering) <= 3:
        yield from permutations(numbering)
        return
    for first, second in combinations(numbering, 2):
        exchange = {first: second, second: first}
        yield tuple(exchange.get(number, number) for number in numbering)


def _best_numbering(flat: FlatModel, labels: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The labels numbered as the model prefers, since its priors may tell the components apart; and their mode."""

    def tried(numbering: Numbering) -> tuple[float, np.ndarray]:
        with flat.given(_renumbered(labels, numbering)):
            return climb(flat, start)

    sizes = np.bincount(labels[labels >= 0], minlength=flat.count)
    best = tuple(np.argsort(np.argsort(-sizes, kind="stable")).tolist())
    height, mode = tried(best)
    seen = {best}
    while True:
        rivals = {other: tried(other) for other in _neighbours(best) if other not in seen and not out_of_time()}
        seen |= set(rivals)
        rival = max(rivals, key=lambda numbering: rivals[numbering][0], default=None)
        if rival is None or rivals[rival][0] < height + _CLEAR:
            return _renumbered(labels, best), mode
        best = rival
        height, mode = rivals[rival]


def find_modes(
    flat: FlatModel, partitions: list[np.ndarray], rng: np.random.Generator
) -> list[tuple[float, np.ndarray]]:
    """A mode of the model with its height, for each partition (n,). Clusters that share rows share a number."""
    reference, reference_mode = _best_numbering(flat, partitions[0], _finite_start(flat, rng))
    found = []
    for labels in partitions:
        _, numbering = paired(shared_rows(labels, reference, (flat.count, flat.count)))
        with flat.given(_renumbered(labels, numbering)):
            _, point = climb(flat, reference_mode)
        found.append(climb(flat, point))
    return found
