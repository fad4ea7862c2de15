"""A cache of compiled code that survives damaged files and processes that write at once.

It builds on Numba's private classes, so `bayesmix.jit.compiled` uses it only on the versions that it was tested with.
"""

import glob
import hashlib
import pickle
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.serialize import dumps


def _described(kind: Any) -> Any:
    """A Numba type in words. Its own name leaves out the fields of a record, whose order the machine code relies on."""
    if isinstance(kind, tuple | numba.types.BaseTuple):
        parts = [_described(part) for part in cast(Any, kind)]
        return getattr(kind, "instance_class", None), getattr(kind, "fields", None), parts
    return str(kind)


class _SealedFiles:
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


class SealedCache(FunctionCache):
    """One function's cache, which holds only for the `fingerprint` of its source and of all that it imports."""

    def __init__(self, function: Callable[..., Any], fingerprint: bytes) -> None:
        super().__init__(function)
        self._cache_file = _SealedFiles(Path(self.cache_path, self._impl.filename_base), fingerprint)

    def holds_any(self) -> bool:
        """Whether the function has been compiled from the present source, for any signature."""
        return self._cache_file.holds_any()

    def serve(self, dispatcher: Any) -> None:
        """Become the cache of what `numba.njit` made of the function."""
        dispatcher._cache = self

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(signature, context)

    def save_overload(self, signature: Any, result: Any) -> None:
        with suppress(OSError):  # A full disk costs the next process a compilation, and this one nothing.
            super().save_overload(signature, result)
