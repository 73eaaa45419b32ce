"""A thread pool with progress reporting and cooperative cancellation."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager
from threading import Event, Lock

from threadpoolctl import LibController, ThreadpoolController

# Takes the name of the stage and the completed fraction of the whole job.
StageProgressCallback = Callable[[str, float], None]
# Takes the completed fraction of one task. Raises CancelledError once the executor is cancelled.
ProgressCallback = Callable[[float], None]

_PROGRESS_INTERVAL_SECONDS = 0.2


class _SingleThreadedBlas:
    """A context manager that limits BLAS to one thread, since its order of summation depends on its thread count.

    The limit is process-wide, so its users are counted, and the last to exit restores the original thread counts.
    """

    def __init__(self) -> None:
        self._lock = Lock()
        self._user_count = 0
        self._original_counts: dict[str, tuple[LibController, int]] = {}  # by the library's path

    def __enter__(self) -> None:
        # Each entry lists the libraries again, since an import may have loaded another one.
        libraries = ThreadpoolController().select(user_api="blas").lib_controllers
        with self._lock:
            for library in libraries:
                self._original_counts.setdefault(library.filepath, (library, library.num_threads))
                library.set_num_threads(1)
            self._user_count += 1

    def __exit__(self, *exception_info: object) -> None:
        with self._lock:
            self._user_count -= 1
            if self._user_count == 0:
                for library, thread_count in self._original_counts.values():
                    library.set_num_threads(thread_count)
                self._original_counts.clear()


single_threaded_blas = _SingleThreadedBlas()


class TaskExecutor:
    """Runs tasks on `pool`, while the calling thread reports their progress to `progress`."""

    def __init__(self, pool: ThreadPoolExecutor, progress: StageProgressCallback | None) -> None:
        self._pool = pool
        self._report_stage = progress or (lambda stage, fraction: None)
        self.cancel_event = Event()

    def map[Item, Result](
        self,
        task: Callable[[Item, ProgressCallback], Result],
        items: Sequence[Item],
        stage: str,
        span: tuple[float, float],
    ) -> list[Result]:
        """Return the result of `task` for each item, in order. The first exception is raised at once.

        Parameters
        ----------
        task : callable
            Takes an item and a progress callback.
        items : sequence
        stage : str
            The name under which progress is reported.
        span : tuple of float
            The completed fraction of the whole job at the start and at the end of this stage.
        """
        completed_fractions = [0.0] * len(items)

        def run_task(index: int) -> Result:
            def report_progress(fraction: float) -> None:
                if self.cancel_event.is_set():
                    raise CancelledError
                completed_fractions[index] = fraction

            result = task(items[index], report_progress)
            completed_fractions[index] = 1.0
            return result

        futures = [self._pool.submit(run_task, index) for index in range(len(items))]
        pending = set(futures)
        while pending:
            self._report_stage(stage, span[0] + (span[1] - span[0]) * sum(completed_fractions) / len(items))
            finished, pending = wait(pending, _PROGRESS_INTERVAL_SECONDS, FIRST_EXCEPTION)
            for future in finished:
                future.result()
        return [future.result() for future in futures]

    def run[Result](self, task: Callable[[ProgressCallback], Result], stage: str, span: tuple[float, float]) -> Result:
        """Return the result of a single task. The parameters are those of `map`."""
        return self.map(lambda _, report_progress: task(report_progress), [None], stage, span)[0]


def get_cpu_count() -> int:
    """Return the number of CPUs that this process may use."""
    return os.process_cpu_count() or 1


@contextmanager
def create_executor(threads: int | None, progress: StageProgressCallback | None) -> Iterator[TaskExecutor]:
    """Yield an executor, and cancel its tasks on exit.

    BLAS is limited to one thread meanwhile.

    Parameters
    ----------
    threads : int or None
        The number of worker threads. None means one for each CPU.
    progress : callable or None
        Called on the caller's thread.
    """
    pool = ThreadPoolExecutor(threads or get_cpu_count())
    executor = TaskExecutor(pool, progress)
    try:
        with single_threaded_blas:
            yield executor
    finally:
        executor.cancel_event.set()
        pool.shutdown(wait=False, cancel_futures=True)
