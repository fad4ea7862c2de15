"""Settings that threads change for a while do not outlast them."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info

from bayesmix.core.isolation import ignoring_warnings, one_blas_thread


def test_only_the_named_warnings_are_ignored_and_only_inside_the_block():
    with warnings.catch_warnings(record=True, action="always") as caught:
        with ignoring_warnings(FutureWarning, "old"):
            warnings.warn("old call", FutureWarning, stacklevel=1)
            warnings.warn("other text", FutureWarning, stacklevel=1)
            warnings.warn("old, of another category", UserWarning, stacklevel=1)
        warnings.warn("old, afterwards", FutureWarning, stacklevel=1)
    assert [str(warning.message) for warning in caught] == ["other text", "old, of another category", "old, afterwards"]


def test_two_threads_take_turns_and_leave_no_filter_behind():
    """Without turns, the second would enter while the first is inside, leave last and put back the first's filter."""
    second_is_inside, first_has_left = threading.Event(), threading.Event()

    def second():
        with ignoring_warnings(FutureWarning):
            second_is_inside.set()
            first_has_left.wait(60)

    with warnings.catch_warnings(action="error"), ThreadPoolExecutor(1) as pool:
        before = list(warnings.filters)
        with ignoring_warnings(UserWarning):
            running = pool.submit(second)
            overlapped = second_is_inside.wait(0.1)
        first_has_left.set()
        running.result()
        assert not overlapped and warnings.filters == before
        with pytest.raises(UserWarning):
            warnings.warn("the user's own", stacklevel=1)


def test_overlapping_limits_on_blas_threads_are_lifted():
    def blas_threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        before, first, second = blas_threads(), one_blas_thread(), one_blas_thread()
        one.submit(first.__enter__).result(), other.submit(second.__enter__).result()
        assert blas_threads() <= {1}
        one.submit(first.__exit__, None, None, None).result(), other.submit(second.__exit__, None, None, None).result()
        assert blas_threads() == before
