"""The one way in which this package compiles and caches a function, and the only module that knows Numba's internals.

They are why pyproject.toml caps Numba's version. Each use says what it gains: a safe cache, a quick start, a safe
Ctrl-C, or speed.
"""

import gc
import glob
import hashlib
import inspect
import math
import pickle
import subprocess
import sys
import time
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import numba
import numpy as np
from llvmlite.binding import parse_assembly, parse_bitcode
from numba import extending, types
from numba.core import cgutils, errors, event
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numpy.typing import NDArray

from bayesmix.core.interrupts import check_interrupt, uninterrupted
from bayesmix.core.progress import tell_progress
from bayesmix.jit.fingerprint import fingerprint
from bayesmix.jit.linking import Pipeline

type Floats = NDArray[np.float64]
type Integers = NDArray[np.int64]

# What the machine code is compiled for, such as "+avx512f".
CPU_FEATURES: str = getattr(numba.config, "CPU_FEATURES", None) or get_host_cpu_features()
NOTICE = "bayesmix is compiling for this machine. This takes about a minute; later runs reuse the result."
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
intrinsic: Callable[[Any], Callable[..., Any]] = extending.intrinsic  # Callers leave out the first argument.


class _Lean(CompileResultCacheImpl):
    """Restores the machine code alone, which takes a fifth of the time that restoring everything does.

    The LLVM bitcode waits until another function is compiled against it. The callees' Python globals are left out:
    only code that calls back into Python needs them, and they would import much of Numba's compiler.
    """

    def reduce(self, result: Any) -> tuple[Any, ...]:
        (name, kind, (machine_code, bitcode)), *rest, _ = super().reduce(result)
        library = name, kind, (machine_code, parse_assembly("").as_bitcode())
        return (library, *rest, ()), bitcode, {function.name for function in result.library.get_defined_functions()}

    def rebuild(self, context: Any, payload: tuple[Any, ...]) -> Any:
        lean, bitcode, symbols = payload
        context.codegen()._engine._defined_symbols |= symbols
        result = super().rebuild(context, lean)
        result.library._get_module_for_linking = cache(partial(parse_bitcode, bitcode))
        return result


def _described(kind: Any) -> Any:
    """A Numba type in words. Its own name leaves out the fields of a record, whose order the machine code relies on."""
    if isinstance(kind, tuple | numba.types.BaseTuple):
        parts = [_described(part) for part in cast(Any, kind)]
        return getattr(kind, "instance_class", None), getattr(kind, "fields", None), parts
    return str(kind)


class _Entries:
    """One file for each signature, sealed with the fingerprint of its source and a checksum.

    Numba's own index can vouch for a file that was never written, or that another process wrote. A file that vouches
    for itself needs no lock and no order of writing: if it is stale, cut short or damaged, it is a miss.
    """

    def __init__(self, stem: Path, source: bytes) -> None:
        self._stem, self._source = stem, source + numba.__version__.encode()

    def _path(self, key: Any) -> Path:
        return Path(f"{self._stem}.{hashlib.sha256(repr(_described(key)).encode()).hexdigest()[:16]}.nbc")

    def _seal(self, body: bytes) -> bytes:
        return self._source + b"%08x" % zlib.crc32(body)

    def load(self, key: Any) -> Any:
        with self._path(key).open("rb") as file:
            seal, body = file.read(len(self._seal(b""))), file.read()
        return pickle.loads(body) if seal == self._seal(body) else None

    def holds_any(self) -> bool:
        """Whether some signature has a file from the present source."""
        for path in self._stem.parent.glob(f"{glob.escape(self._stem.name)}.*.nbc"):
            with suppress(OSError), path.open("rb") as file:
                if file.read(len(self._source)) == self._source:
                    return True
        return False

    def save(self, key: Any, entry: Any) -> None:
        path, body = self._path(key), dumps(entry)
        path.unlink(missing_ok=True)  # A reader, or another writer, keeps the file that it has open.
        with path.open("xb") as file:
            file.write(self._seal(body) + body)


class _Cache(FunctionCache):
    """Compiled code holds a copy of all that it calls, but Numba looks only at the function's own file.

    After an upgrade, a function whose file had not changed would go on running the old version of the others.
    """

    _impl_class = _Lean

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        source = fingerprint(function.__module__, function.__code__.co_filename)
        self._cache_file = _Entries(Path(self.cache_path, self._impl.filename_base), source)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import its whole compiler. Running finished code needs only its memory manager.
        rtsys.initialize(context)
        with suppress(OSError):
            return self._load_overload(signature, context)

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):  # A full disk costs the next process a compilation, and this one nothing.
            super().save_overload(signature, result)


class _Callee(CPUDispatcher):
    def get_call_template(self, args: Any, keywords: Any) -> Any:
        # Left alone, Numba compiles a callee afresh for each constant that a compiled caller passes to it.
        return super().get_call_template(tuple(map(types.unliteral, args)), keywords)


class _Dispatcher(CPUDispatcher):
    """What `numba.njit` makes, but safe under Ctrl-C and beside other threads."""

    _cache: Any
    callee: CPUDispatcher  # The same function for compiled callers, and for this entry.
    helper: subprocess.Popen[bytes] | None = None  # A process that is compiling it into the cache.

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        # Numba calls Python to convert records and generators, and crashes if a signal handler raises in there.
        check_interrupt()
        return uninterrupted(super().__call__, *args, **keywords)

    @property
    def _numba_type_(self) -> Any:
        return types.Dispatcher(self.callee)

    def compile(self, signature: Any) -> Any:
        while self.helper and self.helper.poll() is None and not self._cache._cache_file.holds_any():
            compilations.tell()
            check_interrupt()
            time.sleep(0.05)
        # To tidy its own warnings, Numba would capture those of every thread for as long as it infers types. And
        # collecting garbage among its many objects would add a fifth to its time.
        fixer = cast(Any, errors).WarningsFixer
        with global_compiler_lock:
            capture, fixer.catch_warnings = fixer.catch_warnings, lambda *_, **__: nullcontext()
            collecting = gc.isenabled()
            try:
                gc.disable()
                return super().compile(signature)
            finally:
                fixer.catch_warnings = capture
                if collecting:
                    gc.enable()


@contextmanager
def compiling_elsewhere(job: Callable[[], object], functions: Sequence[Any]) -> Iterator[bool]:
    """If the cache lacks these functions, let another process run a `job` that calls them, while this one goes on.

    Numba compiles on one core. Whatever the helper fails to deliver is compiled here when it is needed. Yields
    whether there is a helper.
    """
    cold = [
        own
        for own in functions
        if isinstance(own._cache, _Cache) and not (own.overloads or own.helper or own._cache._cache_file.holds_any())
    ]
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


def compiled[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile with Numba on first use: cached on disk, free of the GIL, with IEEE arithmetic."""
    options, names = {"nopython": True, **_OPTIONS}, ", ".join(inspect.signature(function).parameters)
    callee = _Callee(function, targetoptions=options | {"no_cpython_wrapper": True}, pipeline_class=Pipeline)
    entry = eval(f"lambda {names}: _callee({names})", {"_callee": callee, "__name__": function.__module__})
    entry.__qualname__, entry.__doc__ = f"{function.__name__}_entry", function.__doc__
    dispatcher: Any = _Dispatcher(entry, targetoptions=options | {"nogil": True}, pipeline_class=Pipeline)
    dispatcher.callee = callee
    # Numba caches beside the source, or else in the user's cache folder. With neither writable, or with a source that
    # has no sure fingerprint, the process compiles for itself.
    with suppress(RuntimeError, OSError):
        dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


def internal[Function: Callable[..., Any]](function: Function) -> Function:
    """As `compiled`, for a function that only compiled code calls. It compiles faster, having no Python entry."""
    return extending.register_jitable(no_cpython_wrapper=True, pipeline_class=Pipeline, **_OPTIONS)(function)


def element_address(context: Any, builder: Any, kind: Any, array: Any, indices: list[Any]) -> Any:
    """For an intrinsic: the address of an array's element, with no wrap-around and no check of bounds."""
    return cgutils.get_item_pointer(context, builder, kind, context.make_array(kind)(context, builder, array), indices)


class _Compilations(event.Listener):
    """Counts this package's compilations, announces the first, and lets Ctrl-C stop one between two passes."""

    count, began, due = 0, 0.0, math.inf

    def tell(self) -> None:
        """Give a line of progress every ten seconds."""
        if (now := time.monotonic()) > self.due:
            self.due = now + 10
            tell_progress(f"Compiling, this once: {now - self.began:.0f} s")

    def on_start(self, event: Any) -> None:
        if event.kind == "numba:run_pass":
            check_interrupt()
        elif (event.data["dispatcher"].py_func.__module__ or "").startswith("bayesmix."):
            if not self.count:
                print(NOTICE, file=sys.stderr, flush=True)
                self.began, self.due = time.monotonic(), time.monotonic() + 10
            self.count += 1
            self.tell()

    def on_end(self, event: Any) -> None:
        pass


compilations = _Compilations()
event.register("numba:compile", compilations)
event.register("numba:run_pass", compilations)
