"""The process-wide BLAS thread limit."""

from contextlib import ExitStack

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import editrules
from editrules.parallel import create_executor


def get_blas_thread_counts():
    """Return the limits of the threaded BLAS libraries. A solver may bundle one that is built without threads."""
    libraries = (library for library in threadpool_info() if library["user_api"] == "blas")
    return {library["num_threads"] for library in libraries if library.get("threading_layer") != "disabled"}


@pytest.fixture(autouse=True)
def use_two_blas_threads():
    import editrules.inference.regress  # noqa: F401  # loads every BLAS library before the limit is set

    with threadpool_limits(2, "blas"):
        if get_blas_thread_counts() != {2}:
            pytest.skip("The BLAS library does not support two threads.")
        yield


def test_limit_lasts_until_last_overlapping_executor_exits():
    with ExitStack() as first_run:
        first_run.enter_context(create_executor(1, None))
        with create_executor(1, None):
            first_run.close()
            assert get_blas_thread_counts() == {1}
    assert get_blas_thread_counts() == {2}


def test_limit_is_restored_after_exception():
    with pytest.raises(ZeroDivisionError), create_executor(1, None) as executor:
        executor.run(lambda report_progress: 1 / 0, "stage", (0, 1))
    assert get_blas_thread_counts() == {2}


def test_executor_keeps_limit_after_overlapping_regression_ends():
    records = [{"x": x, "y": y} for x, y in np.random.default_rng(0).normal(size=(30, 2)).tolist()]
    with ExitStack() as overlapping_runs:

        def start_executor(stage, fraction):
            assert get_blas_thread_counts() == {1}
            overlapping_runs.enter_context(create_executor(1, None))

        editrules.regress(records, "y ~ x", draws=100, progress=start_executor)
        assert get_blas_thread_counts() == {1}
    assert get_blas_thread_counts() == {2}
