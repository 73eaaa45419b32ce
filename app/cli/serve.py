"""`editrules serve`: the HTTP service."""

import argparse
import logging
from typing import TYPE_CHECKING

from app.cli.flags import create_integer_parser, parse_existing_file
from app.cli.main import ExitStatus
from editrules.errors import InputError

if TYPE_CHECKING:
    from workers.service_context import ServiceContext

MIN_SECURE_KEY_LENGTH = 20

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="The address to listen on. Default: 127.0.0.1.")
    parser.add_argument(
        "--port", type=create_integer_parser(0, 65535), default=8000, help="Default: 8000; 0 takes a free one."
    )
    parser.add_argument(
        "--workers",
        type=create_integer_parser(1, 256),
        default=1,
        help="With no broker, how many jobs run at once. Default: 1.",
    )
    parser.add_argument(
        "--tls-certificate", type=parse_existing_file, metavar="FILE", help="Serve HTTPS with this PEM chain."
    )
    parser.add_argument("--tls-key", type=parse_existing_file, metavar="FILE", help="The certificate's private key.")


def run_command(args: argparse.Namespace) -> int:
    from app.api.server import open_listener, open_server
    from workers.service_context import initialize_service_process

    if args.tls_key and not args.tls_certificate:
        raise InputError("--tls-key needs --tls-certificate.")
    with (
        open_listener(args.host, args.port) as listener,
        initialize_service_process() as context,
        open_server(context, args.workers, args.tls_certificate, args.tls_key) as server,
    ):
        _ensure_initial_key(context)
        host = f"[{args.host}]" if ":" in args.host else args.host
        url = f"{'https' if args.tls_certificate else 'http'}://{host}:{listener.getsockname()[1]}"
        log.info("listening", extra={"url": url, "docs": f"{url}/docs", "data_dir": context.settings.data_dir})
        server.run([listener])
    log.info("stopped")
    return ExitStatus.OK


def _ensure_initial_key(context: ServiceContext) -> None:
    from app import keys

    if environment_key := context.settings.api_key:
        if len(environment_key.get_secret_value()) < MIN_SECURE_KEY_LENGTH:
            log.warning("EDITRULES_API_KEY is short enough to be guessed")
    elif not keys.list_keys(context.database):
        key = keys.create_key(context.database, keys.DEFAULT_ORGANISATION, keys.Role.SUBMIT, "first start")
        print(f"Your API key, which is shown only this once: {key.secret}", flush=True)
