"""The report's section on change since the previous period."""

from collections.abc import Mapping
from typing import Any

from editrules.report.formatting import truncate_text
from editrules.report.markup import Content, render_element, render_note, render_table
from editrules.results.text_summary import format_history

_VALUE_NOTES = {"kept": "", "changed": ", corrected", "filled": ", imputed"}


def _render_driver(driver: Mapping[str, Any]) -> Content:
    points = f"{100 * driver['contribution']:+.2f} points{_VALUE_NOTES[driver['value']]}"
    return [truncate_text(driver["id"]), render_element("small", points)]


def render_change(summary: Mapping[str, Any]) -> Content:
    """Return each field's growth among the matched records, with the records that contribute most to it."""
    if not (history := summary["history"]):
        return []
    rows = (
        [
            truncate_text(field["field"]),
            f"{field['growth']:+.1%}",
            *[*map(_render_driver, field["drivers"]), "", "", ""][:3],
        ]
        for field in history["change"]
    )
    headers = ["Field", "Growth", "Largest contribution", "Second", "Third"]
    definition = (
        "Growth compares the edited values with the previous period's, over the records that have both, with this "
        "period's weights. The contributions of all records add up to it. The command estimate gives the change of the "
        "whole population, with an interval."
    )
    return [
        render_element("p", format_history(summary)),
        [render_table("Growth, and the records that drive it", headers, rows), render_note(definition)]
        * bool(history["change"]),
    ]
