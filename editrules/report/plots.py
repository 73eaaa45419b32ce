"""The plots of a result. A large batch is drawn from a seeded sample, but the captions count every record."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from editrules.array_types import FloatArray, IntArray
from editrules.report import chart, rule_boundaries
from editrules.report.axis import Axis, fit_axes, fit_axis
from editrules.report.chart import Chart, Plot
from editrules.report.formatting import format_compact, format_percent, truncate_text
from editrules.report.rule_boundaries import Comparison, LinearForm
from editrules.results.edited_batch import EditedBatch
from editrules.results.text_summary import format_count
from editrules.rules.check import FAIL, check_clauses
from editrules.rules.sections import find_skipped, is_negative_zero

MAX_SAMPLE_SIZE = 10_000  # values in one series
_MAX_BACKGROUND_COUNT = 1_500
_MAX_SEGMENT_COUNT = 30
_MAX_CATEGORY_COUNT = 8
_MAX_LINE_COUNT = 12
_MAX_TRACE_LENGTH = 100
_MAX_BIN_COUNT = 24
_MAX_BOUND_RATIO = 10  # a bound beyond this multiple of the largest value does not extend the axis
_MAX_MAGNITUDE = 1e100


def _sample_indices(indices: IntArray, max_count: int = MAX_SAMPLE_SIZE) -> IntArray:
    return (
        indices
        if len(indices) <= max_count
        else np.sort(np.random.default_rng(0).choice(indices, max_count, replace=False))
    )


def _filter_plottable(*columns: FloatArray) -> list[FloatArray]:
    is_plottable = np.logical_and.reduce([np.abs(column) < _MAX_MAGNITUDE for column in columns])
    return [column[is_plottable] for column in columns]


def _format_median(values: FloatArray) -> str:
    return format_compact(float(np.partition(values, len(values) // 2)[len(values) // 2]))


class Plotter:
    """Draws single plots of `edited_batch`. A method returns None if it has no data to draw."""

    def __init__(self, edited_batch: EditedBatch) -> None:
        self._edited_batch = edited_batch
        self._system = edited_batch.prepared.batch.system
        self._scales = 10.0 ** np.array([field.decimals for field in self._system.fields])
        self._sample_rows = _sample_indices(np.arange(len(edited_batch.records)))
        self._background_rows = _sample_indices(self._sample_rows, _MAX_BACKGROUND_COUNT)
        self._bounds = rule_boundaries.collect_field_bounds(self._system)

    @cached_property
    def comparisons(self) -> list[Comparison]:
        comparisons = rule_boundaries.collect_comparisons(self._system)
        return [
            comparison
            for comparison in comparisons
            if all(self._edited_batch.is_summable[field] for field, _ in comparison.x + comparison.y)
        ]

    def _get_changed_cell_indices(self, field: int) -> IntArray:
        """Return the indices into `EditedBatch.cells` of the changed and imputed cells of `field`."""
        cell_indices = self._edited_batch.cell_indices_by_field[field]
        return cell_indices.compress(
            self._edited_batch.changed[self._edited_batch.cells["record"][cell_indices], field]
        )

    def _drop_skipped(self, field: int, units: FloatArray) -> FloatArray:
        return (
            units[~find_skipped(self._system.fields[field], units)] if self._system.get_type(field).is_routed else units
        )

    def plot_changes(self, field: int) -> Plot | None:
        """Return a scatter plot of reported against edited values of the field with index `field`."""
        edited_batch = self._edited_batch
        name = truncate_text(self._edited_batch.prepared.field_names[field])
        rows = edited_batch.cells["record"][self._get_changed_cell_indices(field)]
        manual_records, manual_fields, _ = edited_batch.manual_cells
        rows = np.append(rows, manual_records[manual_fields == field])
        reported_units = edited_batch.get_reported_units(field)
        rows = rows[
            ~np.isnan(reported_units[rows])
            & ~is_negative_zero(reported_units[rows])
            & ~edited_batch.is_skipped[rows, field]
        ]
        if not edited_batch.is_summable[field] or not len(rows):
            return None
        reported, edited = (
            reported_units[rows] / self._scales[field],
            edited_batch.edited[rows, field] / self._scales[field],
        )
        decrease_count = (edited < reported).sum()
        increase_count = (edited > reported).sum()
        caption = f"{format_count(len(rows), 'change')}: {decrease_count:,} down, {increase_count:,} up."
        shown_indices = _sample_indices(np.arange(len(rows)))
        reported, edited = _filter_plottable(reported[shown_indices], edited[shown_indices])
        bounds = np.unique(self._bounds.get(field, np.zeros(0)))[:_MAX_LINE_COUNT]
        visible_bounds = bounds[np.abs(bounds) <= _MAX_BOUND_RATIO * np.abs(edited).max(initial=0)]
        axis = fit_axis(reported, edited, visible_bounds)
        figure = Chart(axis, axis)  # so that the diagonal is always in view
        figure.draw_linear_function(1, 0, chart.GUIDE)
        for bound in bounds:
            figure.draw_polyline(figure.x.build_grid(2), np.full(2, bound), chart.LIMIT)
        figure.draw_markers(reported, edited, chart.EDITED)
        return figure.build_plot(name, caption, "reported", "edited")

    def _evaluate_sides(self, comparison: Comparison, units: FloatArray, rows: IntArray) -> list[FloatArray]:
        def evaluate_form(form: LinearForm) -> FloatArray:
            return np.asarray(
                sum(units[rows, field] * (coefficient / self._scales[field]) for field, coefficient in form)
            )

        return [evaluate_form(comparison.x), evaluate_form(comparison.y)]

    def _find_violating_rows(self, comparison: Comparison) -> IntArray:
        """Return the rows that violate the clauses of `comparison`, not just another clause of the same rules."""
        prepared = self._edited_batch.prepared
        rules = [clause.rule for clause in comparison.clauses]
        rows = np.flatnonzero((prepared.check_results[:, rules] == FAIL).any(1))
        check_results = check_clauses(
            replace(self._system, clauses=tuple(comparison.clauses)), prepared.batch.units[rows]
        )
        return rows.compress((check_results == FAIL).any(1))

    def plot_comparison(self, comparison: Comparison) -> Plot:
        """Return a scatter plot of both sides of `comparison`, with its violating records as reported and as edited."""
        edited_batch = self._edited_batch
        violating_rows = self._find_violating_rows(comparison)
        fields = [field for field, _ in comparison.x + comparison.y]
        unchanged_rows = self._background_rows[
            ~edited_batch.changed[self._background_rows[:, None], fields].any(1)
            & ~edited_batch.unresolved[self._background_rows]
        ]
        background = _filter_plottable(*self._evaluate_sides(comparison, edited_batch.edited, unchanged_rows))
        rows = _sample_indices(violating_rows)
        reported = _filter_plottable(*self._evaluate_sides(comparison, edited_batch.prepared.batch.units, rows))
        rows = rows[~edited_batch.unresolved[rows]]
        segments = _filter_plottable(
            *self._evaluate_sides(comparison, edited_batch.prepared.batch.units, rows),
            *self._evaluate_sides(comparison, edited_batch.edited, rows),
        )
        x, y = ([background[axis_index], reported[axis_index], segments[2 + axis_index]] for axis_index in range(2))
        figure = Chart(*fit_axes(x, y, shared_scale=all(line.slope == 1 for line in comparison.lines)))
        figure.draw_markers(background[0], background[1], chart.KEPT)
        segment_indices = _sample_indices(np.arange(len(segments[0])), _MAX_SEGMENT_COUNT)
        figure.draw_segments(*(column[segment_indices] for column in segments))
        figure.draw_markers(reported[0], reported[1], chart.REPORTED)
        figure.draw_markers(segments[2], segments[3], chart.EDITED)
        for line in list(dict.fromkeys(comparison.lines))[:_MAX_LINE_COUNT]:
            figure.draw_linear_function(*line, chart.LIMIT)
        rules = [
            edited_batch.prepared.batch.ruleset.hard[rule]
            for rule in dict.fromkeys(clause.rule for clause in comparison.clauses)
        ]
        title = truncate_text("; ".join(rule.text for rule in rules))
        names = truncate_text(", ".join(rule.name for rule in rules))
        x_name = rule_boundaries.format_linear_form(self._system, comparison.x, 38)
        y_name = rule_boundaries.format_linear_form(self._system, comparison.y, 28)
        return figure.build_plot(
            title, f"{names}: {format_count(len(violating_rows), 'record')} outside.", x_name, y_name
        )

    def plot_distribution(self, field: int) -> Plot | None:
        """Return the distribution of the kept values of `field`, beside that of its imputations."""
        edited_batch = self._edited_batch
        name = truncate_text(self._edited_batch.prepared.field_names[field])
        cell_indices = self._get_changed_cell_indices(field)
        if not len(cell_indices) or self._system.get_type(field).date_format:
            return None
        rows = self._sample_rows[
            ~edited_batch.changed[self._sample_rows, field] & ~edited_batch.unresolved[self._sample_rows]
        ]
        draws = edited_batch.imputed[
            _sample_indices(cell_indices, max(MAX_SAMPLE_SIZE // edited_batch.imputed.shape[1], 1))
        ].ravel()
        kept, imputed = (
            _filter_plottable(self._drop_skipped(field, units) / self._scales[field])[0]
            for units in (edited_batch.edited[rows, field], draws)
        )
        count_text = f"{format_count(len(cell_indices), 'cell')}."
        if (categories := self._system.fields[field].codes) is not None:
            return _plot_category_frequencies(name, count_text, categories, kept, imputed)
        groups = {key: values for key, values in (("kept", kept), ("imputed", imputed)) if len(values)}
        if not groups:
            return None
        caption = (
            f"{count_text} Median: {', '.join(f'{_format_median(values)} {key}' for key, values in groups.items())}."
        )
        axis = fit_axis(kept[kept != 0], imputed[imputed != 0])
        if axis.linear_width is None:
            axis = fit_axis(kept, imputed, linear=True)
        elif not (kept.all() and imputed.all()):  # a spike at zero would flatten the rest
            zero_fractions = (f"{format_percent((values == 0).mean())} {key}" for key, values in groups.items())
            caption += f" Zero, not drawn: {', '.join(zero_fractions)}."
        bin_count = int(np.clip(2 * np.sqrt(len(kept) + len(cell_indices)), 6, _MAX_BIN_COUNT))
        heights = [_compute_histogram(axis, values, bin_count) for values in (kept, imputed)]
        figure = Chart(axis, Axis(0, 1.05 * max(np.max(heights), 1)))
        figure.draw_histogram(heights[0], chart.BARS)
        figure.draw_histogram(heights[1], chart.OUTLINE)
        return figure.build_plot(name, caption, name, "% of values")

    def plot_trace(self, title: str, caption: str, sums: FloatArray, y_name: str) -> Plot | None:
        """Return a trace plot of `sums`, which has shape (chain_count, draw_count)."""
        if not np.isfinite(sums).all() or np.ptp(sums) < 1e-6:
            return None
        draw_indices = np.arange(sums.shape[1])[:: -(-sums.shape[1] // _MAX_TRACE_LENGTH)]
        draw_numbers = (draw_indices + 1).astype(np.float64)
        figure = Chart(fit_axis(draw_numbers, linear=True), fit_axis(sums.ravel(), linear=True))
        for chain_index, chain in enumerate(sums):
            figure.draw_polyline(draw_numbers, chain[draw_indices], chart.CHAINS[chain_index % len(chart.CHAINS)])
        return figure.build_plot(title, caption, "draw", y_name)


def _compute_histogram(axis: Axis, values: FloatArray, bin_count: int) -> FloatArray:
    positions = axis.normalize_values(values[values != 0] if axis.linear_width else values)
    return (
        np.bincount((positions * bin_count).astype(np.intp).clip(0, bin_count - 1), minlength=bin_count)
        * 100.0
        / max(len(values), 1)
    )


def _plot_category_frequencies(
    name: str, caption: str, categories: tuple[str, ...], kept: FloatArray, imputed: FloatArray
) -> Plot:
    frequencies = np.array(
        [
            np.bincount(values.astype(np.intp), minlength=len(categories)) / max(len(values), 1)
            for values in (kept, imputed)
        ]
    )
    for key, row in zip(("kept", "imputed"), frequencies, strict=True):
        caption += f" Commonest {key}: {truncate_text(categories[row.argmax()])}, {format_percent(row.max())}." * bool(
            row.any()
        )
    observed = np.flatnonzero(frequencies.any(0))
    by_frequency = observed[np.argsort(-frequencies.sum(0)[observed], kind="stable")]
    shown = observed if len(observed) <= _MAX_CATEGORY_COUNT + 1 else np.sort(by_frequency[:_MAX_CATEGORY_COUNT])
    names = [categories[index] for index in shown]
    bars = frequencies[:, shown]
    if len(shown) < len(observed):
        names = [*names, f"{len(observed) - len(shown):,} others"]
        bars = np.c_[bars, frequencies[:, by_frequency[_MAX_CATEGORY_COUNT:]].sum(1)]
    return chart.plot_paired_bars(name, caption, names, *bars)
