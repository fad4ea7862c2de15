"""The one catalogue of modes: those that the chains have visited, and those that EM suggests.

It serves every remedy for a chain that misses a mode. Mode jumps propose whole partitions from it, darts aim at normal
approximations to its modes, and in warm-up a chain that is far behind its leader is moved there.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from bayesmix.bayes.components import has_background
from bayesmix.bayes.density.coordinates import layout_of
from bayesmix.bayes.density.records import TAIL, Modes
from bayesmix.bayes.draws import mixture_of
from bayesmix.bayes.jump.modes import modes_of
from bayesmix.bayes.priors import Priors
from bayesmix.core.thresholds import CONTENDING_LAG, OVERLAP_ROWS
from bayesmix.data.prepare import Data
from bayesmix.mixture.predictor import Predictor
from bayesmix.mixture.records import Mixture
from bayesmix.posterior.alignment import align
from bayesmix.sampling.moves import Record
from bayesmix.sampling.starts import Suggestion, are_alike

_MOST_MODES = 8
_MOST_CELLS = 20_000_000  # Rows x components x modes
_DRAWS = 60  # Averaged for each mode


def later_half(draws: np.ndarray) -> np.ndarray:
    """Of an array (chains, draws, ...), the draws by which the chains may have left their starts behind."""
    return draws[:, draws.shape[1] // 2 :]


class Visit(NamedTuple):
    """A mode that a chain has held.

    Attributes
    ----------
    memberships : (n, count) array
    distances : (n, count) array or None
        The rows' squared distances, under Student's t.
    share : float
        Of that chain's recent draws. It is 0 for a mode that only EM has found.
    """

    memberships: np.ndarray
    distances: np.ndarray | None = None
    share: float = 0.0


def _distances(clusters: Mixture, columns: np.ndarray) -> np.ndarray:
    """The rows' squared distances (n, count) from the mean clusters. An incomplete row gets d in every mode."""
    _, (means,), (covariances,), _ = clusters.mean().arrays
    squares = []
    for mean, covariance in zip(means, covariances, strict=True):
        gaps = columns - mean[:, None]
        squares.append((gaps * (np.linalg.pinv(covariance) @ gaps)).sum(axis=0))
    return np.nan_to_num(np.abs(squares), nan=len(columns)).T


def _doubtful_rows(memberships: np.ndarray) -> float:
    """How many rows are expected in another cluster than their likeliest."""
    return float((memberships.sum(axis=1) - memberships.max(axis=1)).sum())


def _stays(record: Record) -> list[tuple[float, int, np.ndarray, np.ndarray]]:
    """For each chain and each count that it held, longest first: its share, the count, some vectors and sizes."""
    stays = []
    for vectors, sizes in zip(later_half(record["vector"]), later_half(record["sizes"]), strict=True):
        counts = (sizes > 0).sum(axis=1)
        is_held = np.bincount(counts[counts > 0]) >= max(5, len(counts) / 50)
        for count in np.flatnonzero(is_held).tolist():
            chosen = np.flatnonzero(counts == count)
            spaced = chosen[:: -(-len(chosen) // _DRAWS)]
            stays.append((len(chosen) / len(counts), count, vectors[spaced], sizes[spaced]))
    return sorted(stays, key=lambda stay: -stay[0])


class Catalogue(NamedTuple):
    """The known modes of one posterior.

    Attributes
    ----------
    suggestions : sequence of Suggestion
        EM's fits, with its best first.
    visits : sequence of Visit
        The different modes in the chains' latest run, and before them EM's best fits that some chain seems to miss.
    """

    priors: Priors
    data: Data
    suggestions: Sequence[Suggestion] = ()
    visits: Sequence[Visit] = ()

    @property
    def leader(self) -> np.ndarray | None:
        """The memberships under EM's best fit."""
        return self.suggestions[0].memberships if self.suggestions else None

    @property
    def contenders(self) -> list[np.ndarray]:
        """The memberships under those of EM's fits that may have a share of the posterior."""
        return [suggestion.memberships for suggestion in self.suggestions if suggestion.lag < CONTENDING_LAG]

    @property
    def has_overlap(self) -> bool:
        """Whether many rows lie between the clusters of some mode. If not, moves on the labels suffice.

        A visit's rows count by its share of the draws, and a suggestion's by its odds against the best fit.
        """
        doubts = [_doubtful_rows(visit.memberships) * visit.share for visit in self.visits]
        doubts += [_doubtful_rows(fit.memberships) * np.exp(-fit.lag / 2) for fit in self.suggestions]
        return bool(max(doubts, default=0) >= OVERLAP_ROWS)

    def after(self, record: Record) -> Self:
        """The catalogue with the modes of this run in place of the earlier visits."""
        if not record["sizes"].size:
            return self
        prior, data, visits = self.priors.record(), self.data, []
        has_tails = prior.hyper[TAIL].learnt
        fewest = np.median((later_half(record["sizes"]) > 0).sum(axis=2), axis=1).min()
        if not has_tails:  # Under Student's t a mode jump needs distances, which a suggestion lacks.
            # Fits that BIC does not choose are often accidents, unless they have one covariance for all.
            sound = [fit.memberships for place, fit in enumerate(self.suggestions) if place == 0 or fit.is_tied]
            visits = [Visit(memberships) for memberships in sound if memberships.shape[1] > fewest]
        for share, count, vectors, sizes in _stays(record):
            if len(visits) >= min(_MOST_MODES, _MOST_CELLS // (data.columns.shape[1] * prior.slots)):
                break
            draws = mixture_of(prior, vectors, sizes, self.priors.coding)[0]
            clusters = align(draws, count).take(slice(None), slice(count))
            memberships = Predictor(clusters.in_users_units(data.transform)).probabilities(data.values)[:, :count]
            rivals = [visit.memberships for visit in visits if visit.memberships.shape[1] == count]
            if not any(are_alike(rival.argmax(axis=1), memberships.argmax(axis=1)) for rival in rivals):
                visits.append(Visit(memberships, _distances(clusters, data.columns) if has_tails else None, share))
        return self._replace(visits=visits)

    def for_mode_jumps(self) -> Modes:
        """The visits, as the jump step takes them."""
        prior = self.priors.record()
        distances = [visit.distances for visit in self.visits if visit.distances is not None]
        return modes_of([visit.memberships for visit in self.visits], prior.d, distances, has_background(prior))

    def for_darts(self) -> list[np.ndarray]:
        """The memberships of every mode."""
        suggested = [suggestion.memberships for suggestion in self.suggestions]
        visited = [visit.memberships for visit in self.visits]
        return [table for table in visited if not any(table is other for other in suggested)] + suggested

    def sizeable(self, sizes: np.ndarray) -> np.ndarray:
        """Sizes (..., slots) from the largest down, with 0 for a cluster of fewer rows than parameters.

        Such small ones come and go, and no dart can aim at them.
        """
        sizes = -np.sort(-sizes)
        return np.where(sizes >= layout_of(self.priors.record()).block, sizes, 0)

    def is_missed(self, recent_sizes: Sequence[np.ndarray]) -> bool:
        """Whether some chain has not lately been where another has ended, or where EM has a contender.

        `recent_sizes` has an array (draws, slots) for each chain. A draw is taken to be at a mode if it has as many
        sizeable clusters, each with at least half the rows. So a few stray rows do not pass for a large cluster.
        """
        by_chain = [self.sizeable(sizes) for sizes in recent_sizes if len(sizes)]
        modes = [draws[-1] for draws in by_chain] + [self.sizeable(table.sum(axis=0)) for table in self.contenders]
        for mode, draws in product(modes, by_chain):
            count = np.count_nonzero(mode)
            is_there = (np.count_nonzero(draws, axis=1) == count) & (draws[:, :count] >= mode[:count] / 2).all(axis=1)
            if not is_there.any():
                return True
        return False
