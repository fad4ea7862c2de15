"""A mode that a chain has held, as the membership probabilities around one of its draws."""

from typing import NamedTuple, Self

import numpy as np

from bayesmix.bayes.density.coordinates import to_state
from bayesmix.bayes.density.records import TAIL, ScaledPrior, State
from bayesmix.bayes.inference.starts import holds_rows, observed
from bayesmix.bayes.jump.modes import likeliest, sweep_of
from bayesmix.bayes.jump.regions import FINE, differences
from bayesmix.bayes.jump.step import NOT_HELD, jump
from bayesmix.data.chunk import Chunk


class Stay(NamedTuple):
    """A draw's `vector` and slot `sizes`, and the `share` of its chain's recent draws that have as many clusters."""

    vector: np.ndarray
    sizes: np.ndarray
    share: float


class Visit(NamedTuple):
    """A mode that a chain has held.

    Attributes
    ----------
    memberships : (n, count) array
    distances : (n, count) array or None
        The rows' squared distances, under Student's t.
    center : (d, d) array
        The typical covariance.
    share : float
        Of that chain's recent draws, those with as many clusters. It is 0 for a mode that only EM has found.
    """

    memberships: np.ndarray
    distances: np.ndarray | None
    center: np.ndarray
    share: float

    def is_like(self, other: Self) -> bool:
        """Whether there is no region that the two divide in different ways."""
        count = self.memberships.shape[1]
        if other.memberships.shape[1] != count:
            return False
        first, second = (likeliest(visit.memberships, count) for visit in (self, other))
        return bool(differences(first, second, count, FINE).max() < 0)


def _distances(states: list[State], slots: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The rows' squared distances (n, count) from some slots' mean clusters. An incomplete row gets d in every mode."""
    means = np.mean([state.means[slots] for state in states], axis=0)
    precisions = []
    for state in states:
        axes, volumes = state.axes[slots], np.exp(state.log_volumes[slots])
        precisions.append(axes @ state.inverse_shapes[slots] @ axes.mT / volumes[:, None, None])
    gaps = columns - means[..., None]
    squares = (gaps * (np.mean(precisions, axis=0) @ gaps)).sum(axis=1)
    return np.nan_to_num(np.abs(squares), nan=len(columns)).T


def survey(prior: ScaledPrior, rows: Chunk, stay: Stay, sweeps: int, rng: np.random.Generator) -> Visit | None:
    """The mode around a draw, from so many sweeps that move single rows only. None if every row is noise.

    A sweep weighs each row given all the others, so the memberships are not swayed by the row's own label.
    """
    vector, sizes, share = stay
    totals = np.zeros((rows.stop, prior.slots + 1))
    plan = sweep_of(holds_rows(prior, rows.stop), splits=0, mode_jumps=0)._replace(memberships=totals)
    path = jump(prior, vector, sizes, observed(prior, rows), np.ones(sweeps, np.int64), plan, NOT_HELD, rng)
    is_cluster = np.isin(range(prior.slots), totals.argmax(axis=1))
    if not is_cluster.any() or not np.isfinite(totals).all():
        return None
    is_cluster[: prior.named] = True
    slots = np.flatnonzero(is_cluster)
    memberships = totals[:, slots] / (totals[:, slots].sum(axis=1) + totals[:, -1]).clip(1e-300)[:, None]
    states = [to_state(prior, vector) for vector in path.vectors]
    distances = _distances(states, slots, rows.columns) if prior.hyper[TAIL].learnt else None
    return Visit(memberships, distances, np.mean([state.center for state in states], axis=0), share)
