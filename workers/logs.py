"""JSON logs that cannot contain a cell value.

An exception message or a parser warning may quote the data. Exceptions are therefore logged by type and stack location,
and only the loggers in `LOGGERS_WITHOUT_DATA` keep their messages.
"""

import json
import logging
import os
import sys
import threading
import traceback
from datetime import UTC, datetime

LOGGERS_WITHOUT_DATA = {"app", "workers", "alembic", "celery", "kombu", "uvicorn"}
_STANDARD_FIELDS = {*vars(logging.makeLogRecord({})), "message", "asctime"}

logger = logging.getLogger(__name__)


def describe_exception(error: BaseException | None) -> list[str]:
    """Return the type and stack frames of `error` and of its causes, without messages or variable values."""
    lines: list[str] = []
    seen_ids: set[int] = set()
    while error is not None and id(error) not in seen_ids:
        seen_ids.add(id(error))
        lines.append(f"{type(error).__module__}.{type(error).__qualname__}{_get_error_code(error)}")
        lines += [
            f"  {frame.filename}:{frame.lineno} in {frame.name}" for frame in traceback.extract_tb(error.__traceback__)
        ]
        first_child = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else None
        error = first_child or error.__cause__ or error.__context__
    return lines


def _get_error_code(error: BaseException) -> str:
    """Return the errno text, SQLSTATE or SQLite error name. These come from fixed lists, so they contain no data."""
    if isinstance(error, OSError) and isinstance(error.errno, int):
        return f" ({os.strerror(error.errno)})"
    code = getattr(error, "sqlstate", None) or getattr(error, "sqlite_errorname", None)
    return f" ({code})" if code else ""


class JsonFormatter(logging.Formatter):
    """Formats a log record as one line of JSON, and redacts any message that may contain data."""

    def format(self, record: logging.LogRecord) -> str:
        package = record.name.partition(".")[0]
        entry: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
        }
        # uvicorn puts whole tracebacks into some messages.
        if package in LOGGERS_WITHOUT_DATA and "Traceback" not in (message := record.getMessage()):
            entry["event"] = message.strip()
        else:
            entry["event"] = f"message withheld, from {record.pathname}:{record.lineno}"
        if package in ("app", "workers"):
            entry |= {name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS}
        if record.exc_info:
            entry["exception"] = describe_exception(record.exc_info[1])
        return json.dumps(entry, default=str)


def configure_logging(level: str) -> None:
    """Route all log records, warnings and uncaught exceptions of this process through `JsonFormatter`."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.raiseExceptions = False
    for package in ("app", "workers"):
        logging.getLogger(package).setLevel(level.upper())
    sys.excepthook = lambda _type, error, _stack: logger.critical("uncaught exception", exc_info=error)
    threading.excepthook = lambda hook_arguments: logger.critical(
        "uncaught exception", exc_info=hook_arguments.exc_value
    )
    sys.unraisablehook = lambda hook_arguments: logger.error("ignored exception", exc_info=hook_arguments.exc_value)
