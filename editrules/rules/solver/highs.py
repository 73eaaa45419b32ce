"""The only place that creates and runs HiGHS."""

from typing import Any

from highspy import Highs, HighsModelStatus, HighsStatus


def create_highs(**options: object) -> Any:
    """Return a silent HiGHS instance with `options` set."""
    highs: Any = Highs()  # type: ignore[no-untyped-call]  # its stubs lack many methods
    for name, value in ({"output_flag": False} | options).items():
        require_success(highs.setOptionValue(name, value), f"setOptionValue({name!r}, {value!r})")
    return highs


def run_highs(highs: Any) -> HighsModelStatus:
    """Solve the loaded model and return its status. Raise RuntimeError if HiGHS refuses to start.

    HiGHS creates a scheduler at its first run, and then refuses to run with any other thread count. Other code in the
    process may have created one, or may create one later. So a one-thread scheduler exists only during this call, and
    a scheduler of another size is used as it is.
    """
    highs.setOptionValue("threads", 1)
    if _try_run(highs):
        Highs.resetGlobalScheduler(True)
    else:
        highs.setOptionValue("threads", 0)
        if not _try_run(highs):
            raise RuntimeError("HiGHS returned an error from run(), without solving the model.")
    status: HighsModelStatus = highs.getModelStatus()
    return status


def require_success(status: HighsStatus, call: str) -> None:
    if status == HighsStatus.kError:
        raise RuntimeError(f"HiGHS returned an error from {call}.")


def _try_run(highs: Any) -> bool:
    """Return False if the solver did not start. A numerical failure sets a model status, which the caller handles."""
    return bool(highs.run() != HighsStatus.kError or highs.getModelStatus() != HighsModelStatus.kNotset)
