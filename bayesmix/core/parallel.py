"""Independent tasks on threads, or on whichever joblib backend the user has configured."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import joblib
from joblib.parallel import ThreadingBackend, get_active_backend

from bayesmix.core.arguments import worker_count
from bayesmix.core.interrupts import this_thread

type Mapper = Callable[[Callable[[Any], Any], Sequence[Any]], Iterator[Any]]


def serial(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
    """The mapper that uses no workers."""
    return map(function, items)


@contextmanager
def threads(n_jobs: int | None) -> Iterator[Mapper]:
    """Yield an ordered `map` over threads. No thread outlives the block, and work inside a thread stays there."""
    with joblib.parallel_config(backend="threading", n_jobs=1):
        count = worker_count(n_jobs)
    if count == 1 or this_thread.stop is not None:
        yield serial
        return
    stop = threading.Event()
    pool = ThreadPoolExecutor(count, "bayesmix", initializer=lambda: setattr(this_thread, "stop", stop))
    try:
        yield lambda function, items: pool.map(function, items) if len(items) > 1 else map(function, items)
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


@contextmanager
def workers(n_jobs: int | None) -> Iterator[Mapper]:
    """As `threads`, unless `joblib.parallel_config` names another backend, such as Dask's."""
    backend, configured = get_active_backend(prefer="threads")
    if isinstance(backend, ThreadingBackend):
        # joblib's own threads poll for results every 10 ms, which is long beside these tasks, and outlive Ctrl-C.
        with threads(configured if n_jobs is None else n_jobs) as mapper:
            yield mapper
    else:
        worker_count(n_jobs)
        with joblib.Parallel(n_jobs) as parallel:
            yield lambda function, items: iter(parallel(map(joblib.delayed(function), items)))
