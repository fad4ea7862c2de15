"""Where Ctrl-C may take effect: not in the middle of some steps, and in worker threads as well as the main one."""

# The public `signal` wraps these same functions in enums. Every compiled call comes through here, and the wrappers
# would add a fifth to a small search (docs/performance.md).
import _signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

_SIGNALS = [getattr(_signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGALRM") if hasattr(_signal, name)]
_handlers: dict[int, Callable[[int, FrameType | None], object]] = {}


class _Thread(threading.local):
    stop: threading.Event | None = None  # In a worker thread, set when its caller gives up.
    held: list[int] | None = None  # In `uninterrupted`, the signals that are waiting.


this_thread = _Thread()


def check_interrupt() -> None:
    """Stop here if Ctrl-C is waiting, or if this is a worker thread whose caller has given up."""
    if this_thread.stop is not None and this_thread.stop.is_set():
        raise KeyboardInterrupt
    if this_thread.held:
        _deliver(this_thread.held)


def _deliver(held: list[int]) -> None:
    while held:
        number = held.pop(0)
        _handlers[number](number, None)


def _hold(number: int, frame: FrameType | None) -> None:
    if this_thread.held is None:  # The step is over, but the program's own handler is not yet back.
        _handlers[number](number, frame)
    else:
        this_thread.held.append(number)


def uninterrupted[T](function: Callable[..., T], /, *args: Any, **keywords: Any) -> T:
    """Call a function. Python's signal handlers wait until it ends or calls `check_interrupt`."""
    if this_thread.held is not None or threading.current_thread() is not threading.main_thread():
        return function(*args, **keywords)
    held: list[int] = []
    try:
        this_thread.held = held
        for number in _SIGNALS:
            if callable(handler := _signal.getsignal(number)) and handler is not _hold:
                _handlers[number] = handler
                _signal.signal(number, _hold)
        return function(*args, **keywords)
    finally:
        this_thread.held = None
        for number in _handlers:
            if _signal.getsignal(number) is _hold:
                _signal.signal(number, _handlers[number])
        _deliver(held)
