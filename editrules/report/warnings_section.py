"""The report's opening sections: warnings, and counts for the batch."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from editrules.report.formatting import MISSING_TEXT, format_percent, truncate_text
from editrules.report.markup import Content, render_definitions, render_element, render_note, render_table
from editrules.results.summary import NOT_CONVERGED
from editrules.results.text_summary import format_count

_MAX_ID_COUNT, _MAX_REASON_COUNT, _MAX_WARNING_COUNT = 12, 10, 20
Summary = Mapping[str, Any]


def _render_item(title: str, *content: Content) -> Content:
    return render_element("div", render_element("h3", title), *content, class_="item")


def _render_unresolved(summary: Summary) -> Content:
    unresolved_count = summary["records"]["unresolved"]
    ids_by_reason = defaultdict(list)
    for record in summary["unresolved"]:
        ids_by_reason[record["reason"]].append(record["id"])
    rows = [
        (
            truncate_text(reason, 300),
            ", ".join(truncate_text(record_id) for record_id in record_ids[:_MAX_ID_COUNT])
            + ", …" * (len(record_ids) > _MAX_ID_COUNT),
            f"{len(record_ids):,}",
        )
        for reason, record_ids in sorted(ids_by_reason.items(), key=lambda pair: -len(pair[1]))[:_MAX_REASON_COUNT]
    ]
    listed_count = len(summary["unresolved"])
    caption = (
        "Why they are unresolved"
        if listed_count == unresolved_count
        else f"Why the first {listed_count:,} are unresolved"
    )
    return _render_item(
        f"{format_count(unresolved_count, 'record')} unresolved",
        render_element(
            "p",
            "These may break a rule or have blanks, and count in totals as they stand. The review list has them all.",
        ),
        render_table(caption, ["Reason", "Ids", "Records"], rows, text_column_count=2),
    )


def _render_influential(records: list[Summary]) -> Content:
    fraction_keys = "share_of_total", "expected_error", "probability"
    rows = (
        [
            truncate_text(record["id"]),
            truncate_text(record["field"]),
            record["value"],
            *(format_percent(record[key]) for key in fraction_keys),
        ]
        for record in records
    )
    headers = ["Id", "Field", "Value", "Share of the total", "Expected error, of the total", "Any error in record"]
    return _render_item(
        "Records that could move a total",
        render_element(
            "p",
            "Each is a large part of a total, or may still hold an error that is. Confirm them before publishing.",
        ),
        render_table("The first of them in the review list", headers, rows, text_column_count=3),
    )


def _render_largest_changes(records: list[Summary]) -> Content:
    rows = (
        [
            truncate_text(record["id"]),
            truncate_text(record["field"]),
            format_percent(record["change_of_total"], signed=True),
            MISSING_TEXT if record["probability"] is None else format_percent(record["probability"]),
        ]
        for record in records
    )
    headers = ["Id", "Field", "Moved the total by", "Reported value wrong"]
    return _render_item(
        "Changes that moved a total",
        render_element("p", "A wrong change costs as much as an error that stays. Confirm these before publishing."),
        render_table("The largest changes", headers, rows, text_column_count=2),
    )


def _iter_items(summary: Summary) -> Iterator[Content]:
    records = summary["records"]
    diagnostics = summary["diagnostics"]
    warnings = summary["warnings"]
    if records["unresolved"]:
        yield _render_unresolved(summary)
    if summary["influential_records"]:
        yield _render_influential(summary["influential_records"])
    if summary["largest_changes"]:
        yield _render_largest_changes(summary["largest_changes"])
    if not diagnostics["converged"]:
        convergence_warning = next(warning for warning in warnings if warning.startswith(NOT_CONVERGED))
        warnings = [warning for warning in warnings if warning != convergence_warning]
        yield _render_item("Poor convergence", render_element("p", convergence_warning))
    if warnings:
        lines = [truncate_text(warning, 600) for warning in warnings[:_MAX_WARNING_COUNT]]
        omission_note = [f"summary.json has {len(warnings) - len(lines):,} more."] * (len(warnings) > len(lines))
        yield _render_item(
            format_count(len(warnings), "warning"),
            render_element("ul", (render_element("li", line) for line in lines + omission_note)),
        )
    if records["failing_soft_rules"]:
        title = f"{format_count(records['failing_soft_rules'], 'record')} for review by soft rules"
        yield _render_item(
            title,
            render_element(
                "p", "Soft rules change nothing. The review list names those that each edited record fails."
            ),
        )


def render_warnings(summary: Summary) -> Content:
    """Return the section on unresolved records, influential records, convergence and the warnings in `summary`."""
    no_warnings_text = (
        "Nothing. No record is unresolved, none dominates a total, the chains have converged, and there is no warning."
    )
    return list(_iter_items(summary)) or render_element("p", no_warnings_text, class_="calm")


def render_overview(summary: Summary) -> Content:
    """Return the record and cell counts in `summary`."""
    records, cells = summary["records"], summary["cells"]
    cell_count = records["total"] * len(summary["fields"])
    counts = (
        ("Failed a rule", records["failing"], records["total"], "records"),
        ("Changed or filled", records["edited"], records["total"], "records"),
        ("Unresolved", records["unresolved"], records["total"], "records"),
        ("Cells changed", cells["changed"], cell_count, "cells"),
        ("Blanks filled", cells["filled"], cell_count, "cells"),
    )
    total_entry = (
        "Records",
        [f"{records['total']:,}", render_element("small", format_count(len(summary["fields"]), "field"))],
    )
    entries = (
        (name, [f"{count:,}", render_element("small", f"{format_percent(count / denominator)} of {noun}")])
        for name, count, denominator, noun in counts
    )
    decisions_note = render_note(
        f"Clerks decided {format_count(cells['decided'], 'cell')} in review. "
        "Their values were checked as if reported, and kept. Reported totals are from before the review."
    )
    return [render_definitions([total_entry, *entries], "figures"), decisions_note * bool(cells["decided"])]
