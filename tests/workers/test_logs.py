import json
import subprocess
import sys

PROGRAM = """
import logging, sys, threading, warnings
from workers.logs import configure_logging

cell = sys.argv[1]
def raise_error():
    try:
        float(cell)
    except ValueError as error:
        raise ExceptionGroup(cell, [KeyError(cell)]) from error

configure_logging("debug")
logging.getLogger("some.parser").warning(f"cannot parse {cell}")
warnings.warn(cell)
thread = threading.Thread(target=raise_error)
thread.start()
thread.join()
raise_error()
"""


def test_exception_and_warning_messages_are_redacted():
    log = subprocess.run([sys.executable, "-c", PROGRAM, "CONFIDENTIAL"], capture_output=True, text=True).stderr
    entries = list(map(json.loads, log.splitlines()))
    assert [entry["level"] for entry in entries] == ["warning", "warning", "critical", "critical"]
    assert "builtins.KeyError" in entries[-1]["exception"]
    assert "CONFIDENTIAL" not in log
