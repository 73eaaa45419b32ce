"""`editrules evaluate`: inject errors into the user's valid records, and report the accuracy of editing."""

import argparse

import editrules
from app.cli import flags
from app.cli.main import ExitStatus
from app.cli.progress import open_progress_bar
from editrules.simulation.options import EvaluateOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=flags.parse_existing_file, metavar="DATA", help="The batch.")
    parser.add_argument(
        "--rules", type=flags.parse_existing_file, required=True, metavar="FILE", help="The edit rules."
    )
    parser.add_argument("--json", action="store_true", help="Print every figure as JSON.")
    flags.add_previous_argument(parser)
    flags.add_options(parser, EvaluateOptions)


def run_command(args: argparse.Namespace) -> int:
    options = flags.parse_options(args, EvaluateOptions)
    with open_progress_bar() as progress:
        evaluation = editrules.evaluate(args.data, args.rules, previous=args.previous, progress=progress, **options)
    print(evaluation.model_dump_json(indent=2) if args.json else evaluation.describe())
    return ExitStatus.OK
