"""The one way in which this package compiles a function, and the notice that it is doing so."""

import sys
from collections.abc import Callable
from contextlib import nullcontext, suppress
from typing import Any, cast

from numba import extending, types
from numba.core import cgutils, errors, event
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from bayesmix.core.cache import Cache
from bayesmix.core.interrupts import check_interrupt, uninterrupted

NOTICE = "bayesmix is compiling for this machine. This can take a few minutes; later runs reuse the result."
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
intrinsic: Callable[[Any], Callable[..., Any]] = extending.intrinsic  # Callers leave out the first argument.


class _Dispatcher(CPUDispatcher):
    """What `numba.njit` makes, but safe under Ctrl-C and beside other threads."""

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        # Numba calls Python to convert records and generators, and crashes if a signal handler raises in there.
        check_interrupt()
        return uninterrupted(super().__call__, *args, **keywords)

    def get_call_template(self, args: Any, keywords: Any) -> Any:
        # Left alone, Numba compiles a callee afresh for each constant that a compiled caller passes to it.
        return super().get_call_template(tuple(map(types.unliteral, args)), keywords)

    def compile(self, signature: Any) -> Any:
        # To tidy its own warnings, Numba would capture those of every thread for as long as it infers types.
        fixer = cast(Any, errors).WarningsFixer
        with global_compiler_lock:
            capture, fixer.catch_warnings = fixer.catch_warnings, lambda *_, **__: nullcontext()
            try:
                return super().compile(signature)
            finally:
                fixer.catch_warnings = capture


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile with Numba on first use: cached on disk, free of the GIL, with IEEE arithmetic."""
    dispatcher: Any = _Dispatcher(function, targetoptions={"nopython": True, "nogil": True, **_OPTIONS})
    # Numba caches beside the source, or else in the user's cache folder. With neither writable, or with a source that
    # has no sure fingerprint, the process compiles for itself.
    with suppress(RuntimeError, OSError):
        dispatcher._cache = Cache(function)
    return cast(Function, dispatcher)


def internal[Function: Callable[..., Any]](function: Function) -> Function:
    """As `compiled`, for a function that only compiled code calls. It compiles faster, having no Python entry."""
    return extending.register_jitable(**_OPTIONS)(function)


def _uncounted(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.BaseTuple):
        parts = zip(cast(Any, kind), cgutils.unpack_tuple(builder, value), strict=True)
        return context.make_tuple(builder, kind, [_uncounted(context, builder, *part) for part in parts])
    if not isinstance(kind, types.Array):
        return value
    array = context.make_array(kind)(context, builder, value)
    array.meminfo = cgutils.get_null_value(array.meminfo.type)
    return array._getvalue()


@intrinsic
def borrowed(typing: Any, value: Any) -> Any:
    """An array, or a tuple of arrays and numbers, as views that Numba does not count references to.

    Every call counts each array of its arguments in and out, atomically, which on small matrices costs as much as the
    arithmetic. Borrow only a function's own arguments, which its caller keeps alive, and return no view of them.
    """
    return value(value), lambda context, builder, _, args: _uncounted(context, builder, value, args[0])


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


class _Interruptible(event.Listener):
    """Lets Ctrl-C stop a compilation, in any thread, between two of the compiler's passes."""

    def on_start(self, event: Any) -> None:
        check_interrupt()

    def on_end(self, event: Any) -> None:
        pass


compilations = _Notice()
event.register("numba:compile", compilations)
event.register("numba:run_pass", _Interruptible())
