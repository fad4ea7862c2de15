"""What a sampler is made of: chains, the moves that advance them, and phases in which the moves stay the same."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

# What a move tells of its draws, by name. A line of each array belongs to a draw, from the move's first one on.
type Report = Mapping[str, np.ndarray]
# The same for a whole phase of all chains. Each array is (chains, draws, ...).
type Record = dict[str, np.ndarray]


class Chain(Protocol):
    """The state of one chain, with its own random stream."""

    def blanks(self) -> Mapping[str, Any]:
        """Everything that is recorded, with its value in a draw of which no move reports it."""

    def aim(self, target_accept: float) -> None:
        """Start NUTS afresh, to be tuned to this acceptance rate."""


class Move(Protocol):
    """One step that leaves the target unchanged, and how often it is worth its cost."""

    @property
    def every(self) -> int:
        """The draws from one call of `step` to the next."""

    def step(self, chain: Any, draws: range) -> Report:
        """Move a chain in place. `draws` are the phase's draws from this call to the next."""


class Phase(NamedTuple):
    """A stretch of draws in which all chains make the same moves.

    Attributes
    ----------
    draws : int
    moves : sequence of Move
        In the order in which they are made. The last one reports every draw, so its `every` must divide the others'.
    least : int
        The draws that are made between two looks at a deadline.
    """

    draws: int
    moves: Sequence[Move]
    least: int = 10
