"""The report's section on systematic errors."""

from collections.abc import Mapping
from typing import Any

from editrules.report.formatting import MISSING_TEXT, format_number, truncate_text
from editrules.report.markup import Content, render_element, render_note, render_table

Summary = Mapping[str, Any]
_MAX_ROW_COUNT = 50
_MIN_FIELD_RATIO = 1.5  # of a field's relative rate to its group's, for the field to be named


def _render_pattern(row: Summary) -> list[Content]:
    effect = MISSING_TEXT
    if row["effect_on_total"] is not None:
        relative = "" if row["relative_effect"] is None else f" ({row['relative_effect']:+.1%})"
        effect = f"{truncate_text(row['field'])}: {format_number(row['effect_on_total'])}{relative}"
    return [
        [
            truncate_text(row["description"]),
            render_element("small", render_element("code", truncate_text(row["pattern"]))),
        ],
        truncate_text(row["concentrated_in"] or "no group"),
        ", ".join(map(truncate_text, row["example_ids"])),
        effect,
        f"{row['records']:,}",
        f"{row['passing_records']:,}",
    ]


def _render_groups(error_groups: Summary) -> Content:
    rows = (
        [
            truncate_text(group["group"] or "(blank)"),
            ", ".join(
                f"{truncate_text(name)} ({rate:g})"
                for name, rate in group["fields"].items()
                if rate > max(_MIN_FIELD_RATIO * group["relative_rate"], _MIN_FIELD_RATIO)
            ),
            f"{group['relative_rate']:g}",
        ]
        for group in sorted(error_groups["groups"], key=lambda group: -group["relative_rate"])[:_MAX_ROW_COUNT]
    )
    caption = f"Error rates by {truncate_text(error_groups['column'])}, relative to the whole batch"
    return render_table(caption, ["Group", "Fields that stand out", "Relative rate"], rows, text_column_count=2)


def render_patterns(summary: Summary) -> Content:
    """Return the patterns in `summary`, and the error rates of groups if they differ."""
    content: list[Content] = []
    if patterns := summary["patterns"]:
        headers = ["Pattern", "Concentrated in", "Examples", "Effect on the total", "Records", "Broke no rule"]
        content += [
            render_note(
                "Errors that many respondents made in the same way, which suggests a question to redesign. The effect "
                "is what the errors would have added to the edited total. To reject a pattern, give its formula in the "
                "option rejected_patterns. patterns.csv lists them all."
            ),
            render_table(
                "Corrected patterns", headers, map(_render_pattern, patterns[:_MAX_ROW_COUNT]), text_column_count=4
            ),
        ]
    if error_groups := (summary["error_model"] or {}).get("groups"):
        content.append(_render_groups(error_groups))
    return content
