"""`editrules regress`: Bayesian linear regression with missing values."""

import argparse
import json
from pathlib import Path

import editrules
from app.cli import flags
from app.cli.main import ExitStatus
from app.cli.outputs import require_writable
from app.cli.progress import open_progress_bar
from editrules.inference.options import RegressSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=flags.parse_existing_file, metavar="DATA", help="The table.")
    parser.add_argument("formula", metavar="FORMULA", help='Such as "read ~ parents + iq + ses + treat".')
    parser.add_argument("--out", type=Path, metavar="DIR", help="A directory for the tables and the draws.")
    parser.add_argument("--json", action="store_true", help="Print every figure as JSON.")
    flags.add_options(parser, RegressSettings)


def run_command(args: argparse.Namespace) -> int:
    options = flags.parse_options(args, RegressSettings)
    if args.out:
        require_writable(args.out)
    with open_progress_bar() as progress:
        regression = editrules.regress(args.data, args.formula, progress=progress, **options)
    if args.out:
        regression.write(args.out)
    print(json.dumps(regression.summary, indent=2) if args.json else regression.describe())
    return ExitStatus.OK
