"""The disk cache of compiled code: Numba's, with a stricter test of what is stale and a lighter load.

This reaches below Numba's public interface, which is why pyproject.toml caps its version.
"""

import hashlib
import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, cast

import numba
from llvmlite.binding import parse_assembly, parse_bitcode
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from bayesmix.core.fingerprint import fingerprint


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

    def save(self, key: Any, entry: Any) -> None:
        path, body = self._path(key), dumps(entry)
        path.unlink(missing_ok=True)  # A reader, or another writer, keeps the file that it has open.
        with path.open("xb") as file:
            file.write(self._seal(body) + body)


class Cache(FunctionCache):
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
