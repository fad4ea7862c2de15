"""The one loop that runs chains, for the built-in model and for a user's own.

A `Schedule` says which moves are made in which phase. The driver runs the phases, keeps the deadline, shows progress,
and extends the chains for as long as its caller asks.

Chains run in threads, which work alike in scripts, notebooks and spawned processes, and share the data. Each chain has
its own random stream, so a seed gives the same draws for any number of workers.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count
from typing import NamedTuple, Protocol, Self

import numpy as np

from bayesmix.core.deadline import is_limited, out_of_time, share_of_time
from bayesmix.core.parallel import threads
from bayesmix.core.progress import progress_bar
from bayesmix.sampling.moves import Chain, Phase, Record
from bayesmix.sampling.settings import own_settings

STAGE_SHARE = 0.3  # Of the time that is left under a limit, for each stage before the draws that are kept


@own_settings
def _advance(place: int, runner: "Runner", phase: Phase, part: range, record: Record) -> None:
    """Take one of the chains through part of a phase, and write down what its moves report."""
    batch = phase.moves[-1].every
    for first in part[::batch]:
        for move in phase.moves:
            if first % move.every:
                continue
            draws = range(first, min(first + move.every, phase.draws))
            for name, values in move.step(runner.chains[place], draws).items():
                record[name][place, first : first + len(values)] = values
        runner.advance(min(batch, part.stop - first))


class Runner(NamedTuple):
    """Takes all chains through phases. `advance` is told of the draws that are made."""

    chains: Sequence[Chain]
    workers: int = 1
    advance: Callable[[int], object] = lambda _: None

    def run(self, phase: Phase) -> Record:
        """The draws of a phase. Ctrl-C stops all chains.

        Under a time limit the chains go in step, a few draws at a time, which changes no draw.
        """
        record = {}
        for name, blank in self.chains[0].blanks().items():
            record[name] = np.full((len(self.chains), phase.draws, *np.shape(blank)), blank)
        batch = phase.moves[-1].every
        length = batch * math.ceil(phase.least / batch) if is_limited() else max(phase.draws, 1)
        with threads(self.workers) as mapper:
            for first in range(0, phase.draws, length):
                if first > 0 and out_of_time():
                    return {name: values[:, :first] for name, values in record.items()}
                part = range(first, min(first + length, phase.draws))
                advance_one = partial(_advance, runner=self, phase=phase, part=part, record=record)
                list(mapper(advance_one, range(len(self.chains))))
        return record

    def warm(self, phase: Phase) -> Record:
        """The same for a phase of warm-up, which has a share of the time that is left, and no draws if none is."""
        if phase.draws and out_of_time():
            phase = phase._replace(draws=0)
        with share_of_time(STAGE_SHARE):
            return self.run(phase)

    def uncounted(self) -> Self:
        """A runner for draws that the progress bar has not planned."""
        return self._replace(advance=lambda _: None)


class Schedule(Protocol):
    """The stages by which chains that have been started come to the draws that are kept."""

    @property
    def chains(self) -> Sequence[Chain]:
        """The chains, which are at their starts until they are driven."""

    def planned_draws(self, is_extension: bool) -> int:
        """A chain's draws in the first run or in an extension, warm-up included."""

    def warm_up(self, runner: Runner) -> Phase:
        """Prepare the chains, and return the phase whose draws are to be kept."""

    def extend(self, runner: Runner, earlier: Record) -> Phase:
        """The same after `earlier` draws that did not converge, with three times the moves between draws."""


def drive(schedule: Schedule, *, target_accept: float, workers: int, progress: bool) -> Iterator[Record]:
    """Yield ever more thorough runs of the same chains, for as long as the caller asks for another.

    Each run treats those before it as warm-up. After divergences, NUTS takes smaller steps.
    """
    chains = schedule.chains
    record: Record | None = None
    for extension in count():
        if record is None or record["diverging"].any():
            for chain in chains:
                chain.aim(target_accept)
            target_accept = 1 - (1 - target_accept) / 3  # For the next time
        title = f"Extending the chains ({extension})" if extension else f"Sampling {len(chains)} chains"
        with progress_bar(title, len(chains) * schedule.planned_draws(extension > 0), progress) as advance:
            runner = Runner(chains, workers, advance)
            phase = schedule.warm_up(runner) if record is None else schedule.extend(runner, record)
            record = runner.run(phase)
        yield dict(record)
