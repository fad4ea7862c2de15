"""The one way in which this package compiles and caches a function.

There are two routes, which run the same source. The *stock* route uses only Numba's public interface. The *tuned* route
adds `lending`, `linking` and `caching`, which reach into Numba to compile sooner and run faster (docs/performance.md).
It is taken on the versions of Numba that it was tested with, unless the environment has BAYESMIX_STOCK_NUMBA=1.
"""

import errno
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import update_wrapper
from types import FunctionType
from typing import TYPE_CHECKING, Any, cast

import numba
import numpy as np
from numba import extending
from numpy.typing import NDArray

from bayesmix.core.interrupts import check_interrupt, uninterrupted
from bayesmix.jit.compilations import compilations
from bayesmix.jit.fingerprint import fingerprint

type Floats = NDArray[np.float64]
type Integers = NDArray[np.int64]

# To add a version of Numba, name it here and run `make test` with it.
TUNED_VERSIONS = ("0.66.", "0.67.", "0.68.")
IS_TUNED = numba.__version__.startswith(TUNED_VERSIONS) and os.environ.get("BAYESMIX_STOCK_NUMBA", "") in ("", "0")

_DISK_IS_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_OPTIONS: Any = {"error_model": "numpy"}
if IS_TUNED or TYPE_CHECKING:
    from bayesmix.jit.caching import SealedCache
    from bayesmix.jit.linking import Pipeline

    _OPTIONS |= {"pipeline_class": Pipeline, "no_cfunc_wrapper": True}


def _named_for_source(function: Any, source: bytes) -> Any:
    """A copy of a function whose name ends in the fingerprint of its source.

    Compiled code holds a copy of all that it calls, but Numba's cache looks only at the function's own file. After an
    upgrade, a function whose file had not changed would go on running the old version of the others. Numba names its
    files for the function, so under this name it cannot find that code.
    """
    copy = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
    copy.__qualname__ = f"{function.__qualname__}_{source.hex()[:16]}"
    return copy


class _Entry:
    """A compiled function as Python calls it.

    Attributes
    ----------
    dispatcher
        What `numba.njit` made of the function.
    helper : subprocess.Popen or None
        A process that is compiling the function into the cache.
    """

    __qualname__: str

    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function)
        self.dispatcher: Any = numba.njit(nogil=True, **_OPTIONS)(function)
        self.helper: subprocess.Popen[bytes] | None = None
        self._sealed_cache: SealedCache | None = None
        # Numba caches beside the source, or else in the user's cache folder. With neither writable, or with a source
        # that has no sure fingerprint, the process compiles for itself.
        with suppress(RuntimeError, OSError):
            source = fingerprint(function.__module__, function.__code__.co_filename)
            if IS_TUNED:
                self._sealed_cache = SealedCache(function, source)
                self._sealed_cache.serve(self.dispatcher)
            else:
                self.dispatcher = numba.njit(nogil=True, cache=True, **_OPTIONS)(_named_for_source(function, source))

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        if self.helper is not None:
            self._wait_for(self.helper)
        check_interrupt()
        # Numba calls Python to convert records and generators, and crashes if a signal handler raises in there.
        try:
            return uninterrupted(self.dispatcher, *args, **keywords)
        except OSError as error:
            if error.errno not in _DISK_IS_FULL:
                raise
        # Numba's own cache could not save the code, but the dispatcher has it now.
        return uninterrupted(self.dispatcher, *args, **keywords)

    def __reduce__(self) -> str:
        """Pickle by name, as a function is."""
        return self.__qualname__

    def awaits_cache(self) -> bool:
        """Whether the function is still to be compiled, into a cache that another process may safely write to."""
        cache = self._sealed_cache
        return cache is not None and not self.dispatcher.signatures and not cache.holds_any()

    def _wait_for(self, helper: subprocess.Popen[bytes]) -> None:
        while self.awaits_cache() and helper.poll() is None:
            compilations.tell()
            check_interrupt()
            time.sleep(0.05)


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile with Numba on first use: cached on disk, free of the GIL, with IEEE arithmetic, and safe under Ctrl-C."""
    entry = _Entry(function)
    # A compiled caller gets the function itself, as it would from `internal`.
    extending.overload(entry, jit_options=_OPTIONS, strict=False)(lambda *args, **keywords: function)
    return cast(Function, entry)


def internal[Function: Callable[..., Any]](function: Function) -> Function:
    """As `compiled`, for a function that only compiled code calls. Python would run it uncompiled."""
    return extending.register_jitable(**_OPTIONS)(function)


@contextmanager
def compiling_elsewhere(job: Callable[[], object], functions: Sequence[Any]) -> Iterator[bool]:
    """If the cache lacks these functions, let another process run a `job` that calls them, while this one goes on.

    Numba compiles on one core. Whatever the helper fails to deliver is compiled here when it is needed. Yields
    whether there is a helper, which on the stock route there never is.
    """
    cold = [function for function in functions if function.helper is None and function.awaits_cache()]
    if not cold or not sys.executable or getattr(sys, "frozen", False):
        yield False
        return
    code = f"import gc, sys; gc.disable(); sys.path[:] = {[*map(str, sys.path)]!r}; "
    code += f"from {job.__module__} import {job.__name__} as job; job()"
    silent: dict[str, Any] = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    with subprocess.Popen([sys.executable, "-c", code], **silent) as helper:
        try:
            for function in cold:
                function.helper = helper
            yield True
        finally:
            helper.kill()
            for function in cold:
                function.helper = None
