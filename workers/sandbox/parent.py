"""A warm child process that does all processing of users' data, within time and memory limits.

The API or worker that owns the child survives any failure of it. The child can be killed at any time, and its output is
discarded.
"""

import json
import os
import queue
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import psutil

from editrules.errors import InputError
from editrules.rules.errors import Problem, RuleError
from workers.schemas import Failure
from workers.service_context import ServiceContext
from workers.task_names import SandboxProfile, TaskName

POLL_SECONDS = 0.05
# A child whose resident memory exceeds this after a task is restarted, to free the memory.
MAX_IDLE_BYTES = 2**30
# These tasks are exempt, because they cache a batch or models for later tasks.
_STATEFUL_TASKS = (TaskName.PLAN_SUBTASKS, TaskName.RUN_SUBTASKS, TaskName.OPEN_MODEL, TaskName.SCORE)
# The signals that a process brings on itself. Any other was sent by another process, or by the OOM killer.
_FAULT_SIGNAL_NAMES = ("SIGABRT", "SIGBUS", "SIGFPE", "SIGILL", "SIGSEGV", "SIGSYS", "SIGTRAP", "SIGXCPU")
_FAULT_SIGNALS = {number for number in signal.Signals if number.name in _FAULT_SIGNAL_NAMES}


class LimitError(Exception):
    """A task failed in a way that a retry would repeat, such as exceeding its time or memory limit."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.detail)
        self.failure = failure


def build_time_limit_error(seconds: float) -> LimitError:
    return LimitError(Failure(cause="time-limit", detail=f"The task exceeded the time limit of {seconds:g} seconds."))


class CrashError(Exception):
    """The child died, hung or raised an unexpected exception. `trace` contains no cell value."""

    def __init__(self, trace: list[str]) -> None:
        super().__init__()
        self.trace = trace


class InterruptionError(CrashError):
    """Another process killed or suspended the child, so the task is not the cause."""


class Sandbox:
    """Runs the tasks of `workers.tasks` one at a time, each for at most `timeout_seconds`."""

    def __init__(self, context: ServiceContext, profile: SandboxProfile, timeout_seconds: float) -> None:
        self._context = context
        self._profile = profile
        self._timeout_seconds = timeout_seconds
        self._start_process()

    def run_task(
        self,
        task: TaskName,
        directory: Path,
        options: dict[str, Any],
        progress: Callable[[str, float], None] = lambda _stage, _fraction: None,
        poll: Callable[[], None] = lambda: None,
    ) -> Any:
        """Run `task` in the child, and return its JSON result.

        Parameters
        ----------
        directory : Path
            The task's working directory.
        options : dict
            Passed to the task as `TaskContext.options`.
        progress : callable
            Receives the stage and the completed fraction.
        poll : callable
            Called at least every `POLL_SECONDS`. It cancels the task by raising.

        Raises
        ------
        InputError, LimitError, CrashError, InterruptionError
        OSError
            If the child could not read or write a file.
        """
        if self._process.poll() is not None:
            self._restart_process()
        try:
            with suppress(BrokenPipeError):  # The child's death is reported below.
                _send_request(self._process.stdin, {"task": task, "directory": str(directory), "options": options})
            event, value = self._wait_for_response(progress, poll)
        except BaseException:
            self._restart_process()
            raise
        max_idle_bytes = min(MAX_IDLE_BYTES, self._context.settings.job_memory)
        if event in ("internal_error", "memory_error") or (
            task not in _STATEFUL_TASKS and self._get_resource_usage()[0] > max_idle_bytes
        ):
            self._restart_process()
        match event:
            case "returned":
                return value
            case "rule_error":
                raise RuleError(list(map(Problem.model_validate, value)))
            case "input_error":
                raise InputError(value)
            case "os_error":
                raise OSError(value, os.strerror(value))
            case "memory_error":
                raise self._build_memory_limit_error()
            case _:
                raise CrashError(value)

    def close(self) -> None:
        self._process.kill()
        self._process.wait()
        if self._process.stdin:
            with suppress(BrokenPipeError):
                self._process.stdin.close()

    def _wait_for_response(self, progress: Callable[[str, float], None], poll: Callable[[], None]) -> tuple[str, Any]:
        settings = self._context.settings
        deadline = float("inf")  # The warm-up does not count towards the time limit.
        last_cpu_seconds, idle_seconds = 0.0, 0.0
        oom_kill_count = _count_oom_kills()
        while True:
            poll()
            try:
                event, value = self._events.get(timeout=POLL_SECONDS)
            except queue.Empty:
                idle_seconds += POLL_SECONDS
            else:
                if event == "started":
                    deadline = time.monotonic() + self._timeout_seconds
                elif event == "progress":
                    progress(*value)
                elif event == "exited":
                    raise self._build_exit_error(oom_kill_count)
                else:
                    return event, value
            resident_bytes, cpu_seconds = self._get_resource_usage()
            if cpu_seconds != last_cpu_seconds:
                last_cpu_seconds, idle_seconds = cpu_seconds, 0.0
            if resident_bytes > settings.job_memory:
                raise self._build_memory_limit_error()
            if time.monotonic() > deadline:
                raise build_time_limit_error(self._timeout_seconds)
            if idle_seconds > 4 * settings.lease_seconds:
                with suppress(psutil.Error):
                    if self._process_monitor.status() == psutil.STATUS_STOPPED:
                        raise InterruptionError(["the process was suspended"])
                raise CrashError(["the process hung: its CPU time stopped increasing"])

    def _build_exit_error(self, initial_oom_kill_count: int) -> CrashError:
        """Attribute the child's exit to the task, unless a signal from another process caused it."""
        exit_status = self._process.wait()
        trace = [f"exit status {exit_status}"]
        if exit_status >= 0 or -exit_status in _FAULT_SIGNALS:
            return CrashError(trace)
        if -exit_status == signal.SIGKILL and _count_oom_kills() > initial_oom_kill_count:
            return CrashError([*trace, "killed by the OOM killer"])
        return InterruptionError(trace)

    def _get_resource_usage(self) -> tuple[int, float]:
        """Return the child's resident bytes and CPU seconds."""
        try:
            return self._process_monitor.memory_info().rss, sum(self._process_monitor.cpu_times()[:2])
        except psutil.Error:
            return 0, 0.0

    def _build_memory_limit_error(self) -> LimitError:
        limit = self._context.settings.job_memory.human_readable(separator=" ")
        return LimitError(Failure(cause="memory-limit", detail=f"The task exceeded the memory limit of {limit}."))

    def _start_process(self) -> None:
        # The child needs none of the service's passwords.
        environment = {name: value for name, value in os.environ.items() if not _is_secret(name)}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "workers.sandbox.child", self._profile],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment | {"TMPDIR": str(self._context.scratch.path)},
        )
        self._process_monitor = psutil.Process(self._process.pid)
        self._events: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        threading.Thread(target=_relay_events, args=(self._process.stdout, self._events), daemon=True).start()

    def _restart_process(self) -> None:
        self.close()
        self._start_process()


def _count_oom_kills() -> int:
    """Return the number of OOM kills so far in this container, or else on this Linux host, or else 0."""
    for path in ("/sys/fs/cgroup/memory.events", "/proc/vmstat"):
        with suppress(OSError):
            if match := re.search(r"^oom_kill (\d+)$", Path(path).read_text(), re.MULTILINE):
                return int(match[1])
    return 0


def _is_secret(variable: str) -> bool:
    return variable.startswith("EDITRULES_") and variable.endswith(("_URL", "_KEY"))


def _send_request(pipe: IO[bytes] | None, request: dict[str, Any]) -> None:
    assert pipe is not None
    pipe.write(json.dumps(request).encode() + b"\n")
    pipe.flush()


def _relay_events(pipe: IO[bytes], events: queue.SimpleQueue[tuple[str, Any]]) -> None:
    with pipe:
        for line in pipe:
            with suppress(ValueError):  # A killed child may leave a truncated line.
                events.put(tuple(json.loads(line)))
    events.put(("exited", None))
