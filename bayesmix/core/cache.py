"""The disk cache of compiled code: Numba's, with a stricter test of what is stale and a lighter load.

This reaches below Numba's public interface, which is why pyproject.toml caps its version.
"""

import hashlib
import inspect
import re
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.runtime import rtsys


@cache
def _digest(module: str) -> bytes:
    """A hash of a module's source, and of all that it imports from its package, however indirectly."""
    source = inspect.getsource(sys.modules[module])
    imported = re.findall(rf"^from ({module.partition('.')[0]}\.\S+) import", source, re.MULTILINE)
    return hashlib.sha256(source.encode() + b"".join(map(_digest, imported))).digest()


class _WithoutCallees(CompileResultCacheImpl):
    def reduce(self, result: Any) -> tuple[Any, ...]:
        # The last entry holds the callees' Python globals. Only code that calls back into Python needs them, and
        # restoring them would import much of Numba's compiler.
        return *super().reduce(result)[:-1], ()


class Cache(FunctionCache):
    """Compiled code holds a copy of all that it calls, but Numba looks only at the function's own file.

    After an upgrade, a function whose file had not changed would go on running the old version of the others.
    """

    _impl_class = _WithoutCallees

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = _digest(function.__module__)

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first import its whole compiler. Running finished code needs only its memory manager.
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)
