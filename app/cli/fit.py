"""`editrules fit`: fit a model to a batch, and save it."""

import argparse

import editrules
from app.cli import flags
from app.cli.main import ExitStatus
from app.cli.outputs import require_distinct_output
from app.cli.progress import open_progress_bar
from app.cli.run import add_rules_and_checkpoint
from editrules.options import Options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_rules_and_checkpoint(parser)
    flags.add_batch_arguments(parser, "FILE", "The file for the model.")


def run_command(args: argparse.Namespace) -> int:
    options, tables = flags.parse_options(args, Options), flags.get_side_tables(args)
    require_distinct_output(args.out, (args.data, args.rules, *tables.values()))
    with open_progress_bar() as progress:
        model = editrules.fit(args.data, args.rules, progress=progress, checkpoint=args.checkpoint, **tables, **options)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    model.save(args.out)
    print(f"{model!r}\nIt is in {args.out}")
    return ExitStatus.OK
