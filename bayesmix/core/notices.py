"""This package's warnings, which its own callers can silence without touching the process's warning filters."""

import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"
_quiet = ContextVar("quiet", default=False)


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the user's line that called the package."""
    if not _quiet.get():
        warnings.warn(message, category, skip_file_prefixes=(_PACKAGE,))


@contextmanager
def quietly() -> Iterator[None]:
    """Drop the warnings that `warn` gives in this thread, for work whose notes reach the user in another way."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)
