"""The report's sections of tables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from editrules.options import Options
from editrules.report.formatting import MISSING_TEXT, divide_or_nan, format_number, format_percent, truncate_text
from editrules.report.markup import Content, render_bar, render_definitions, render_element, render_note, render_table
from editrules.results import tables
from editrules.results.edited_batch import EditedBatch
from editrules.results.reasons import ChangedCells
from editrules.results.review_scores import ReviewScores
from editrules.results.text_summary import format_count
from editrules.results.totals import CONFIDENCE_LEVEL, Total, TotalEstimator, sum_columns

Summary = Mapping[str, Any]
_MAX_RULE_COUNT = 300
_MAX_CATEGORY_COUNT = 12
_MAX_CATEGORY_ROW_COUNT = 1_000
_MAX_REVIEW_ROW_COUNT = 10
_NO_INTERVAL = "An interval needs at least two imputations."
_REMAINING_ERROR_DEFINITION = (
    "Error left",
    "the expected errors of all edited values, passing records included, as a share of the total. Signs are ignored, "
    "so none cancel. Where it is large, review comes before publishing",
)


def _render_glossary(definitions: Sequence[tuple[str, str]]) -> Content:
    sentences = ((name, f"{definition[0].upper()}{definition[1:]}.") for name, definition in definitions)
    return render_definitions(sentences, "lines note") * bool(definitions)


def _render_rule_text(rule: Summary) -> Content:
    return [
        render_element("code", truncate_text(rule["rule"])),
        render_element("small", truncate_text(rule["label"])) * bool(rule["label"]),
    ]


def render_rule_failures(summary: Summary) -> Content:
    """Return the counts of check results for each rule in `summary`."""
    if not summary["rules"]:
        return []
    failed = sorted((rule for rule in summary["rules"] if rule["fail"]), key=lambda rule: (rule["soft"], -rule["fail"]))
    passed = [rule for rule in summary["rules"] if not rule["fail"]]
    record_count = summary["records"]["total"]
    max_fail_count = max((rule["fail"] for rule in failed), default=1)
    rows = (
        [
            truncate_text(rule["name"]) + " (soft)" * rule["soft"],
            _render_rule_text(rule),
            f"{rule['pass']:,}",
            f"{rule['undecided']:,}",
            f"{rule['fail']:,}",
            render_bar(format_percent(rule["fail"] / record_count), rule["fail"] / max_fail_count),
        ]
        for rule in failed[:_MAX_RULE_COUNT]
    )
    headers = ["Rule", "Text", "Pass", "Undecided", "Fail", "Of all records"]
    content = [render_note("Records as reported. A rule is undecided where a blank leaves it open.")]
    if failed:
        content.append(render_table("Rules that some record failed", headers, rows, text_column_count=2))
    if passed:
        texts = (
            render_element("li", render_element("code", truncate_text(rule["rule"])))
            for rule in passed[:_MAX_RULE_COUNT]
        )
        content += [
            render_element("h3", f"{format_count(len(passed), 'rule')} that no record failed"),
            render_element("ul", texts, class_="inline"),
        ]
    if max(len(failed), len(passed)) > _MAX_RULE_COUNT:
        content.append(
            render_note(f"At most {_MAX_RULE_COUNT} rules of each kind are listed. summary.json has them all.")
        )
    return content


def render_field_rates(edited_batch: EditedBatch, changed_cells: ChangedCells, summary: Summary) -> Content:
    """Return each field's error, edit and imputation rates, and the fraction of its total that they affect."""
    prepared = edited_batch.prepared
    field_count = len(edited_batch.prepared.field_names)
    manual_records, manual_fields, was_missing = edited_batch.manual_cells
    record = np.append(changed_cells.cells["record"], manual_records)
    field = np.append(changed_cells.cells["field"], manual_fields)
    is_filled = np.append(changed_cells.is_missing, was_missing)
    is_reported = ~prepared.is_missing & ~(edited_batch.is_skipped & ~edited_batch.changed)
    is_reported[manual_records[was_missing], manual_fields[was_missing]] = False
    headers, definitions = ["Field"], []
    columns: list[list[float]] = []

    def add_rate(name: str, definition: str, numerators: list[Any], denominators: list[Any]) -> None:
        headers.extend([name, "Weighted"][: len(numerators)])
        columns.extend(
            np.divide(numerator, np.where(denominator > 0, denominator, np.nan)).tolist()
            for numerator, denominator in zip(numerators, denominators, strict=True)
        )
        definitions.append((name, definition))

    weightings = [np.ones(len(prepared.weights)), *[prepared.weights] * bool(prepared.options.weight)]
    is_applicable = ~edited_batch.is_skipped & (~np.isnan(edited_batch.edited) | edited_batch.unresolved[:, None])
    record_counts = [sum_columns(is_applicable, weights) for weights in weightings]
    is_imputed = is_filled & is_applicable[record, field]
    reported_counts = [sum_columns(is_reported, weights) for weights in weightings]
    if summary["rules"] and prepared.options.method == "bayes":
        error_counts = [sum_columns(edited_batch.probability, weights) for weights in weightings]
        add_rate(
            "Error rate",
            "the share of reported values that the model expects to be wrong, changed or not",
            error_counts,
            reported_counts,
        )
    if summary["rules"] or summary["cells"]["changed"]:
        changed_counts = [np.bincount(field, weights[record] * ~is_filled, field_count) for weights in weightings]
        add_rate("Edit rate", "the share of reported values that were changed", changed_counts, reported_counts)
    imputed_counts = [np.bincount(field, weights[record] * is_imputed, field_count) for weights in weightings]
    add_rate(
        "Imputation rate",
        "the share of the records that the field applies to in which a blank was filled",
        imputed_counts,
        record_counts,
    )
    if edited_batch.is_summable.any():
        affected_totals = np.bincount(
            field, prepared.weights[record] * np.abs(edited_batch.edited[record, field]), field_count
        )
        absolute_totals = np.where(
            ~edited_batch.is_summable,
            0,
            sum_columns(edited_batch.edited, prepared.weights, absolute=True),
        )
        add_rate(
            "Total affected",
            "how much of the edited total, ignoring signs, is in changed or filled cells",
            [affected_totals],
            [absolute_totals],
        )
    max_rate = np.fmax.reduce(columns[0], initial=1e-9)
    rows = (
        [
            truncate_text(name),
            render_bar(format_percent(first_rate), first_rate / max_rate),
            *map(format_percent, other_rates),
        ]
        for name, first_rate, *other_rates in zip(prepared.field_names, *columns, strict=True)
    )
    weighting_note = (
        f"Weights are those of the column {truncate_text(prepared.options.weight)}."
        if prepared.options.weight
        else "The run has no weights."
    )
    return [
        _render_glossary(definitions),
        render_note(weighting_note),
        render_table("Rates for each field", headers, rows),
    ]


def render_error_mechanisms(changed_cells: ChangedCells, summary: Summary) -> Content:
    """Return the number of changed cells for each kind of reason."""
    counts = changed_cells.count_kinds().most_common()
    if not counts:
        return []
    changed_count, max_count = summary["cells"]["changed"], counts[0][1]
    rows = (
        [label.capitalize(), f"{count:,}", render_bar(format_percent(count / changed_count), count / max_count)]
        for label, count in counts
    )
    content = [
        render_table("The reason for each changed cell, as in changes.csv", ["Kind", "Cells", "Of all changes"], rows)
    ]
    if error_model := summary["error_model"]:
        kept_note = " They keep their values, and are ranked in the review list." * (
            summary["options"]["passing"] == "keep"
        )
        percentage = format_percent(error_model["errors_in_passing_records"])
        content.append(
            render_note(f"The model expects an error in {percentage} of the records that break no rule.{kept_note}")
        )
    return content


def _format_total_row(name: Content, total: Total, decimals: int, margin_count: int) -> list[Content]:
    decimals = decimals if abs(total.edited) < 1e5 else 0
    change = format_percent(divide_or_nan(total.edited - total.reported, abs(total.reported)), signed=True)
    margin_decimals = [decimals if margin >= 10 or not margin else decimals + 1 for margin in total.margins]
    margin_texts = [
        "\u00b1 " * (margin >= 0) + format_number(margin, digits)
        for margin, digits in zip(total.margins, margin_decimals, strict=True)
    ]
    pooled = [format_number(total.estimate, decimals), *margin_texts] if margin_count else []
    return [name, format_number(total.reported, decimals), format_number(total.edited, decimals), change, *pooled]


def _iter_total_definitions(options: Options) -> Iterator[tuple[str, str]]:
    """Yield the name and definition of each column of pooled estimates."""
    if options.imputations > 1:
        yield (
            "Estimate",
            f"the mean of the {options.imputations} imputations. The edited total follows it, except for uncertainty "
            "about values that were kept",
        )
        definition = "the uncertainty that editing and imputation leave in this batch, by Rubin's rules"
        if options.method != "bayes":
            definition += ". It leaves out the uncertainty about which cells were wrong"
        elif options.passing == "keep":
            definition += ". It leaves out errors in records that pass"
        if options.imputations < 20:
            definition += ". So few imputations measure it roughly, and may all agree by chance"
        yield f"{CONFIDENCE_LEVEL:.0%} interval", definition
        if options.weight:
            yield "With sampling", "adds the variance of a sample drawn with replacement, with no strata or clusters"


def render_totals(edited_batch: EditedBatch, review: ReviewScores) -> Content:
    """Return the totals of `edited_batch` as reported, as edited and pooled over the imputations."""
    options = edited_batch.prepared.options
    fields = edited_batch.prepared.batch.system.fields
    estimator = TotalEstimator(edited_batch)
    margin_count = 0 if options.imputations < 2 else 1 + bool(options.weight)
    pooled_headers = ["Estimate", f"{CONFIDENCE_LEVEL:.0%} interval", "With sampling"][: margin_count + 1] * bool(
        margin_count
    )
    headers = ["Reported", "Edited", "Change", *pooled_headers]
    remaining_errors = (
        [format_percent(error) for error in review.field_errors]
        if review.estimates_error and edited_batch.prepared.batch.ruleset.hard
        else []
    )
    numeric_rows = [
        [
            *_format_total_row(
                truncate_text(name), estimator.estimate_numeric_total(index), min(decimals, 4), margin_count
            ),
            *remaining_errors[index : index + 1],
        ]
        for index, (name, decimals, _) in enumerate(fields)
        if edited_batch.is_summable[index]
    ]
    categorical_fields = np.flatnonzero(edited_batch.has_codes).tolist()
    max_category_count = min(_MAX_CATEGORY_COUNT, _MAX_CATEGORY_ROW_COUNT // max(len(categorical_fields), 1))
    category_rows = [
        _format_total_row(
            [
                truncate_text(fields[index].name),
                render_element("span", " = ", class_="soft"),
                truncate_text(category),
            ],
            total,
            0,
            margin_count,
        )
        for index in categorical_fields
        for category, total in estimator.estimate_category_totals(index, max_category_count).items()
    ]
    definitions = [
        *_iter_total_definitions(options),
        *[_REMAINING_ERROR_DEFINITION] * bool(remaining_errors and numeric_rows),
    ]
    interval_note = "For the survey's own design, use editrules estimate." if margin_count else _NO_INTERVAL
    content = [
        render_note(
            f"{'Weighted' if options.weight else 'Unweighted'} totals, in which a blank counts as zero. {interval_note}"
        ),
        _render_glossary(definitions),
        render_table(
            "Totals of amounts",
            ["Field", *headers, *[_REMAINING_ERROR_DEFINITION[0]] * bool(remaining_errors)],
            numeric_rows,
        )
        * bool(numeric_rows),
    ]
    if category_rows:
        content.append(render_table("Records with each code", ["Code", *headers], category_rows))
    if any(len(fields[index].codes or ()) > max_category_count for index in categorical_fields):
        content.append(render_note(f"Only a field's {max_category_count} commonest codes are listed."))
    return content


def render_review_list(edited_batch: EditedBatch, review: ReviewScores, summary: Summary) -> Content:
    """Return the top-ranked records of `review`, and how concentrated the remaining error is."""
    total_score = review.scores.sum()
    if not total_score > 0:
        return []
    top_rows = review.order[:_MAX_REVIEW_ROW_COUNT]
    top_rows = top_rows[review.scores[top_rows] > 0]
    names = [*edited_batch.prepared.field_names, MISSING_TEXT]
    rows = (
        [
            truncate_text(record_id),
            truncate_text(names[record["suspect"]]),
            truncate_text(reason),
            format_percent(record["error"]),
            format_percent(score / total_score),
        ]
        for record_id, record, reason, score in zip(
            tables.get_ids(edited_batch).gather(top_rows),
            edited_batch.records[top_rows],
            review.build_reasons(top_rows),
            review.scores[top_rows],
            strict=True,
        )
    )
    caption = "The head of the review list"
    headers = ["Id", "Most suspect field", "Reason", "Chance of any error", "Of the error left"]
    if not review.estimates_error:
        introduction = (
            "The review list ranks records by the size of their changes and the spread of their imputations, against "
            "the totals. Minimum change does not estimate the error that is left."
        )
        return [
            render_note(introduction),
            render_table(caption, headers[:3], (row[:3] for row in rows), text_column_count=3),
        ]
    count_for_50_percent, count_for_90_percent = (
        int(np.argmax(review.remaining <= fraction * total_score)) + 1 for fraction in (0.5, 0.1)
    )
    introduction = (
        "The review list ranks records by the error that is expected to be left in them, against the totals. "
        f"Half of that error lies in {format_count(count_for_50_percent, 'record')} at its head, "
        f"and nine tenths in {count_for_90_percent:,}."
    )
    if disagreement_count := summary["diagnostics"]["records_where_chains_disagree"]:
        introduction += f" It marks {format_count(disagreement_count, 'failing record')} on which the chains disagree."
    return [render_note(introduction), render_table(caption, headers, rows, text_column_count=3)]
