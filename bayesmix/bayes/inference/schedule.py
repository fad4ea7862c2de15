"""The built-in model's schedule: which moves the chains make, from their starts to the draws that are kept.

Every move leaves the posterior unchanged. What a phase's moves are, and how often they are made, is decided from the
draws before it, and so is fixed while draws are kept.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from bayesmix.bayes.density.coordinates import layout_of
from bayesmix.bayes.density.log_density import log_likelihood
from bayesmix.bayes.density.weights import keeps_slots_filled
from bayesmix.bayes.draws import Run
from bayesmix.bayes.inference.catalogue import Catalogue, later_half
from bayesmix.bayes.inference.chain import JumpSteps, MixtureChain, Transition, posterior_of
from bayesmix.bayes.inference.darts import Darts, find_darts
from bayesmix.bayes.inference.effort import Effort, is_calm, is_creeping, nuts_spacing
from bayesmix.bayes.inference.renaming import Renaming
from bayesmix.bayes.inference.starts import chain_labels, draw_start, holds_rows, lean_suggestions, suggestions_for
from bayesmix.bayes.jump.modes import sweep_of
from bayesmix.bayes.priors import Priors
from bayesmix.core.deadline import keeping_deadline, out_of_time, share_of_time
from bayesmix.core.parallel import threads
from bayesmix.core.thresholds import CATCH_UP_LEAD, MAX_AT_TRUNCATION
from bayesmix.data.prepare import Data
from bayesmix.sampling.driver import STAGE_SHARE, Runner, drive
from bayesmix.sampling.extensions import TooFewComponents
from bayesmix.sampling.moves import Move, Phase, Record
from bayesmix.sampling.starts import labels_from

_FIRST_POWER = 0.5  # Of the sweeps in an annealed warm-up
_MOST_MODE_JUMPS = 4  # In a sweep. So many cost about as much as the rest of it.
_FEW_CLUSTERS = 6  # Up to so many, a chain may have missed groups that a lean structure shows.
_MOST_WORK = 6e7  # Rows x components x squared columns x sweeps of one draw. An extension then takes about two minutes.
_WORKED_ROWS = 1000  # More rows are allowed more time.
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
    collapsed : bool
        Whether the sweeps integrate conjugate full covariances out.
    """

    nuts_every: int | None = None
    sweep_every: int | None = None
    suggestions: bool | None = None
    catch_up: bool | None = None
    darts: bool | None = None
    ridges: bool | None = None
    collapsed: bool | None = None


def _chosen[T](override: T | None, measured: T) -> T:
    return measured if override is None else override


def _annealed(phase: Phase, **start: float) -> Phase:
    """A phase of warm-up whose sweeps `start` with another power or slack, and are exact from halfway on."""
    *others, steps = phase.moves
    assert isinstance(steps, JumpSteps)
    plan: Any = steps.plan
    return phase._replace(moves=[*others, steps._replace(plan=plan._replace(**start), annealed=phase.draws // 2)])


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
    may_widen : bool
        Whether to raise `TooFewComponents` as soon as the warm-up shows the truncation to be too low.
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
        may_widen: bool = False,
    ) -> None:
        self.may_widen = may_widen
        self.priors, self.prior, self.data, self.n = priors, priors.record(), data, data.columns.shape[1]
        self.tune, self.draws, self.rng, self.overrides = tune, draws, rng, overrides
        self.tuning_draws = 2 * tune // 5
        self.chains = _start_chains(priors, data, chains, workers, rng)
        self.catalogue = Catalogue(priors, data)
        self.effort = Effort.exploring(self.n, priors.partition.infers_count)
        self.collapsed = _chosen(overrides.collapsed, holds_rows(self.prior, self.n))
        self.renaming = Renaming.of(self.prior, data.chunk)
        self.darts: Darts | None = None

    def planned_draws(self, is_extension: bool) -> int:
        """A chain's draws in the first run or in an extension."""
        return self.draws + (self.tuning_draws if is_extension else self.tune)

    def warm_up(self, runner: Runner) -> Phase:
        """Let the chains explore alone, bring them to the modes that matter, and tune NUTS there."""
        explored = self._explore(runner)
        self._consult_em(runner.workers)
        self.catalogue = self.catalogue.after(explored, self.rng, runner.workers)
        recent_sizes = self._catch_up(explored)
        self.darts = self._darts_if_needed(is_creeping(explored), recent_sizes)
        gibbs_runs = [explored, self._settle(runner)] if self.darts else [explored]
        self._space_nuts(gibbs_runs)
        tuned = self._tune(runner, ridges=any(map(is_creeping, gibbs_runs)))
        self._space_sweeps(tuned)
        self._drop_idle_darts()
        return self._phase(self.draws, self.effort, self.darts, tuning=False)

    def extend(self, runner: Runner, earlier: Record) -> Phase:
        """Chains that have not converged have shown their need for every remedy."""
        self.catalogue = self.catalogue.after(earlier, self.rng, runner.workers)
        self.effort = self.effort.tripled()._replace(has_nuts=self.effort.has_nuts or self._suits_nuts())
        self.darts = self._find_darts()
        if self.darts:
            self._settle(runner)
        self._tune(runner, ridges=True)
        return self._phase(self.draws, self.effort, self.darts, tuning=False)

    def affords_extension(self) -> bool:
        """Whether the chains may be extended, which is always unless clusters hold their rows.

        Many sweeps of many small clusters take minutes. What the chains have established by then is reported instead.
        A row's likelihood costs more with missing cells, and with the square of its censored ones.
        """
        if not holds_rows(self.prior, self.n):
            return True
        codes, limits, effort = self.data.codes, len(self.data.limits), self.effort.tripled()
        censored = np.count_nonzero(codes[len(codes) - limits :]) / self.n
        per_row = self.prior.slots * self.prior.d**2 * (2 * (1 + censored) ** 2 if self.data.missing else 1)
        return bool(min(self.n, _WORKED_ROWS) * per_row * effort.sweeps / effort.sweep_every <= _MOST_WORK)

    def _phase(self, draws: int, effort: Effort, darts: Darts | None = None, tuning: bool | None = None) -> Phase:
        """The moves of some draws. Unless it is said whether NUTS is `tuning`, there is no NUTS."""
        every, modes = effort.nuts_every, self.catalogue.for_mode_jumps()
        # These need the sizes that were drawn with the vector, so they come before NUTS.
        moves: list[Move] = [move._replace(every=every) for move in (darts, self.renaming) if move]
        if effort.has_nuts and tuning is not None:
            moves.append(Transition(every, tuning))
        # Under a prior that keeps every slot filled, nearly all splits and merges are refused.
        splits = 1 if keeps_slots_filled(self.prior) else max(4, self.prior.slots // 4)
        mode_jumps = min(math.ceil(len(modes.labels) / 2), _MOST_MODE_JUMPS) if holds_rows(self.prior, self.n) else 1
        plan = sweep_of(self.collapsed, 1.0, splits, mode_jumps, modes)
        batch = every if self.prior.d <= _NARROW else 1
        moves.append(JumpSteps(batch, effort.sweeps, effort.sweep_every, plan))
        return Phase(draws, moves)

    def _explore(self, runner: Runner) -> Record:
        """Let each chain find a mode on its own. Where clusters hold their rows, that hold is at first loosened."""
        phase = self._phase(self.tune - self.tuning_draws, self.effort)
        if self.priors.partition.infers_count and holds_rows(self.prior, self.n):
            phase = _annealed(phase, power=_FIRST_POWER)
        return self._within_truncation(runner.warm(phase))

    def _within_truncation(self, record: Record) -> Record:
        """The record of a warm-up, unless most chains reach the last component too often and more may be tried."""
        is_full = (later_half(record["sizes"]) > 0).all(axis=2)
        if (
            self.may_widen
            and is_full.size
            and not out_of_time()
            and np.median(is_full.mean(axis=1)) > MAX_AT_TRUNCATION
        ):
            raise TooFewComponents
        return record

    def _consult_em(self, workers: int) -> None:
        """Add EM's fits to the catalogue, for a few percent of the fit's time.

        A split seldom lands on a small cluster inside a large one, or parts two that overlap. Chains that all miss such
        a mode look as if they had converged, so their draws cannot show the need for this.

        EM pools nothing, so it is of use only for as many clusters as have a row for each of their parameters.
        """
        most, suggestions = self.n // layout_of(self.prior).block, []
        if _chosen(self.overrides.suggestions, self.priors.partition.infers_count) and not out_of_time():
            with share_of_time(STAGE_SHARE):
                if most > max(self.prior.named, 1) or self.overrides.suggestions:
                    suggestions += suggestions_for(self.priors, self.data, self.rng, workers, max(most, 3))
                # Chains that hold many clusters have had no trouble in finding them.
                if min(np.count_nonzero(chain.sizes) for chain in self.chains) <= _FEW_CLUSTERS:
                    suggestions += lean_suggestions(self.priors, self.data, self.rng, workers)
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

    def _suits_nuts(self) -> bool:
        """Whether the clusters have rows enough for their posterior to be smooth.

        Otherwise Gibbs steps are slow because the chains pass between partitions, which gradients do not help.
        """
        count = max(np.count_nonzero(chain.sizes) for chain in self.chains)
        return not holds_rows(self.prior, self.n) or count * layout_of(self.prior).block <= self.n

    def _space_nuts(self, gibbs_runs: list[Record]) -> None:
        """NUTS pays where Gibbs steps are slow along a smooth ridge. Only runs without it can show that."""
        is_needed = not all(map(is_calm, gibbs_runs)) and self._suits_nuts()
        spacing = min(nuts_spacing(record, self.n) for record in gibbs_runs) if is_needed else self.effort.nuts_every
        self.effort = self.effort._replace(
            nuts_every=_chosen(self.overrides.nuts_every, spacing),
            has_nuts=is_needed or self.overrides.nuts_every is not None,
        )

    def _tune(self, runner: Runner, ridges: bool) -> Record:
        """Let the chains take up each other's modes, and tune any NUTS. The modes that remain form the catalogue."""
        for chain in self.chains if self.effort.has_nuts else ():
            chain.fit_metric(ridges=_chosen(self.overrides.ridges, ridges) and not out_of_time())
        effort = self.effort.tuning() if self.effort.has_nuts else self.effort
        phase = self._phase(self.tuning_draws, effort, self.darts, tuning=True)
        if holds_rows(self.prior, self.n):
            # A jump loses about as much in either direction by what it cannot carry along. As a slack that makes up
            # for this runs out, the jump to the better mode is the last to be accepted.
            phase = _annealed(phase, slack=4.0 * layout_of(self.prior).block)
        tuned = self._within_truncation(runner.warm(phase))
        if len(self.catalogue.visits) > 1:
            self.catalogue = self.catalogue.after(tuned, self.rng, runner.workers)
        return tuned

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
        if not schedule.affords_extension():
            return
