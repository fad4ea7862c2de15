"""Keeping a fit's settings from the rest of the process, and from fits in other threads.

pandas, ArviZ and PyTensor save a setting of the whole process, change it and put it back. Other threads see the change
meanwhile, and when two threads overlap, one puts back the other's change for good.
"""

import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import wraps
from typing import Any

from threadpoolctl import threadpool_limits

from bayesmix.core.interrupts import uninterrupted


def shared(change: Callable[[], AbstractContextManager[Any]]) -> Callable[[], AbstractContextManager[None]]:
    """A change to the process that any number of threads may want at once. The first makes it, and the last ends it."""
    lock, users, made = threading.Lock(), set[object](), ExitStack()

    def join(user: object) -> None:
        with lock:
            if not users:
                made.enter_context(change())
            users.add(user)

    def leave(user: object) -> None:
        with lock:
            users.discard(user)
            if not users:
                made.close()

    @contextmanager
    def use() -> Iterator[None]:
        user = object()
        try:
            uninterrupted(join, user)
            yield
        finally:
            uninterrupted(leave, user)

    return use


@contextmanager
def replaced(owner: Any, **attributes: Any) -> Iterator[None]:
    """Give a class or module other attributes for a while."""
    with ExitStack() as stack:
        for name, value in attributes.items():
            stack.callback(setattr, owner, name, vars(owner)[name])
            setattr(owner, name, value)
        yield


_limiting = threading.Lock()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread, unless another fit does. It is not `shared`: only the thread that set it can lift it."""
    made = ExitStack()

    def limit() -> None:
        if _limiting.acquire(blocking=False):
            made.callback(_limiting.release)
            made.enter_context(threadpool_limits(1, "blas"))

    try:
        uninterrupted(limit)
        yield
    finally:
        uninterrupted(made.close)


class _InOneThread(threading.local):
    """A filter's pattern for messages. It matches nothing, except in the thread that gives it another ``match``."""

    pattern = "(?!)"  # What others see, such as scikit-learn when it copies the filters to its workers.
    match: Callable[[str], object] = re.compile(pattern).match

    def __reduce__(self) -> tuple[Any, ...]:
        return re.compile, (self.pattern,)


class _Thread(threading.local):
    # In `own_warning_filters`, the open `catch_warnings` blocks, each with the undoing of its changes.
    blocks: dict[object, ExitStack] | None = None
    log: list[Any] | None = None  # That of the innermost block that records.


_thread = _Thread()


def _withdraw(entry: tuple[Any, ...], filters: Any) -> None:
    del entry[1].match
    current: Any = warnings.filters  # Another thread's `catch_warnings` may have copied the list meanwhile.
    for holder in (filters, current):
        with suppress(ValueError):
            holder.remove(entry)


@shared
@contextmanager
def _filters_by_thread() -> Iterator[None]:
    """Make `warnings.catch_warnings` local to each thread that asks for that. For other threads it does as before."""
    module: Any = warnings
    enter, leave, add = module.catch_warnings.__enter__, module.catch_warnings.__exit__, module._add_filter
    show = module._showwarnmsg

    def enter_block(block: Any) -> Any:
        if _thread.blocks is None:
            return enter(block)
        _thread.blocks[block] = undo = ExitStack()
        module._filters_mutated()  # As on any entry, a warning that was shown once may be shown again.
        if block._filter:
            warnings.simplefilter(*block._filter)
        if block._record:
            undo.callback(setattr, _thread, "log", _thread.log)
            _thread.log = []
        return _thread.log if block._record else None

    def leave_block(block: Any, *error: Any) -> None:
        if _thread.blocks and block in _thread.blocks:
            _thread.blocks[block].close()
            del _thread.blocks[block]
        else:
            leave(block, *error)

    def add_filter(action: str, message: Any, *rest: Any, append: bool) -> None:
        if _thread.blocks:
            match, message = (message or re.compile("")).match, _InOneThread()
            message.match = match
            [*_thread.blocks.values()][-1].callback(_withdraw, (action, message, *rest), warnings.filters)
        add(action, message, *rest, append=append)

    def show_or_record(message: Any) -> None:
        (show if _thread.log is None else _thread.log.append)(message)

    with (
        replaced(module.catch_warnings, __enter__=enter_block, __exit__=leave_block),
        replaced(module, _add_filter=add_filter, _showwarnmsg=show_or_record),
    ):
        yield


@contextmanager
def own_warning_filters() -> Iterator[None]:
    """While open, this thread's `warnings.catch_warnings` blocks, also those in libraries, affect no other thread."""
    if _thread.blocks is not None or getattr(sys.flags, "context_aware_warnings", False):  # Then Python does it.
        yield
        return
    blocks: dict[object, ExitStack] = {}
    with _filters_by_thread():
        try:
            _thread.blocks = blocks
            yield
        finally:
            _thread.blocks = None
            for undo in reversed(blocks.values()):  # Ctrl-C can leave a block open.
                undo.close()


def isolated[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """Run a function under `own_warning_filters`."""

    @wraps(function)
    def run(*args: P.args, **keywords: P.kwargs) -> T:
        with own_warning_filters():
            return function(*args, **keywords)

    return run
