"""`editrules score`: score a few records with a stored model."""

import argparse

import editrules
from app.cli import flags
from app.cli.main import ExitStatus
from editrules.results.text_summary import replace_unprintable
from editrules.scoring.schemas import MAX_SCORED_RECORDS, GroupScore, RecordScore, ScoreOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "data", type=flags.parse_existing_file, metavar="DATA", help=f"Up to {MAX_SCORED_RECORDS} records."
    )
    parser.add_argument(
        "--model", type=flags.parse_existing_file, required=True, metavar="FILE", help="From 'fit' or 'run'."
    )
    parser.add_argument("--locked", type=flags.parse_list, default=[], metavar="A,B", help="Fields known to be right.")
    flags.add_previous_argument(parser)
    parser.add_argument("--json", action="store_true", help="Print the full result in the API's format.")
    flags.add_options(parser, ScoreOptions)


def _format_record_score(record: RecordScore) -> list[str]:
    if record.unresolved_because:
        lines = [f"Record {record.id} is UNRESOLVED: {record.unresolved_because}."]
    else:
        lines = [f"Record {record.id}: an error has probability {record.probability:.2f}."]
    lines += [f"  fails {'soft ' * rule.soft}{rule.name}: {rule.rule}" for rule in record.failed_rules]
    for name, field in record.fields.items():
        interval = f" ({field.lower} to {field.upper})" * (field.lower != field.upper)
        if field.question:
            detail = f"{field.probability:.2f}{f', {field.reason}' if field.reason else ''}"
            lines.append(f"  {name} = {field.reported} is wrong with probability {detail}. {field.question}")
        elif field.reported is None and field.edited is not None:
            lines.append(f"  {name} is blank, and likely {field.edited}{interval}.")
    if len(record.explanations) > 1:
        for explanation in record.explanations:
            values = ", ".join(f"{name} = {explanation.values[name]}" for name in explanation.fields)
            lines.append(f"  {explanation.probability:.2f}: {values or 'no error'}")
    return lines


def _format_group_score(group: GroupScore) -> list[str]:
    if group.probability is None:
        return [f"Group {group.id} is UNRESOLVED."]
    lines = [f"Group {group.id}: an error has probability {group.probability:.2f}."]
    for explanation in group.explanations:
        cells = (f"{cell.field} of record {cell.id} = {cell.value}" for cell in explanation.cells if cell.is_error)
        lines.append(f"  {explanation.probability:.2f}: {', '.join(cells) or 'no error'}")
    return lines


def run_command(args: argparse.Namespace) -> int:
    options = flags.parse_options(args, ScoreOptions)
    scores = editrules.load_model(args.model).score(args.data, args.locked, previous=args.previous, **options)
    if args.json:
        print(scores.model_dump_json(indent=1))
    else:
        lines = [f"Warning: {warning}" for warning in scores.warnings]
        lines += [line for record in scores.records for line in _format_record_score(record)]
        lines += [line for group in scores.groups for line in _format_group_score(group)]
        print("\n".join(map(replace_unprintable, lines)))
    return ExitStatus.UNRESOLVED if any(record.status == "unresolved" for record in scores.records) else ExitStatus.OK
