"""The two output streams, the signals that end a run, and the exit statuses."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

OK, FAILED, BAD_USAGE, NOT_CONVERGED, INTERRUPTED = 0, 1, 2, 3, 130


@contextmanager
def termination_as_interrupt(received: list[int]) -> Iterator[None]:
    """Treat ``kill`` and a closed terminal as Ctrl-C, which waits for a swap of files and then tidies up."""

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    names = ("SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ()
    fatal = [number for number in signal.Signals if number.name in names and signal.getsignal(number) == signal.SIG_DFL]
    try:
        for number in fatal:
            signal.signal(number, interrupt)
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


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
