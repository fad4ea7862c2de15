"""The one way in which this package compiles a function, and the notice that it is doing so."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numba
from numba.core import event
from numba.core.types import unliteral
from numba.extending import register_jitable

NOTICE = "bayesmix is compiling for this machine. This can take a few minutes; later runs reuse the result."
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile with Numba on first use: cached on disk, free of the GIL, with IEEE arithmetic."""
    dispatcher: Any = numba.njit(nogil=True, **_OPTIONS)(function)
    # Numba caches beside the source, or else in the user's cache folder. With neither writable, each process compiles.
    with suppress(RuntimeError):
        dispatcher.enable_caching()
    # Left alone, Numba compiles a callee afresh for each constant that a compiled caller passes to it.
    template = dispatcher.get_call_template
    dispatcher.get_call_template = lambda args, keywords: template(tuple(map(unliteral, args)), keywords)
    return cast(Function, dispatcher)


def internal[Function: Callable[..., Any]](function: Function) -> Function:
    """As `compiled`, for a function that only compiled code calls. It compiles faster, having no Python entry."""
    return register_jitable(**_OPTIONS)(function)


class _Notice(event.Listener):
    """Counts this package's compilations and announces the first. A load from the cache raises no event."""

    count = 0

    def on_start(self, event: Any) -> None:
        if (event.data["dispatcher"].py_func.__module__ or "").startswith("bayesmix."):
            if not self.count:
                print(NOTICE, file=sys.stderr, flush=True)
            self.count += 1

    def on_end(self, event: Any) -> None:
        pass


compilations = _Notice()
event.register("numba:compile", compilations)
