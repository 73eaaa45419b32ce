"""`editrules check`: analyse rules, alone or with a batch."""

import argparse

from app.cli import flags
from app.cli.main import ExitStatus
from editrules.rules.analysis.analyse import check
from editrules.rules.options import RuleOptions
from editrules.tables.options import TableOptions


class CheckOptions(TableOptions, RuleOptions):
    """The options that affect a check."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("rules", type=flags.parse_existing_file, metavar="RULES", help="The edit rules.")
    parser.add_argument("data", type=flags.parse_existing_file, nargs="?", metavar="DATA", help="A batch to count.")
    flags.add_previous_argument(parser)
    parser.add_argument("--json", action="store_true", help="Print the report as JSON.")
    flags.add_options(parser, CheckOptions)


def run_command(args: argparse.Namespace) -> int:
    report = check(args.rules, args.data, previous=args.previous, **flags.parse_options(args, CheckOptions))
    print(report.model_dump_json(indent=2) if args.json else report)
    return ExitStatus.OK if report.usable else ExitStatus.BAD_INPUT
