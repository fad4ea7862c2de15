"""The built-in model's schedule: which moves the chains make, from their starts to the draws that are kept.

Every move leaves the posterior unchanged. What a phase's moves are, and how often they are made, is decided from the
draws before it, and so is fixed while draws are kept.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesmix.bayes.density.log_density import log_likelihood
from bayesmix.bayes.draws import Run
from bayesmix.bayes.inference.catalogue import Catalogue, later_half
from bayesmix.bayes.inference.chain import JumpSteps, MixtureChain, Transition, posterior_of
from bayesmix.bayes.inference.darts import Darts, find_darts
from bayesmix.bayes.inference.effort import Effort, is_creeping, nuts_spacing
from bayesmix.bayes.inference.renaming import Renaming
from bayesmix.bayes.inference.starts import chain_labels, draw_start, suggestions_for
from bayesmix.bayes.priors import Priors
from bayesmix.core.deadline import keeping_deadline, out_of_time, share_of_time
from bayesmix.core.parallel import threads
from bayesmix.core.thresholds import CATCH_UP_LEAD
from bayesmix.data.prepare import Data
from bayesmix.sampling.driver import STAGE_SHARE, Runner, drive
from bayesmix.sampling.moves import Move, Phase, Record
from bayesmix.sampling.starts import labels_from

_NARROW = 20  # Up to this many columns, several jump steps are one call. Longer calls would keep Ctrl-C waiting.
# On small tables the work is mostly Python, and threads that pass the GIL back and forth are slower than taking turns.
_THREADED_START_ROWS = 1000
_THREADED_NUTS_CELLS = 200_000  # Rows x columns x components


class Overrides(NamedTuple):
    """Choices that are made for the schedule. It measures the need for each one that is left at None.

    Attributes
    ----------
    nuts_every, sweep_every : int
        The draws from one NUTS transition, or from one sweep over the labels, to the next.
    suggestions : bool
        Whether EM's fits join the catalogue of modes.
    catch_up : bool
        Whether the chains are moved to EM's best fit in warm-up.
    darts : bool
        Whether darts are thrown, if any mode suits them.
    ridges : bool
        Whether the mass matrix is stretched along any ridges between clusters.
    """

    nuts_every: int | None = None
    sweep_every: int | None = None
    suggestions: bool | None = None
    catch_up: bool | None = None
    darts: bool | None = None
    ridges: bool | None = None


def _chosen[T](override: T | None, measured: T) -> T:
    return measured if override is None else override


def _start_chains(priors: Priors, data: Data, count: int, workers: int, rng: np.random.Generator) -> list[MixtureChain]:
    """So many chains, each at a start of its own."""
    prior, streams = priors.record(), rng.spawn(count)
    d, n = data.columns.shape

    def start(chain: int) -> tuple[np.ndarray, np.ndarray]:
        labels = chain_labels(priors, data, chain, count, streams[chain])
        return draw_start(prior, data, labels, streams[chain])

    with share_of_time(STAGE_SHARE), threads(workers if n > _THREADED_START_ROWS else 1) as mapper:
        starts = [start(0)]  # This compiles, here where Ctrl-C is heard.
        starts += keeping_deadline(mapper)(start, range(1, count))
    if n * (d + len(data.codes)) * prior.slots < _THREADED_NUTS_CELLS:
        posteriors = [posterior_of(prior, data.chunk)] * count
    else:
        posteriors = [posterior_of(prior, data.chunk) for _ in range(count)]
    return [
        MixtureChain(posterior, prior, data.chunk, own, stream)
        for posterior, own, stream in zip(posteriors, starts, streams, strict=True)
    ]


def _price_of_count(priors: Priors, data: Data, present: int, offered: int) -> float:
    """The log-likelihood that another count has to gain, with the doubt given to the present one.

    A cluster that is added pays BIC's full price. One that is removed saves only that of its mean and weight, since the
    prior may pool its covariance with the others.
    """
    d, n = data.columns.shape
    if offered > present:
        extra = priors.structure.n_parameters(offered, d) - priors.structure.n_parameters(present, d)
        extra += (offered - present) * (data.coding.n_parameters if data.coding else 0)
    else:
        extra = (offered - present) * (d + 1)
    return extra * np.log(n) / 2


class MixtureSchedule:
    """The stages of a fit, and what they have learnt so far.

    Attributes
    ----------
    catalogue : Catalogue
    effort : Effort
    darts : Darts or None
        That move, while it is in use.
    """

    def __init__(
        self,
        priors: Priors,
        data: Data,
        *,
        chains: int,
        tune: int,
        draws: int,
        workers: int,
        rng: np.random.Generator,
        overrides: Overrides,
    ) -> None:
        self.priors, self.prior, self.data, self.n = priors, priors.record(), data, data.columns.shape[1]
        self.tune, self.draws, self.rng, self.overrides = tune, draws, rng, overrides
        self.tuning_draws = 2 * tune // 5
        self.chains = _start_chains(priors, data, chains, workers, rng)
        self.catalogue = Catalogue(priors, data)
        self.effort = Effort.exploring(self.n, priors.partition.infers_count)
        self.renaming = Renaming.of(self.prior, data.chunk)
        self.darts: Darts | None = None

    def planned_draws(self, is_extension: bool) -> int:
        """A chain's draws in the first run or in an extension."""
        return self.draws + (self.tuning_draws if is_extension else self.tune)

    def warm_up(self, runner: Runner) -> Phase:
        """Let the chains explore alone, bring them to the modes that matter, and tune NUTS there."""
        self._consult_em(runner.workers)
        explored = runner.warm(self._phase(self.tune - self.tuning_draws, self.effort))
        self.catalogue = self.catalogue.after(explored)
        recent_sizes = self._catch_up(explored)
        self.darts = self._darts_if_needed(is_creeping(explored), recent_sizes)
        gibbs_runs = [explored, self._settle(runner)] if self.darts else [explored]
        self._space_nuts(gibbs_runs)
        tuned = self._tune_nuts(runner, ridges=any(map(is_creeping, gibbs_runs)))
        self._space_sweeps(tuned)
        self._drop_idle_darts()
        return self._phase(self.draws, self.effort, self.darts, tuning=False)

    def extend(self, runner: Runner, earlier: Record) -> Phase:
        """Chains that have not converged have shown their need for every remedy."""
        self.effort = self.effort.tripled()
        self.catalogue = self.catalogue.after(earlier)
        self.darts = self._find_darts()
        if self.darts:
            self._settle(runner)
        self._tune_nuts(runner, ridges=True)
        return self._phase(self.draws, self.effort, self.darts, tuning=False)

    def _phase(self, draws: int, effort: Effort, darts: Darts | None = None, tuning: bool | None = None) -> Phase:
        """The moves of some draws. Unless it is said whether NUTS is `tuning`, there is no NUTS."""
        every = effort.nuts_every
        # These need the sizes that were drawn with the vector, so they come before NUTS.
        moves: list[Move] = [move._replace(every=every) for move in (darts, self.renaming) if move]
        if tuning is not None:
            moves.append(Transition(every, tuning))
        batch = every if self.prior.d <= _NARROW else 1
        moves.append(JumpSteps(batch, effort.sweeps, effort.sweep_every, self.catalogue.for_mode_jumps()))
        return Phase(draws, moves)

    def _consult_em(self, workers: int) -> None:
        """Add EM's fits to the catalogue, for a few percent of the fit's time.

        A split seldom lands on a small cluster inside a large one, or parts two that overlap. Chains that all miss such
        a mode look as if they had converged, so their draws cannot show the need for this.
        """
        if _chosen(self.overrides.suggestions, self.priors.partition.infers_count) and not out_of_time():
            with share_of_time(STAGE_SHARE):
                suggestions = suggestions_for(self.priors, self.data, self.rng, workers)
            self.catalogue = self.catalogue._replace(suggestions=suggestions)

    def _catch_up(self, explored: Record) -> list[np.ndarray]:
        """Move each chain that is clearly behind EM's best fit to it, and return the sizes that each has lately had.

        A typical covariance that was learnt from broad clusters vetoes every move that would add a far narrower one.
        And among very many rows, the pieces of one cluster are slow to merge.
        """
        leader, recent_sizes = self.catalogue.leader, list(later_half(explored["sizes"]))
        if leader is None or not explored["sizes"].size:
            return recent_sizes
        heights = later_half(explored["total_log_likelihood"]).max(axis=1)
        for place, chain in enumerate(self.chains):
            vector, sizes = draw_start(self.prior, self.data, labels_from(leader, chain.rng), chain.rng)
            lead = log_likelihood(self.prior, vector, chain.rows.chunk, chain.rows.offsets)[0] - heights[place]
            price = _price_of_count(self.priors, self.data, int(np.count_nonzero(chain.sizes)), leader.shape[1])
            if _chosen(self.overrides.catch_up, lead > price + CATCH_UP_LEAD):
                chain.vector, chain.sizes = vector, sizes
                recent_sizes[place] = sizes[None]
        return recent_sizes

    def _find_darts(self) -> Darts | None:
        if self.overrides.darts is False or out_of_time():
            return None
        with share_of_time(STAGE_SHARE):
            return find_darts(self.prior, self.data, self.catalogue.for_darts(), self.rng)

    def _darts_if_needed(self, creeping: bool, recent_sizes: list[np.ndarray]) -> Darts | None:
        """Darts, where clusters overlap and Gibbs steps creep or miss a mode that the evidence does not rule out."""
        if self.overrides.darts or (creeping and self.catalogue.has_overlap):
            return self._find_darts()
        if not (self.catalogue.has_overlap and self.catalogue.is_missed(recent_sizes)):
            return None
        darts = self._find_darts()
        if darts is None or darts.has_rivals:
            return darts
        counts = {np.count_nonzero(self.catalogue.sizeable(chain.sizes)) for chain in self.chains}
        return None if counts == {darts.best.prior.slots} else darts

    def _settle(self, runner: Runner) -> Record:
        """Let the chains take up each other's modes by darts, and then show how fast Gibbs steps move there."""
        runner = runner.uncounted()
        with share_of_time(STAGE_SHARE):
            runner.run(self._phase(self.tuning_draws // 5, self.effort._replace(nuts_every=1), self.darts))
            return runner.run(self._phase(self.tuning_draws // 2, self.effort))

    def _space_nuts(self, gibbs_runs: list[Record]) -> None:
        """Only runs without NUTS can show the need for it."""
        spacing = min(nuts_spacing(record, self.n) for record in gibbs_runs)
        self.effort = self.effort._replace(nuts_every=_chosen(self.overrides.nuts_every, spacing))

    def _tune_nuts(self, runner: Runner, ridges: bool) -> Record:
        """Fit each chain's mass matrix, and tune its step size."""
        for chain in self.chains:
            chain.fit_metric(ridges=_chosen(self.overrides.ridges, ridges) and not out_of_time())
        return runner.warm(self._phase(self.tuning_draws, self.effort.tuning(), self.darts, tuning=True))

    def _space_sweeps(self, tuned: Record) -> None:
        """Whether the count holds is best judged last, when the chains have shared their modes."""
        effort = self.effort.sampling(tuned, self.n, self.priors.partition.infers_count)
        self.effort = effort._replace(sweep_every=_chosen(self.overrides.sweep_every, effort.sweep_every))

    def _drop_idle_darts(self) -> None:
        """Once the chains are at the only mode that matters, NUTS moves them along it."""
        if self.darts and not _chosen(self.overrides.darts, self.darts.has_rivals):
            self.darts = None


def sample_nuts(schedule: MixtureSchedule, *, target_accept: float, workers: int, progress: bool) -> Iterator[Run]:
    """Yield ever more thorough runs by this schedule, with their log-likelihoods in the user's units."""
    for statistics in drive(schedule, target_accept=target_accept, workers=workers, progress=progress):
        vectors, sizes = statistics.pop("vector"), statistics.pop("sizes")
        statistics["total_log_likelihood"] = statistics["total_log_likelihood"] + schedule.data.log_jacobian
        statistics["last_size"] = sizes[..., -1]
        yield Run(vectors, sizes, statistics)
