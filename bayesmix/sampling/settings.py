"""PyTensor's settings for this package's graphs.

PyTensor has one configuration for the process. PyMC reads it as it builds a graph and as it samples, and changes it
for a while as it compiles. Where the user's settings differ from those below, they are changed while any thread of a
fit needs that, and other threads see the change meanwhile.
"""

import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import wraps

import pytensor

from bayesmix.core.interrupts import uninterrupted
from bayesmix.core.isolation import settings_lock

# PyTensor's defaults for the settings that would change a graph's precision, stop its rewriting or profile it.
_REQUIRED = {
    "floatX": "float64",
    "warn_float64": "ignore",
    "cast_policy": "numpy+floatX",
    "on_opt_error": "warn",
    "on_shape_error": "warn",
    "check_stack_trace": "off",
    "profile": False,
}


class _RequiredSettings:
    """A block that many threads may be in at once. The first to enter makes the change, and the last undoes it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._open_blocks = 0
        self._undo = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if self._open_blocks == 0:
                changes = {name: value for name, value in _REQUIRED.items() if getattr(pytensor.config, name) != value}
                self._undo.enter_context(pytensor.config.change_flags(**changes))
            self._open_blocks += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._open_blocks -= 1
            if self._open_blocks == 0:
                self._undo.close()


_required_settings = _RequiredSettings()


def own_settings[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Run a function that evaluates a compiled graph, in double precision. Such functions may run in parallel.

    Ctrl-C waits for the next compiled call, since the callbacks that clear away old graphs would swallow it.
    """

    def with_settings(*args: P.args, **keywords: P.kwargs) -> T:
        with _required_settings:
            return function(*args, **keywords)

    @wraps(function)
    def run(*args: P.args, **keywords: P.kwargs) -> T:
        return uninterrupted(with_settings, *args, **keywords)

    return run


def builds_graph[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """As `own_settings`, for a function that makes or compiles a graph, which one thread at a time may do.

    PyTensor changes its configuration and the warning filters as it compiles, and its rewriters keep state.
    """

    @wraps(function)
    def run(*args: P.args, **keywords: P.kwargs) -> T:
        with settings_lock:
            return function(*args, **keywords)

    return own_settings(run)
