"""A run's summary as a few lines of text, with influential records and warnings first."""

from collections.abc import Mapping
from typing import Any

_MAX_INFLUENTIAL_COUNT = 3
_MAX_PATTERN_COUNT = 5


def replace_unprintable(text: object) -> str:
    """Return `text` with "?" for each unprintable character, so that it cannot inject terminal control sequences."""
    return "".join(character if character.isprintable() else "?" for character in str(text))


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, in the plural unless `count` is 1."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _format_influence(record: Mapping[str, Any]) -> str:
    fraction = record["share_of_total"]
    relative_error = record["expected_error"]
    clauses = [f"it is {fraction:.0%} of it"] * (fraction >= 0.01) + [
        f"its expected error is {relative_error:.0%} of it"
    ] * (relative_error >= 0.01)
    return f"Record {record['id']} could move the total of {record['field']}: {', and '.join(clauses)}."


def _format_change(record: Mapping[str, Any]) -> str:
    return (
        f"A change to record {record['id']} moved the total of {record['field']} by {record['change_of_total']:+.0%}."
    )


def format_history(summary: Mapping[str, Any]) -> str:
    """Return a sentence on the earlier periods of a `summary` that has them."""
    history = summary["history"]
    return (
        f"History: {format_count(history['periods'], 'period')}. The previous one has {history['matched']:,} of the "
        f"records; {format_count(history['births'], 'birth')}, {format_count(history['deaths'], 'death')}. "
        f"Unit nonresponse, imputed whole: {format_count(summary['records']['unit_nonresponse'], 'record')}."
    )


def format_summary(summary: Mapping[str, Any]) -> str:
    """Return the lines that the command prints for `summary`, the content of summary.json."""
    records = summary["records"]
    cells = summary["cells"]
    diagnostics = summary["diagnostics"]
    lines = [_format_influence(record) for record in summary["influential_records"][:_MAX_INFLUENTIAL_COUNT]]
    lines += map(_format_change, summary.get("largest_changes", [])[:_MAX_INFLUENTIAL_COUNT])
    if records["unresolved"]:
        first_unresolved = summary["unresolved"][0]
        lines.append(
            f"UNRESOLVED: {format_count(records['unresolved'], 'record')}. "
            f"The first is {first_unresolved['id']} ({first_unresolved['reason']})."
        )
    lines += [f"Warning: {warning}" for warning in summary["warnings"]]
    lines.append(
        f"{format_count(records['total'], 'record')}, of which {records['failing']:,} failed a rule. "
        f"Changed {format_count(cells['changed'], 'cell')} and filled {cells['filled']:,}, "
        f"in {format_count(records['edited'], 'record')}."
    )
    if summary.get("history"):
        lines.append(format_history(summary))
    if groups := summary.get("groups"):
        lines.append(
            f"{format_count(groups['total'], 'group')} by {groups['column']}, of which {groups['failing']:,} failed, "
            f"{groups['edited']:,} were edited and {groups['unresolved']:,} are unresolved."
        )
    if decided_count := cells.get("decided"):
        lines.append(f"Decided in review: {format_count(decided_count, 'cell')}.")
    if corrected_count := cells.get("corrected_by_rule"):
        lines.append(f"Changed by correction rules: {format_count(corrected_count, 'cell')}.")
    lines += (
        f"Pattern in {format_count(pattern['records'], 'record')}: {pattern['description']}."
        for pattern in summary.get("patterns", [])[:_MAX_PATTERN_COUNT]
    )
    if records["failing_soft_rules"]:
        lines.append(f"For review, by soft rules: {format_count(records['failing_soft_rules'], 'record')}.")
    if predictor_names := summary["predictors"]["used"]:
        lines.append(f"Predictors used: {', '.join(predictor_names)}.")
    if diagnostics["converged"]:
        lines.append(f"The {diagnostics['chains']} chains have converged (R-hat {diagnostics['rhat']}).")
    if disagreement_count := diagnostics["records_where_chains_disagree"]:
        lines.append(
            f"Chains disagree on {format_count(disagreement_count, 'failing record')}, marked in the review list."
        )
    return "\n".join(map(replace_unprintable, lines))
