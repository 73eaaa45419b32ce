"""The sandbox process. It reads requests from standard input and writes events to standard output, as JSON lines."""

import errno
import gc
import json
import os
import queue
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from editrules.errors import InputError
from editrules.rules.errors import RuleError
from workers.logs import describe_exception
from workers.task_names import SandboxProfile


def main(profile: SandboxProfile) -> None:
    """Warm up for `profile`, then run requests until standard input closes."""
    # The parent handles signals to the process group, by releasing the job with its checkpoint.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if profile == SandboxProfile.JOBS and os.name == "posix":
        os.nice(5)  # Requests and heartbeats have priority over sampling.
    channel = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    requests: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
    threading.Thread(target=_read_requests, args=(requests,), daemon=True).start()
    with suppress(OSError):  # If the machine runs out of memory, the OOM killer should select this process first.
        Path("/proc/self/oom_score_adj").write_text("1000")

    def send_event(event: str, value: object = None) -> None:
        print(json.dumps([event, value]), file=channel, flush=True)

    gc.set_threshold(200_000)  # The default threshold rescans the libraries' objects many times during import.
    from workers.tasks.registry import TASKS, WARM_UPS
    from workers.tasks.task_context import TaskContext

    def run_request(request: dict[str, Any]) -> object:
        os.chdir(request["directory"])  # Relative paths keep the server's directories out of messages and results.
        task = TaskContext(request["options"], lambda stage, fraction: send_event("progress", [stage, float(fraction)]))
        try:
            return TASKS[request["task"]](task)
        finally:
            os.chdir(os.environ["TMPDIR"])

    _call_and_classify(WARM_UPS[profile])  # An error here recurs in the first task, which reports it.
    gc.freeze()
    gc.set_threshold(10_000)
    while True:
        request = requests.get()
        send_event("started")
        send_event(*_call_and_classify(run_request, request))


def _read_requests(requests: queue.SimpleQueue[dict[str, Any]]) -> None:
    for line in sys.stdin.buffer:
        requests.put(json.loads(line))
    os._exit(0)  # The parent has exited.


def _call_and_classify(function: Callable[..., object], *arguments: object) -> tuple[str, object]:
    """Call `function`, and return the event name and JSON payload that describe its result or exception."""
    try:
        return "returned", function(*arguments)
    except BaseException as error:  # A panic in a Rust library is not an Exception.
        if _is_caused_by_full_disk(error):
            return "os_error", errno.ENOSPC
        match error:
            case RuleError():
                return "rule_error", [problem.model_dump() for problem in error.problems]
            case InputError():
                return "input_error", str(error)
            case MemoryError():
                return "memory_error", None
            case OSError():
                return "os_error", error.errno or errno.EIO
        return "internal_error", describe_exception(error)


def _is_caused_by_full_disk(error: BaseException | None) -> bool:
    """Some libraries wrap the OSError in an exception of their own, which must not count against the job."""
    while error is not None:
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            return True
        error = error.__context__
    return False


if __name__ == "__main__":
    main(SandboxProfile(sys.argv[1]))
