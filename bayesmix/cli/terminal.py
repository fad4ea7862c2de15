"""The two output streams, and the exit statuses."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

OK, FAILED, BAD_USAGE, NOT_CONVERGED, INTERRUPTED = 0, 1, 2, 3, 130


@contextmanager
def reader_may_leave() -> Iterator[None]:
    """Carry on without standard output if its reader goes, as ``head`` does: the files must still be written."""
    try:
        yield
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def say(*lines: object) -> None:
    """Print a paragraph of results. Control characters from the user's file do not reach the terminal."""
    text = "\n".join(map(str, lines))
    with reader_may_leave():
        print("".join(char if char.isprintable() or char == "\n" else " " for char in text), end="\n\n")


def tell(message: str) -> None:
    """Print one line on standard error."""
    print("bayesmix:", *message.split(), file=sys.stderr)
