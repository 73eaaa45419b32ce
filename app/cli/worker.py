"""`editrules worker`: a Celery worker."""

import argparse

from app.cli.main import CommandError, ExitStatus


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "It needs EDITRULES_BROKER_URL, and runs one job at a time on all cores. More workers share large jobs."
    )
    parser.add_argument("--check", action="store_true", help="Only test the database, storage and broker, and exit.")


def run_command(args: argparse.Namespace) -> int:
    from workers.running.celery_runner import CeleryRunner, run_celery_worker
    from workers.service_context import initialize_service_process
    from workers.store.database import DATABASE_OUTAGE_ERRORS

    with initialize_service_process() as context:
        if not args.check:
            run_celery_worker(context)
            return ExitStatus.OK
        try:
            context.database.check_access()
        except DATABASE_OUTAGE_ERRORS:
            raise CommandError("The database is unreachable, or does not accept writes.") from None
        context.storage.check_access()
        if not CeleryRunner(context.settings).is_available():
            raise CommandError("The broker is unreachable.")
    return ExitStatus.OK
