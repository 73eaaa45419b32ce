"""`editrules estimate`: totals and models from a result, with intervals that include imputation."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING

import editrules
from app.cli import flags
from app.cli.main import ExitStatus
from app.cli.outputs import require_distinct_output
from editrules.inference.options import EstimateOptions
from editrules.tables.output_directory import list_result_files

if TYPE_CHECKING:
    from editrules.inference.estimates_result import Estimates


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("result", type=Path, metavar="RESULT", help="The directory that `run` or `submit` wrote.")
    parser.add_argument(
        "--previous", type=Path, metavar="PATH", help="The previous period's result or file. Adds the change since."
    )
    add_output_arguments(parser)
    flags.add_options(parser, EstimateOptions)


def run_command(args: argparse.Namespace) -> int:
    if args.out:
        directories = filter(None, (args.result, args.previous))
        inputs = [directory / name for directory in directories for name in list_result_files(directory)]
        require_distinct_output(args.out, [*inputs, args.previous])
    options = flags.parse_options(args, EstimateOptions)
    return output_estimates(editrules.estimate(args.result, previous=args.previous, **options), args)


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="FILE", help="Also write the table, as .csv, .parquet or .xlsx.")
    parser.add_argument("--json", action="store_true", help="Print every figure as JSON.")


def output_estimates(estimates: Estimates, args: argparse.Namespace) -> int:
    if args.out:
        args.out.parent.mkdir(parents=True, exist_ok=True)
        estimates.write(args.out)
    print(json.dumps(estimates.as_json(), indent=2) if args.json else estimates.describe())
    return ExitStatus.OK
