"""The report's sections of plots."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from editrules.report import chart
from editrules.report.chart import Plot, render_legend
from editrules.report.formatting import truncate_text
from editrules.report.markup import Content, render_element, render_note, render_table
from editrules.report.plots import MAX_SAMPLE_SIZE, Plotter
from editrules.results.edited_batch import EditedBatch
from editrules.results.text_summary import format_count

_MAX_FIELD_COUNT, _MAX_RULE_COUNT, _MAX_TRACE_COUNT = 48, 24, 5
_MAX_RECODING_COUNT = 4


class PlotSection(NamedTuple):
    """Plots of one type, with an introduction and a legend."""

    introduction: Content
    plots: list[Plot]

    def render_html(self) -> Content:
        """Return the section's content, which is empty if it has no plots."""
        figures = render_element("div", (plot._repr_html_() for plot in self.plots), class_="plots")
        return [render_element("div", self.introduction, class_="lead"), figures] if self.plots else []


def _drop_empty_plots(plots: Iterable[Plot | None]) -> list[Plot]:
    return [plot for plot in plots if plot]


class PlotSectionBuilder:
    """Builds the plot sections for the field indices `fields` or, if there are none, for the most edited fields."""

    def __init__(self, edited_batch: EditedBatch, summary: Mapping[str, Any], fields: Sequence[int] = ()) -> None:
        self._edited_batch = edited_batch
        self._summary = summary
        self._requested_fields = fields
        self._plotter = Plotter(edited_batch)

    def _select_largest(self, counts: list[int], max_count: int, description: str) -> tuple[Sequence[int], str]:
        """Return the indices of the `max_count` largest `counts`, and a sentence on any that are omitted."""
        nonzero_indices = np.flatnonzero(counts)
        if self._requested_fields or len(nonzero_indices) <= max_count:
            return nonzero_indices.tolist(), ""
        selected = np.sort(np.argsort(np.negative(counts), kind="stable")[:max_count]).tolist()
        return (
            selected,
            f" Shown are the {max_count} of {len(nonzero_indices):,} {description}; "
            "in Python, result.plots(field) draws any other.",
        )

    def _select_fields(
        self, *count_keys: str, field_types: Sequence[str] = ("numeric", "categorical")
    ) -> tuple[Sequence[int], str]:
        counts = [
            sum(field[key] for key in count_keys)
            * (field["type"] in field_types)
            * (not self._requested_fields or index in self._requested_fields)
            for index, field in enumerate(self._summary["fields"])
        ]
        return self._select_largest(counts, _MAX_FIELD_COUNT, "fields that were edited most")

    def build_rule_section(self) -> PlotSection:
        """Return scatter plots of one side of each rule against the other."""
        comparisons = self._plotter.comparisons
        rules = self._summary["rules"]
        if self._requested_fields:
            counts = [
                int(any(field in self._requested_fields for field, _ in comparison.x + comparison.y))
                for comparison in comparisons
            ]
        else:
            counts = [
                1 + sum(rules[rule]["fail"] for rule in {clause.rule for clause in comparison.clauses})
                for comparison in comparisons
            ]
        selected, omission_note = self._select_largest(counts, _MAX_RULE_COUNT, "comparisons that failed most")
        introduction = render_note(
            "Each plot sets one side of a rule against the other. Rules with a condition on further fields are not "
            "drawn. An axis that spans many sizes is logarithmic, and linear near zero. Where marks crowd, one stands "
            "for several." + omission_note
        )
        legend = render_legend(
            (chart.KEPT, "Unchanged records"),
            (chart.REPORTED, "Outside the limits, as reported"),
            (chart.EDITED, "The same, as edited"),
            (chart.GUIDE, "Before to after (some)"),
            (chart.LIMIT, "Limit"),
        )
        return PlotSection(
            [introduction, legend], [self._plotter.plot_comparison(comparisons[index]) for index in selected]
        )

    def build_change_section(self) -> PlotSection:
        """Return scatter plots of reported against edited values."""
        selected, omission_note = self._select_fields("changed", field_types=["numeric"])
        introduction = render_note(
            "Each changed amount. A band beside the diagonal is a wrong unit, or a digit too many or few."
            + omission_note
        )
        legend = render_legend(
            (chart.EDITED, "Changed cell"), (chart.GUIDE, "No change"), (chart.LIMIT, "The field's own limit")
        )
        return PlotSection([introduction, legend], _drop_empty_plots(map(self._plotter.plot_changes, selected)))

    def render_recodings(self) -> Content:
        """Return a table of the most frequent changes of category."""
        edited_batch, rows = self._edited_batch, []
        selected, omission_note = self._select_fields("changed", field_types=["categorical"])
        for field in selected:
            name, _, categories = edited_batch.prepared.batch.system.fields[field]
            assert categories is not None
            changed = np.flatnonzero(
                edited_batch.changed[:, field] & ~np.isnan(edited_batch.prepared.batch.units[:, field])
            )
            transitions = (
                edited_batch.prepared.batch.units[changed, field] * len(categories)
                + edited_batch.edited[changed, field]
            )
            transitions, counts = np.unique(transitions.astype(np.intp), return_counts=True)
            recodings = Counter(
                {
                    (categories[old], categories[new]): int(count)
                    for old, new, count in zip(*np.divmod(transitions, len(categories)), counts, strict=True)
                }
            )
            corrections = edited_batch.manual_corrections.filter(field=name).drop_nulls("reported")
            recodings.update(corrections.select("reported", "value").iter_rows())
            items = [
                render_element("li", f"{truncate_text(old)} \u2192 {truncate_text(new)} ({count:,})")
                for (old, new), count in recodings.most_common(_MAX_RECODING_COUNT)
            ]
            rows.append([truncate_text(name), render_element("ul", items, class_="inline"), f"{recodings.total():,}"])
        headers = ["Field", "Commonest changes: reported \u2192 edited (cells)", "Changed"]
        return (
            [
                render_table("Changed codes", headers, rows, text_column_count=2),
                render_note(omission_note) * bool(omission_note),
            ]
            if rows
            else []
        )

    def build_distribution_section(self) -> PlotSection:
        """Return the distributions of kept and of imputed values."""
        selected, omission_note = self._select_fields("changed", "filled")
        sampling_note = f" Each shape is drawn from at most {MAX_SAMPLE_SIZE:,} values." * (
            len(self._edited_batch.records) > MAX_SAMPLE_SIZE
        )
        introduction = render_note(
            "Values that were kept, beside those that all the imputations give to changed and filled cells, "
            "unweighted. The two need not agree, since errors and blanks may be commoner in some kinds of record. "
            "A difference that has no such explanation deserves a look." + sampling_note + omission_note
        )
        legend = render_legend((chart.BARS, "Kept"), (chart.OUTLINE, "Imputed"))
        return PlotSection([introduction, legend], _drop_empty_plots(map(self._plotter.plot_distribution, selected)))

    def build_trace_section(self) -> PlotSection:
        """Return trace plots of sums over the batch."""
        traces = self._edited_batch.estimates.traces
        names = self._edited_batch.prepared.field_names
        field_indices = {name: index for index, name in enumerate(names)}
        quantities = self._summary["diagnostics"]["quantities"]
        if self._requested_fields:
            quantities = [
                quantity for quantity in quantities if field_indices[quantity["field"]] in self._requested_fields
            ]
        else:
            is_varying = np.ptp(traces, axis=(0, 1)) > 1e-6
            quantities = [
                quantity
                for quantity in quantities
                if is_varying[int(quantity["quantity"] == "values"), field_indices[quantity["field"]]]
            ]
            quantities = sorted(quantities, key=lambda quantity: -quantity["rhat_of_sum"])[:_MAX_TRACE_COUNT]
        error_counts = traces[:, :, 0].sum(2)
        caption = f"From {error_counts.min():,.0f} to {error_counts.max():,.0f} wrong cells."
        plots = (
            []
            if self._requested_fields
            else [self._plotter.plot_trace("All fields", caption, error_counts, "wrong cells")]
        )
        for quantity in quantities:
            caption = (
                f"R-hat {quantity['rhat_of_sum']:.2f}; {format_count(round(quantity['ess_of_sum']), 'effective draw')}."
            )
            if quantity["quantity"] == "errors":
                sums = traces[:, :, 0, field_indices[quantity["field"]]]
                name = "wrong cells"
            else:
                sums = traces[:, :, 1, field_indices[quantity["field"]]]
                name = "scaled sum, from its mean"
                sums = sums - sums.mean()
            plots.append(
                self._plotter.plot_trace(
                    f"{truncate_text(quantity['field'])}, {quantity['quantity']}", caption, sums, name
                )
            )
        introduction = "Sums over the batch, draw by draw. Chains that agree cross each other often."
        selection_note = " The single fields shown are those on which they agree least." * (not self._requested_fields)
        chain_count, style_count = len(traces), len(chart.CHAINS)
        legend_entries = (
            (style, f"Chain {', '.join(str(chain + 1) for chain in range(first_chain, chain_count, style_count))}")
            for first_chain, style in enumerate(chart.CHAINS[:chain_count])
        )
        return PlotSection(
            [render_note(introduction + selection_note), render_legend(*legend_entries)], _drop_empty_plots(plots)
        )
