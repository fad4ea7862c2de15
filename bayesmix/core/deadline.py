"""One deadline for a whole job, which every step of it can consult without being handed it.

A block of work sets its limit by `time_limit` or `share_of_time`. Blocks nest, and the earliest end holds. A step that
could be left out asks `out_of_time`. It must act on the answer, because a yes is taken as the record that work was cut
short, in this block and in all that enclose it.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

from bayesmix.core.arguments import check_number
from bayesmix.core.parallel import Mapper


class OutOfTime(Exception):
    """Work was abandoned at the deadline. The step that can do without its result catches this."""


@dataclass
class Deadline:
    """The `end` of a block of work as a reading of `time.monotonic`, and whether that `cut_short` any of the work."""

    end: float
    outer: "Deadline | None" = None
    cut_short: bool = False

    def __reduce__(self) -> tuple[Any, ...]:
        """Another machine has another clock, so it is sent the seconds that are left."""
        return _deadline_in, (self.end - time.monotonic(),)


def _deadline_in(seconds: float) -> Deadline:
    return Deadline(time.monotonic() + seconds)


_current: ContextVar[Deadline | None] = ContextVar("deadline", default=None)


@contextmanager
def _under(deadline: Deadline | None) -> Iterator[Any]:
    token = _current.set(deadline)
    try:
        yield deadline
    finally:
        _current.reset(token)


def time_limit(seconds: float | None) -> AbstractContextManager[Deadline]:
    """A block that ends after so many seconds, or with the block around it if that is sooner. None adds no limit."""
    outer = _current.get()
    end = outer.end if outer else math.inf
    if seconds is not None:
        end = min(end, time.monotonic() + check_number("time_limit", seconds))
    return _under(Deadline(end, outer))


def share_of_time(share: float) -> AbstractContextManager[Deadline]:
    """A block that may take this share of the time that is left."""
    outer = _current.get()
    if outer is None or outer.end == math.inf:
        return time_limit(None)
    now = time.monotonic()
    return _under(Deadline(min(now + share * (outer.end - now), outer.end), outer))


def without_limit() -> AbstractContextManager[None]:
    """A block for the least work that gives any answer, which has to be done however late it is."""
    return _under(None)


def is_limited() -> bool:
    """Whether any time limit applies here."""
    deadline = _current.get()
    return deadline is not None and deadline.end < math.inf


def out_of_time(needed: float = 0.0) -> bool:
    """Whether work that takes the `needed` seconds has to be left out. If so, that is recorded."""
    deadline = _current.get()
    if deadline is None or deadline.end == math.inf or time.monotonic() + needed < deadline.end:
        return False
    while deadline is not None:
        deadline.cut_short = True
        deadline = deadline.outer
    return True


def check_deadline() -> None:
    """Raise `OutOfTime` if the time is up."""
    if out_of_time():
        raise OutOfTime


def _call_under(deadline: Deadline | None, function: Callable[[Any], Any], item: Any) -> Any:
    with _under(deadline):
        return function(item)


def keeping_deadline(mapper: Mapper) -> Mapper:
    """The mapper, with its workers held to the deadline of whoever calls it."""

    def held(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        try:
            return mapper(partial(_call_under, _current.get(), function), items)
        except OutOfTime:
            out_of_time()  # A worker in another process has recorded it only on its own copy.
            raise

    return held
