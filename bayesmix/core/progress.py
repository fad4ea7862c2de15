"""Progress on standard error: a bar in a terminal or a notebook, and elsewhere nothing, or lines if asked for."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

_QUIET = 5.0  # Seconds before a stage's first line. Each later wait is longer, up to a minute.
_write_line = ContextVar[Callable[[str], object] | None]("write_line", default=None)


@contextmanager
def progress_in_lines(write: Callable[[str], object]) -> Iterator[None]:
    """Where no bar can be drawn, as in a log, give `write` a line on each slow stage every so often."""
    token = _write_line.set(write)
    try:
        yield
    finally:
        _write_line.reset(token)


def _is_watched() -> bool:
    return sys.stderr.isatty() or "ipykernel" in sys.modules


def tell_progress(line: str) -> None:
    """Show a line on work whose length is unknown, wherever progress is shown."""
    if _is_watched():
        tqdm.write(line, sys.stderr)
    elif write := _write_line.get():
        write(line)


def _in_lines(description: str, total: int, write: Callable[[str], object]) -> Callable[..., None]:
    began, done, due, turn = time.monotonic(), 0, _QUIET, threading.Lock()

    def advance(steps: int = 1) -> None:
        nonlocal done, due
        with turn:
            done += steps
            if (elapsed := time.monotonic() - began) >= due:
                write(f"{description}: {done / total:.0%} after {elapsed:.0f} s")
                due = elapsed + min(max(elapsed / 2, _QUIET), 60)

    return advance


@contextmanager
def progress_bar(description: str, total: int, show: bool = True) -> Iterator[Callable[..., object]]:
    """Yield ``advance(steps=1)``, which any thread may call. The bar disappears at the end."""
    if not (show and _is_watched()):
        write = _write_line.get()
        yield _in_lines(description, total, write) if show and write else lambda steps=1: None
        return
    layout = "{desc} {bar:30} {n_fmt}/{total_fmt} [{elapsed}]"
    with tqdm(desc=description, total=total, leave=False, bar_format=layout) as bar:
        yield lambda steps=1: bar.update(steps)
