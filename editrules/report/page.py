"""The report as one page, and the parts of it that a notebook shows."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup

from editrules.report import table_sections
from editrules.report.change_section import render_change
from editrules.report.chart import Plot
from editrules.report.formatting import truncate_text
from editrules.report.group_section import render_groups
from editrules.report.markup import Content, join_content, render_definitions, render_element, render_note
from editrules.report.method import render_convergence, render_method
from editrules.report.pattern_section import render_patterns
from editrules.report.plot_sections import PlotSection, PlotSectionBuilder
from editrules.report.warnings_section import render_overview, render_warnings
from editrules.results.edited_batch import EditedBatch
from editrules.results.reasons import ChangedCells
from editrules.results.review_scores import ReviewScores
from editrules.results.text_summary import format_count

Summary = Mapping[str, Any]
_DOCUMENT = Markup("""<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<link rel="icon" href="data:,"><title>{title}</title>{style}</head>
<body class="editrules page">{body}</body></html>
""")


def _render_style() -> Markup:
    return render_element("style", Markup(Path(__file__).with_name("report.css").read_text("utf-8")))


def _wrap_for_notebook(*content: Content) -> str:
    """Wrap `content` with the style sheet, and stop MathJax from typesetting user text between dollar signs."""
    return str(_render_style() + render_element("div", *content, class_="editrules cell tex2jax_ignore mathjax_ignore"))


def _describe_run_type(summary: Summary) -> str:
    if not summary["rules"]:
        return "Imputation, with no rules,"
    return (
        "Bayesian editing and imputation"
        if summary["options"]["method"] == "bayes"
        else "Minimum change and imputation"
    )


@np.errstate(all="ignore")  # values that overflow are omitted from plots and intervals
def render_report(
    edited_batch: EditedBatch,
    changed_cells: ChangedCells,
    review: ReviewScores,
    summary: Summary,
    labels: Mapping[str, str],
) -> str:
    """Return report.html.

    Parameters
    ----------
    edited_batch : EditedBatch
        The batch after editing.
    changed_cells : ChangedCells
        Its changed and imputed cells.
    review : ReviewScores
        Its selective-editing scores.
    summary : mapping
        The content of summary.json.
    labels : mapping
        Lines of the header that identify the run, such as the data file's name. The first is also in the title.
    """
    builder = PlotSectionBuilder(edited_batch, summary)
    sections = {
        "Needs attention": render_warnings(summary),
        "The batch": render_overview(summary),
        "Groups": render_groups(edited_batch, summary),
        "Failures by rule": table_sections.render_rule_failures(summary),
        "Rates by field": table_sections.render_field_rates(edited_batch, changed_cells, summary),
        "Kinds of error": table_sections.render_error_mechanisms(changed_cells, summary),
        "Systematic errors": render_patterns(summary),
        "Totals before and after": table_sections.render_totals(edited_batch, review),
        "Change since the previous period": render_change(summary),
        "Left for review": table_sections.render_review_list(edited_batch, review, summary),
        "Records against the rules": builder.build_rule_section().render_html(),
        "Reported against edited": [builder.build_change_section().render_html(), builder.render_recodings()],
        "Kept and imputed values": builder.build_distribution_section().render_html(),
        "Convergence": [render_convergence(summary), builder.build_trace_section().render_html()],
        "Method and options": render_method(summary),
        "Sign-off": render_definitions(
            ((name, "") for name in ("Survey and period", "Reviewed by", "Date", "Signature")), "sign"
        ),
    }
    nonempty_sections = [
        (title.lower().replace(" ", "-"), title, body)
        for title, content in sections.items()
        if (body := join_content(content))
    ]
    header = render_element(
        "header",
        render_element("h1", "Editing report"),
        render_element("p", f"{_describe_run_type(summary)} of {format_count(summary['records']['total'], 'record')}"),
        render_definitions(((name, truncate_text(text)) for name, text in labels.items()), "lines labels")
        * bool(labels),
        render_note("As confidential as the data: it shows ids, and values of single records."),
        render_element(
            "nav",
            render_element(
                "ol",
                (
                    render_element("li", render_element("a", title, href=f"#{key}"))
                    for key, title, _ in nonempty_sections
                ),
            ),
            aria_label="Contents",
        ),
    )
    main = render_element(
        "main",
        (
            render_element("section", render_element("h2", title), body, id=key)
            for key, title, body in nonempty_sections
        ),
    )
    document_title = ": ".join(["Editing report", *map(truncate_text, labels.values())][:2])
    return str(_DOCUMENT.format(title=document_title, style=_render_style(), body=header + main))


def render_notebook_summary(summary: Summary) -> str:
    """Return the HTML that a notebook shows for a result with this `summary`."""
    usage_note = render_note(
        "Tables: .edited, .changes, .review, .patterns, .error_probabilities and .imputations. "
        "Plots: .plots(), or .plots(field). .write(directory) saves the tables with the whole report."
    )
    return _wrap_for_notebook(
        render_overview(summary), render_element("h2", "Needs attention"), render_warnings(summary), usage_note
    )


class Plots(list[Plot]):
    """A list of plots, which a notebook shows with their legends. Each has a `title`, a `caption` and its `svg`."""

    def __init__(self, sections: Iterable[PlotSection]) -> None:
        self._sections = list(sections)
        super().__init__(plot for section in self._sections for plot in section.plots)

    def _repr_html_(self) -> str:
        return _wrap_for_notebook(
            [section.render_html() for section in self._sections] if self else render_note("There is nothing to plot.")
        )


@np.errstate(all="ignore")
def build_plots(edited_batch: EditedBatch, summary: Summary, fields: Sequence[int]) -> Plots:
    """Return all plots of the field indices `fields`, or the report's plots if `fields` is empty."""
    builder = PlotSectionBuilder(edited_batch, summary, fields)
    return Plots(
        [
            builder.build_rule_section(),
            builder.build_change_section(),
            builder.build_distribution_section(),
            builder.build_trace_section(),
        ]
    )
