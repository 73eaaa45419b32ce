"""`editrules demo`: start a service, submit a simulated survey over HTTP, and print the result."""

import argparse
import os
import secrets
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from app.cli.flags import create_integer_parser
from app.cli.outputs import require_writable
from app.cli.submit import wait_and_download

if TYPE_CHECKING:
    from app.client import Client

DISPLAYED_CHANGE_COUNT = 8


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, default=Path("editrules-demo"), metavar="DIR", help="Default: %(default)s.")
    parser.add_argument(
        "--records", type=create_integer_parser(10, 10**6), default=1000, metavar="N", help="Default: 1000."
    )
    parser.add_argument(
        "--serve",
        action=argparse.BooleanOptionalAction,
        default=sys.stdin is not None and sys.stdin.isatty() and sys.stdout.isatty(),
        help="Afterwards, keep the web page up until Ctrl-C. By default, only on a terminal.",
    )


def run_command(args: argparse.Namespace) -> int:
    from editrules.simulation.survey import example_survey

    require_writable(args.out)
    args.out.mkdir(parents=True, exist_ok=True)
    data, rules, truth, result = (args.out / name for name in ("survey.csv", "rules.txt", "truth.csv", "result"))
    with _start_temporary_service() as (client, url, key):
        survey = example_survey(args.records, seed=1)
        survey.reported.write_csv(data)
        survey.truth.write_csv(truth)
        rules.write_text(survey.rules, encoding="utf-8")
        print(
            f"Sending {args.records:,} simulated business returns, with injected errors, to a service on this machine."
        )
        print("The first run compiles the sampler, which takes about a minute.\n", flush=True)
        job_id = client.submit(data, rules).id
        status = wait_and_download(client, job_id, result)
        _compare_with_truth(result / "changes.csv", truth)
        print(f"To try your own options: editrules run {data} --rules {rules} --out {result}")
        if args.serve:
            _serve_until_interrupted(f"{url}/#/jobs/{job_id}", key)
        else:
            print("To browse and review the result on the web page: editrules demo --serve")
    return status


def _serve_until_interrupted(link: str, key: str) -> None:
    print(f"\nBrowse and review the result at {link}\nSign in with the key {key}")
    print("Ctrl-C stops the service, and removes its jobs and decisions.", flush=True)
    with suppress(KeyboardInterrupt):
        while True:
            time.sleep(60)  # Polars's signal handler resumes a wait on a lock, which Ctrl-C would then never end.


@contextmanager
def _start_temporary_service() -> Iterator[tuple[Client, str, str]]:
    """Yield a client, the URL and the API key of a service in a temporary directory."""
    from app.api.server import open_listener, open_server
    from app.client import Client
    from workers.service_context import open_service_context
    from workers.settings import Settings

    # Isolate the demo from any deployment configured in the environment.
    for name in Settings.model_fields:
        os.environ.pop(f"EDITRULES_{name.upper()}", None)
    key = secrets.token_urlsafe()
    with (
        tempfile.TemporaryDirectory() as data_directory,
        open_listener("127.0.0.1", 0) as listener,
        open_service_context(Settings(data_dir=data_directory, api_key=key)) as context,
        open_server(context, workers=1) as server,
        Client(url := f"http://127.0.0.1:{listener.getsockname()[1]}", key) as client,
    ):
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield client, url, key
        finally:
            server.should_exit = True
            thread.join()


def _compare_with_truth(changes_file: Path, truth_file: Path) -> None:
    import polars as pl
    from rich.console import Console
    from rich.table import Table

    truth = pl.read_csv(truth_file, infer_schema=False).unpivot(index="id", variable_name="field", value_name="true")
    changes = pl.read_csv(changes_file, infer_schema=False).drop_nulls("reported")
    changes = changes.join(truth, on=["id", "field"], maintain_order="left")
    true_errors = changes.filter(pl.col("reported").cast(pl.Float64) != pl.col("true").cast(pl.Float64))
    reason = pl.col("reason").str.extract(r"^(deduced|swapped|[^;]+)")
    displayed = changes.select("id", "field", "reported", "edited", "true", reason).head(DISPLAYED_CHANGE_COUNT)
    table = Table(*displayed.columns, title="The first changes, beside the truth that the service never saw", box=None)
    for row in displayed.iter_rows():
        table.add_row(*row)
    print()
    Console(markup=False).print(table)
    print(f"Of {changes.height} reported values that were changed, {true_errors.height} were really wrong.")
