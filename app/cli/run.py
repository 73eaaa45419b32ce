"""`editrules run`: edit a batch in this process."""

import argparse
from pathlib import Path

import editrules
from app.cli import flags
from app.cli.main import ExitStatus
from app.cli.outputs import require_writable
from app.cli.progress import open_progress_bar
from editrules.options import Options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_rules_and_checkpoint(parser)
    parser.add_argument(
        "--model",
        type=flags.parse_existing_file,
        metavar="FILE",
        help="Edit with this model and its rules, and fit none.",
    )
    flags.add_batch_arguments(parser)


def add_rules_and_checkpoint(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--rules",
        type=flags.parse_existing_file,
        metavar="FILE",
        help="The edit rules. Default: none, which only imputes.",
    )
    parser.add_argument(
        "--checkpoint", type=Path, metavar="DIR", help="Where a long run saves its state, and resumes from."
    )


def run_command(args: argparse.Namespace) -> int:
    options = flags.parse_options(args, Options)
    require_writable(args.out)
    with open_progress_bar() as progress:
        result = editrules.edit(
            args.data,
            args.rules,
            model=args.model,
            progress=progress,
            checkpoint=args.checkpoint,
            **flags.get_side_tables(args),
            **options,
        )
        result.write(args.out)
    return finish_run(result.describe(), args.out, result.unresolved)


def finish_run(description: str, output_directory: Path, unresolved_count: int) -> int:
    print(f"{description}\nThe result is in {output_directory}")
    return ExitStatus.UNRESOLVED if unresolved_count else ExitStatus.OK
