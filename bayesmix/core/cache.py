"""The disk cache of compiled code: Numba's, with a stricter test of what is stale and a lighter load.

This reaches below Numba's public interface, which is why pyproject.toml caps its version.
"""

import hashlib
import inspect
import re
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from llvmlite.binding import parse_assembly, parse_bitcode
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.runtime import rtsys


@cache
def _digest(module: str) -> bytes:
    """A hash of a module's source, and of all that it imports from its package, however indirectly."""
    source = inspect.getsource(sys.modules[module])
    imported = re.findall(rf"^from ({module.partition('.')[0]}\.\S+) import", source, re.MULTILINE)
    return hashlib.sha256(source.encode() + b"".join(map(_digest, imported))).digest()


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


class Cache(FunctionCache):
    """Compiled code holds a copy of all that it calls, but Numba looks only at the function's own file.

    After an upgrade, a function whose file had not changed would go on running the old version of the others.
    """

    _impl_class = _Lean

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _digest(function.__module__)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import its whole compiler. Running finished code needs only its memory manager.
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)
