"""`editrules submit`: edit a batch on a service, with the flags of `run`."""

import argparse
import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from app.cli import flags
from app.cli.main import CommandError
from app.cli.outputs import require_writable
from app.cli.progress import open_progress_bar
from app.cli.run import finish_run
from editrules.errors import InputError
from editrules.options import Options

if TYPE_CHECKING:
    from app.client import Client

_BAD_INPUT_STATUSES = (400, 413, 422)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The key is read from EDITRULES_API_KEY, since other users can see a command's arguments."
    rules = parser.add_mutually_exclusive_group()
    rules.add_argument("--rules", type=flags.parse_existing_file, metavar="FILE", help="The edit rules.")
    rules.add_argument("--rule-set", metavar="NAME[@VERSION]", help="Rules that the service has stored.")
    parser.add_argument("--model", metavar="ID", help="Edit with this stored model and its rules, and fit none.")
    flags.add_batch_arguments(parser)
    url = os.environ.get("EDITRULES_URL", "http://127.0.0.1:8000")
    parser.add_argument(
        "--url", default=url, help="The service. Default: EDITRULES_URL, else this machine's port 8000."
    )
    parser.add_argument("--ca-file", type=flags.parse_existing_file, metavar="FILE", help="Your own TLS authority.")
    parser.add_argument("--idempotency-key", metavar="TEXT", help="With the same key, a rerun rejoins the same job.")
    parser.add_argument("--delete", action="store_true", help="Remove the job from the service once it is downloaded.")


def run_command(args: argparse.Namespace) -> int:
    import httpx

    from app.client import Client, ServiceError

    options = Options(**flags.parse_options(args, Options))
    require_writable(args.out)
    if not (key := os.environ.get("EDITRULES_API_KEY", "").strip()):
        raise InputError("Put your key in the environment variable EDITRULES_API_KEY.")
    try:
        with Client(args.url, key, retry_timeout=0, ca_file=args.ca_file) as client:
            client.health()  # Fail fast on a wrong URL. Later requests are retried.
        with Client(args.url, key, ca_file=args.ca_file) as client:
            job = client.submit(
                args.data,
                args.rules,
                rule_set=args.rule_set,
                model=args.model,
                options=options,
                side_tables=flags.get_side_tables(args),
                idempotency_key=args.idempotency_key,
            )
            status = wait_and_download(client, job.id, args.out)
            if args.delete:
                client.delete(job.id)
            return status
    except ServiceError as error:
        raise (InputError if error.problem.status in _BAD_INPUT_STATUSES else CommandError)(str(error)) from None
    except httpx.LocalProtocolError:  # Its message quotes the header, which may be the key.
        raise InputError("The API key or the idempotency key has a character that HTTP does not allow.") from None
    except (httpx.TransportError, httpx.InvalidURL) as error:
        raise CommandError(f"The service at {args.url} cannot be reached: {error}") from None


def wait_and_download(client: Client, job_id: str, output_directory: Path) -> int:
    """Wait for the job, download its result, print its summary, and return the exit status."""
    from editrules.results.text_summary import format_summary

    print(f"Job {job_id} was accepted.", file=sys.stderr)
    with open_progress_bar() as progress:
        job = client.wait(job_id, progress)
    if job.error:
        raise (InputError if job.error.cause == "input" else CommandError)(job.error.detail)
    if not job.results:
        raise CommandError("The job was cancelled.")
    client.download(job, output_directory)
    return finish_run(
        format_summary(json.loads((output_directory / "summary.json").read_bytes())),
        output_directory,
        job.unresolved or 0,
    )
