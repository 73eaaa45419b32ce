"""The `editrules` command."""

import argparse
import atexit
import gc
import sys
from collections.abc import Sequence
from enum import IntEnum
from importlib import import_module

from editrules import __version__
from editrules.errors import InputError

# Only the chosen command's module is imported, to keep start-up fast.
COMMANDS = {
    "run": "Edit and impute a batch",
    "fit": "Fit a model to a batch, for later batches and single records",
    "score": "Score a few records with a stored model",
    "check": "Analyse rules, and count the records that fail them",
    "evaluate": "Measure accuracy on your own data, with injected errors",
    "estimate": "Estimate totals and models from a result, with intervals that include imputation",
    "pool": "Combine your own estimates from each imputation",
    "regress": "Fit a Bayesian linear regression to data with missing values",
    "demo": "Start a service, send it a simulated survey, and show what it finds",
    "serve": "Run the HTTP service",
    "worker": "Run jobs from a Redis broker",
    "submit": "Send a batch to a service, wait, and download the result",
    "keys": "Create, list and revoke API keys",
}


class ExitStatus(IntEnum):
    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    UNRESOLVED = 3
    INTERRUPTED = 130


class CommandError(Exception):
    """A failure that is not caused by bad input. Its message is printed."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv` (default: the process's arguments), and return its exit status."""
    gc.set_threshold(200_000)  # The default threshold triggers many full collections during imports.
    atexit.register(gc.freeze)  # Skips the final collection.
    arguments = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(prog="editrules", description="Bayesian editing and imputation of survey data.")
    parser.add_argument("--version", action="version", version=f"editrules {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary}.", allow_abbrev=False)
        if arguments[:1] == [name]:
            module = import_module(f"app.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run_command)
    args = parser.parse_args(arguments)
    try:
        return int(args.run(args))
    except InputError as error:
        return _report_error(str(error), ExitStatus.BAD_INPUT)
    except (CommandError, OSError) as error:
        return _report_error(str(error), ExitStatus.FAILED)
    except KeyboardInterrupt:
        return ExitStatus.INTERRUPTED
    except Exception as error:
        # Omit the message: it may quote a cell value, and schedulers retain a command's output.
        from workers.logs import describe_exception

        return _report_error("internal error\n" + "\n".join(describe_exception(error)), ExitStatus.FAILED)


def _report_error(message: str, status: ExitStatus) -> int:
    print(f"editrules: {message}", file=sys.stderr)
    return status
