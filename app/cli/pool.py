"""`editrules pool`: apply Rubin's rules to estimates computed from each imputation."""

import argparse

import editrules
from app.cli import flags
from app.cli.estimate import add_output_arguments, output_estimates
from app.cli.outputs import require_distinct_output
from editrules.inference.options import PoolOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "estimates",
        type=flags.parse_existing_file,
        metavar="FILE",
        help="A row for each imputation of each quantity: 'estimate', 'variance' or 'std_error', and its names.",
    )
    add_output_arguments(parser)
    flags.add_options(parser, PoolOptions)


def run_command(args: argparse.Namespace) -> int:
    if args.out:
        require_distinct_output(args.out, [args.estimates])
    return output_estimates(editrules.pool(args.estimates, **flags.parse_options(args, PoolOptions)), args)
