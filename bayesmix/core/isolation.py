"""Changing a setting of the whole process for a while, when fits may overlap in threads.

Python's warning filters, PyTensor's configuration and the size of BLAS's thread pool belong to the process. Code that
changes one saves it and later puts it back. If two threads do that at once, the second saves the first one's change
and puts it back for good. So the threads of this package take turns.
"""

import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import threadpool_limits

from bayesmix.core.interrupts import uninterrupted

# Held around a call that changes the warning filters or PyTensor's configuration, itself or through a library. It is
# one lock because such calls nest in either order. Do not hold it around a whole fit, whose chains may need it.
settings_lock = threading.RLock()
_blas_lock = threading.Lock()


@contextmanager
def ignoring_warnings(category: type[Warning], message: str = "") -> Iterator[None]:
    """Ignore a library's warnings of this category whose text starts with the pattern `message`.

    Python's filters apply to every thread, so keep the block short and the category narrow. This package's own
    warnings are silenced by `bayesmix.core.notices.quietly`, which needs no filter.
    """
    with settings_lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", message, category)
        yield


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread, unless another fit already does. Only the thread that set the limit can lift it."""
    made = ExitStack()

    def limit() -> None:
        if _blas_lock.acquire(blocking=False):
            made.callback(_blas_lock.release)
            made.enter_context(threadpool_limits(1, "blas"))

    try:
        uninterrupted(limit)
        yield
    finally:
        uninterrupted(made.close)
