"""Settings that one thread changes for a while reach no other thread, and do not outlast it."""

import pickle
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from sklearn.utils.parallel import Parallel, delayed
from threadpoolctl import threadpool_info

from bayesmix.core.isolation import isolated, one_blas_thread


def test_overlapping_blocks_silence_only_their_own_threads():
    inside, may_leave = threading.Semaphore(0), [threading.Event(), threading.Event()]

    @isolated
    def quiet(event):
        with warnings.catch_warnings(action="ignore"):
            warnings.warn("silenced", stacklevel=1)
            inside.release()
            event.wait(60)
        with pytest.raises(UserWarning):
            warnings.warn("heard again", stacklevel=1)

    with warnings.catch_warnings(action="error"), ThreadPoolExecutor(2) as pool:
        before = list(warnings.filters)
        running = [(pool.submit(quiet, event), inside.acquire(timeout=60))[0] for event in may_leave]
        try:
            with pytest.raises(UserWarning):
                warnings.warn("the user's own", stacklevel=1)
            assert pickle.dumps(warnings.filters)
        finally:
            for event, future in zip(may_leave, running, strict=True):  # The first in is the first out.
                event.set()
                future.exception()
        assert [future.result() for future in running] == [None, None] and warnings.filters == before


def test_a_block_records_only_its_own_threads_warnings():
    @isolated
    def record():
        with warnings.catch_warnings(record=True, action="always") as caught, ThreadPoolExecutor(1) as pool:
            warnings.warn("ours", stacklevel=1)
            pool.submit(warnings.warn, "theirs").result()
        return [str(warning.message) for warning in caught]

    with pytest.warns(UserWarning, match="theirs"):
        assert record() == ["ours"]


def test_scikit_learn_can_copy_the_filters_meanwhile():
    @isolated
    def copy():
        with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(1) as pool:
            return pool.submit(Parallel(1), [delayed(abs)(-1)]).result()

    assert copy() == [1]


def test_overlapping_limits_on_blas_threads_are_lifted():
    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        before, first, second = blas_threads(), one_blas_thread(), one_blas_thread()
        one.submit(first.__enter__).result(), other.submit(second.__enter__).result()
        assert blas_threads() <= {1}
        one.submit(first.__exit__, None, None, None).result(), other.submit(second.__exit__, None, None, None).result()
        assert blas_threads() == before
