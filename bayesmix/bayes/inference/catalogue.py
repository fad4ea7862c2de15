"""The one catalogue of modes: those that the chains have visited, and those that EM suggests.

It serves every remedy for a chain that misses a mode. Mode jumps exchange regions between its modes, darts aim at
normal approximations to them, and in warm-up a chain that is far behind its leader is moved there.
"""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from bayesmix.bayes.components import has_background
from bayesmix.bayes.density.coordinates import layout_of
from bayesmix.bayes.density.records import Modes
from bayesmix.bayes.inference.starts import draw_start
from bayesmix.bayes.inference.visits import Stay, Visit, survey
from bayesmix.bayes.jump.modes import modes_of
from bayesmix.bayes.priors import Priors
from bayesmix.core.deadline import out_of_time
from bayesmix.core.parallel import threads
from bayesmix.core.thresholds import CONTENDING_LAG, OVERLAP_ROWS
from bayesmix.data.prepare import Data
from bayesmix.posterior.counts import least_size
from bayesmix.sampling.moves import Record
from bayesmix.sampling.starts import Suggestion, labels_from

_MOST_MODES, _MOST_DART_MODES = 96, 8
_FIRST_SWEEPS, _MOST_SWEEPS = 4, 40  # That are averaged for a mode
_SWEPT_ROWS = 400_000  # Rows x sweeps x modes
_MOST_CELLS = 20_000_000  # Rows x components x modes


def later_half(draws: np.ndarray) -> np.ndarray:
    """Of an array (chains, draws, ...), the draws by which the chains may have left their starts behind."""
    return draws[:, draws.shape[1] // 2 :]


def _doubtful_rows(memberships: np.ndarray) -> float:
    """How many rows are expected in another cluster than their likeliest."""
    return float((memberships.sum(axis=1) - memberships.max(axis=1)).sum())


def _stays(record: Record) -> list[Stay]:
    """Draws that stand for where the chains have lately been.

    Each count that a chain held has at least one, and those come first. The more clusters there are, the more ways
    there are to divide the rows, and the more draws are taken.
    """
    stays = []
    for vectors, sizes in zip(later_half(record["vector"]), later_half(record["sizes"]), strict=True):
        counts = (sizes > 0).sum(axis=1)
        is_held = np.bincount(counts[counts > 0]) >= max(5, len(counts) / 50)
        for count in np.flatnonzero(is_held).tolist():
            chosen = np.flatnonzero(counts == count)
            share = len(chosen) / len(counts)
            wanted = min(math.ceil(share * max(2 * (count - 2), 1)), len(chosen))
            for turn, draw in enumerate(chosen[::-1][:: len(chosen) // wanted][:wanted]):
                stays.append(((turn / share, -share), Stay(vectors[draw], sizes[draw].astype(float), share)))
    return [stay for _, stay in sorted(stays, key=lambda ranked: ranked[0])]


class Catalogue(NamedTuple):
    """The known modes of one posterior.

    Attributes
    ----------
    suggestions : sequence of Suggestion
        EM's fits, with its best first.
    visits : sequence of Visit
        The different modes in the chains' latest run, and EM's best fits that some chain seems to miss.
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

    def after(self, record: Record, rng: np.random.Generator, workers: int = 1) -> Self:
        """The catalogue with the modes of this run in place of the earlier visits."""
        if not record["sizes"].size or out_of_time():
            return self
        prior, data = self.priors.record(), self.data
        is_sizeable = later_half(record["sizes"]) >= least_size(data.columns.shape[1])
        fewest = np.median(is_sizeable.sum(axis=2), axis=1).min()
        # Fits that BIC does not choose are often accidents, unless they have one covariance for all.
        sound = [fit.memberships for place, fit in enumerate(self.suggestions) if place == 0 or fit.is_tied]
        missed = [labels_from(memberships, rng) for memberships in sound if memberships.shape[1] > fewest]
        stays = [Stay(*draw_start(prior, data, labels, rng), share=0.0) for labels in missed] + _stays(record)
        stays = stays[: min(_MOST_MODES, _MOST_CELLS // (data.columns.shape[1] * prior.slots))]

        distinct: list[tuple[Stay, Visit]] = []
        for stay, visit in self._surveyed(stays, _FIRST_SWEEPS, rng, workers):
            same = [place for place, (_, known) in enumerate(distinct) if known.is_like(visit)]
            if not same:
                distinct.append((stay, visit))
            elif stay.share > distinct[same[0]][0].share:
                distinct[same[0]] = stay, visit
        if len(distinct) > 1:  # A jump loses by every error in its modes, so they are worth a closer look.
            sweeps = int(np.clip(_SWEPT_ROWS / (len(distinct) * data.columns.shape[1]), _FIRST_SWEEPS, _MOST_SWEEPS))
            distinct = self._surveyed([stay for stay, _ in distinct], sweeps, rng, workers)
        return self._replace(visits=[visit for _, visit in distinct])

    def _surveyed(
        self, stays: list[Stay], sweeps: int, rng: np.random.Generator, workers: int
    ) -> list[tuple[Stay, Visit]]:
        """Each of some draws with the mode around it."""
        prior, tasks = self.priors.record(), list(zip(stays, rng.spawn(len(stays)), strict=True))
        with threads(workers) as mapper:
            visits = list(mapper(lambda task: survey(prior, self.data.chunk, task[0], sweeps, task[1]), tasks))
        return [(stay, visit) for stay, visit in zip(stays, visits, strict=True) if visit is not None]

    def for_mode_jumps(self) -> Modes:
        """The visits, as the jump step takes them."""
        memberships, centers = [visit.memberships for visit in self.visits], [visit.center for visit in self.visits]
        distances = [visit.distances for visit in self.visits if visit.distances is not None]
        return modes_of(memberships, distances, centers, has_background(self.priors.record()))

    def for_darts(self) -> list[np.ndarray]:
        """The memberships of the modes that the chains held longest, and of EM's."""
        longest = sorted((visit for visit in self.visits if visit.share), key=lambda visit: -visit.share)
        visited = [visit.memberships for visit in longest[:_MOST_DART_MODES]]
        return visited + [suggestion.memberships for suggestion in self.suggestions]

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
