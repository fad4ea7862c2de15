"""What happens while Numba compiles this package: a notice, lines of progress, and a chance for Ctrl-C.

It uses Numba's documented event interface. Numba gives these events under its compiler's lock, one thread at a time.
"""

import gc
import math
import sys
import time
import warnings
from contextlib import ExitStack
from typing import Any

from numba.core import event

from bayesmix.core.interrupts import check_interrupt
from bayesmix.core.progress import tell_progress

NOTICE = "bayesmix is compiling for this machine. This takes about a minute; later runs reuse the result."
_SECONDS_BETWEEN_LINES = 10


class _Compilations(event.Listener):
    """Counts this package's compilations, announces the first, and lets Ctrl-C stop one between two passes."""

    def __init__(self) -> None:
        self.count = 0
        self._began = 0.0
        self._next_line = math.inf
        self._outermost: Any = None  # The function whose compilation has set off the others that are under way.
        self._undo = ExitStack()

    def tell(self) -> None:
        """Give a line of progress, if one is due."""
        now = time.monotonic()
        if now > self._next_line:
            self._next_line = now + _SECONDS_BETWEEN_LINES
            tell_progress(f"Compiling, this once: {now - self._began:.0f} s")

    def on_start(self, event: Any) -> None:
        if event.kind == "numba:run_pass":
            check_interrupt()
            return
        dispatcher = event.data["dispatcher"]
        if not (dispatcher.py_func.__module__ or "").startswith("bayesmix."):
            return
        if self.count == 0:
            print(NOTICE, file=sys.stderr, flush=True)
            self._began = time.monotonic()
            self._next_line = self._began + _SECONDS_BETWEEN_LINES
        self.count += 1
        if self._outermost is None:
            self._outermost = dispatcher
            self._prepare_process()
        self.tell()

    def on_end(self, event: Any) -> None:
        if event.kind == "numba:compile" and event.data["dispatcher"] is self._outermost:
            self._outermost = None
            self._undo.close()

    def _prepare_process(self) -> None:
        # Numba saves and restores the warning filters thousands of times as it infers types. Another thread that does
        # so at the same time can leave Numba's in place, which would swallow every later warning.
        self._undo.enter_context(warnings.catch_warnings())
        # Collecting garbage among the compiler's many objects would add about a fifth to its time.
        if gc.isenabled():
            self._undo.callback(gc.enable)
            gc.disable()


compilations = _Compilations()
event.register("numba:compile", compilations)
event.register("numba:run_pass", compilations)
