"""The content of summary.json: counts, diagnostics and provenance. It holds ids and totals, but no cell's value."""

import hashlib
from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np

from editrules import __version__
from editrules.diagnostics import compute_pooled_rhat_and_ess, compute_rhat_and_ess
from editrules.error_mechanisms import MECHANISMS, UNIT_ERROR
from editrules.inputs import review_decisions
from editrules.model.parameters import PosteriorDraws
from editrules.model.specification import ModelSpecification
from editrules.results import group_summary, tables
from editrules.results.edited_batch import EditedBatch
from editrules.results.pattern_table import summarize_error_groups, summarize_patterns
from editrules.results.period_change import summarize_history
from editrules.results.review_scores import ReviewScores
from editrules.results.total_convergence import diagnose_totals
from editrules.results.totals import sum_columns
from editrules.rules.check import FAIL, PASS, UNDECIDED, CheckResults
from editrules.rules.ruleset import Rule

if TYPE_CHECKING:
    from editrules.groups.stored_model import GroupPosterior

FORMAT_VERSION = 1
MAX_RHAT = 1.1
MAX_RHAT_OF_SUMS = 1.5  # about the 99th percentile for converged chains of the default length: see docs/method.md
NOT_CONVERGED = "The chains have not converged"
_MAX_UNRESOLVED_COUNT = 10_000  # unresolved records; review.csv has the reasons of all


def _summarize_rules(rules: tuple[Rule, ...], check_results: CheckResults) -> list[dict[str, Any]]:
    result_codes = {"pass": PASS, "fail": FAIL, "undecided": UNDECIDED}
    return [
        {"name": rule.name, "rule": rule.text, "label": rule.label, "soft": rule.soft}
        | {name: int((column == result_code).sum()) for name, result_code in result_codes.items()}
        for rule, column in zip(rules, check_results.T, strict=True)
    ]


def _describe_type(edited_batch: EditedBatch, field: int) -> dict[str, Any]:
    """Return a field's type and, if some of its cells can have no value, their count in the edited file and code."""
    prepared = edited_batch.prepared
    (name, _, categories), field_type = prepared.batch.system.fields[field], prepared.batch.system.get_type(field)
    is_product = any(product.fields[0] == field for product in prepared.batch.system.products)
    storage = "date" if field_type.date_format else "numeric" if categories is None else "categorical"
    entry: dict[str, Any] = {"type": storage, "field_type": "product" if is_product else field_type.kind}
    if field_type.level_count:
        entry["levels"] = list(categories or ())[: field_type.level_count]
    has_subgroup = any(subgroup.field == name for subgroup in prepared.kept_blanks.subgroups)
    if field_type.is_routed or has_subgroup or prepared.kept_blanks.cells[:, field].any():
        is_blank = np.isnan(edited_batch.edited[:, field]) & ~edited_batch.unresolved
        entry["not_applicable"] = int((edited_batch.is_skipped[:, field] | is_blank).sum())
        entry["not_applicable_code"] = field_type.skip_code
    return entry


def _summarize_fields(edited_batch: EditedBatch) -> list[dict[str, Any]]:
    prepared = edited_batch.prepared
    is_missing = edited_batch.prepared.is_missing
    counts = {"missing": is_missing.sum(0), "changed": (edited_batch.changed & ~is_missing).sum(0)}
    counts["filled"] = edited_batch.changed.sum(0) - counts["changed"]
    _, manual_fields, was_missing = edited_batch.manual_cells
    for key, selected in ("missing", was_missing), ("changed", ~was_missing), ("filled", was_missing):
        counts[key] += np.bincount(manual_fields[selected], minlength=len(prepared.field_names))
    expected_error_counts = sum_columns(edited_batch.probability)
    totals = {"reported_total": prepared.batch.units, "edited_total": edited_batch.edited}
    totals = {key: sum_columns(units, prepared.weights) for key, units in totals.items()}
    for field_index in map(
        prepared.field_names.index, set(edited_batch.prior_changes["field"]).intersection(prepared.field_names)
    ):
        totals["reported_total"][field_index] = sum_columns(
            edited_batch.get_reported_units(field_index)[:, None], prepared.weights
        )[0]
    for field_index in range(len(prepared.field_names)) if prepared.batch.groups else ():
        values = np.column_stack([edited_batch.get_reported_units(field_index), edited_batch.edited[:, field_index]])
        sums = sum_columns(values, edited_batch.get_total_weights(field_index))
        totals["reported_total"][field_index], totals["edited_total"][field_index] = sums
    fields = []
    for field_index, (name, decimals, _) in enumerate(prepared.batch.system.fields):
        entry: dict[str, Any] = {"name": name} | _describe_type(edited_batch, field_index)
        entry |= {key: int(count[field_index]) for key, count in counts.items()}
        entry["expected_errors"] = round(float(expected_error_counts[field_index]), 2)
        if entry["type"] == "numeric":
            entry |= {
                "decimals": decimals,
                "role": "total" if field_index in edited_batch.specification.derived_fields else "component",
            }
            entry |= {key: float(f"{sums[field_index] / 10.0**decimals:.15g}") for key, sums in totals.items()}
        fields.append(entry)
    return fields


def _summarize_known_totals(edited_batch: EditedBatch) -> list[dict[str, Any]]:
    if not (totals := edited_batch.prepared.known_totals):
        return []
    fields = [edited_batch.prepared.batch.system.fields[field] for field in totals.fields]
    return [
        {"field": field.name, "group": labels, "total": value / 10**field.decimals}
        for field, labels, value in zip(fields, totals.labels, totals.values.tolist(), strict=True)
    ]


def _compute_diagnostics(edited_batch: EditedBatch, posterior: PosteriorDraws | GroupPosterior) -> dict[str, Any]:
    """Return R-hat and ESS of each field's error indicators and values: pooled over cells, and for their sum."""
    traces = edited_batch.estimates.traces
    variances = edited_batch.estimates.variances
    chain_count = len(posterior.draws)
    draw_count = len(posterior.draws[0])
    quantities: list[dict[str, Any]] = []
    for field, name in enumerate(edited_batch.prepared.field_names):
        for quantity_index, quantity in enumerate(() if field in edited_batch.not_estimable else ("errors", "values")):
            within, between = variances[:, quantity_index, field].tolist()
            statistics = (
                *compute_pooled_rhat_and_ess(within, between, chain_count, draw_count),
                *compute_rhat_and_ess(traces[:, :, quantity_index, field]),
            )
            keys = "rhat", "ess", "rhat_of_sum", "ess_of_sum"
            quantities.append(
                {"field": name, "quantity": quantity} | dict(zip(keys, np.round(statistics, 3).tolist(), strict=True))
            )
    is_failing = edited_batch.records["solved"] & ~edited_batch.records["passes"]
    disagreement_count = int((edited_batch.records["disagreement"][is_failing] > tables.DISAGREEMENT_THRESHOLD).sum())
    within, between = variances.sum(2)
    overall = [
        compute_pooled_rhat_and_ess(within[quantity_index], between[quantity_index], chain_count, draw_count)
        for quantity_index in range(2)
    ]
    rhat = round(float(max(entry[0] for entry in overall)), 3)
    median_rhat_of_sums = round(float(np.median([entry["rhat_of_sum"] for entry in quantities] or [1])), 3)
    totals = diagnose_totals(edited_batch)
    return {
        "converged": rhat <= MAX_RHAT
        and median_rhat_of_sums <= MAX_RHAT_OF_SUMS
        and all(total["converged"] for total in totals),
        "chains": chain_count,
        "draws": draw_count,
        "rhat": rhat,
        "ess": round(float(min(entry[1] for entry in overall)), 1),
        "median_rhat_of_sums": median_rhat_of_sums,
        "records_where_chains_disagree": disagreement_count,
        "fitted_on": posterior.record_count,
        "components": posterior.occupied_component_count,
        "rejected_draws_per_record": round(posterior.rejected_per_record, 2),
        "quantities": quantities,
        "totals": totals,
    }


def _summarize_error_model(edited_batch: EditedBatch, posterior: PosteriorDraws | GroupPosterior) -> dict[str, Any]:
    if not isinstance(posterior, PosteriorDraws):
        assert not isinstance(edited_batch.specification, ModelSpecification)
        return group_summary.summarize_group_errors(edited_batch, edited_batch.specification, posterior)
    draws = [draw.errors for chain in posterior.draws for draw in chain]
    mean_rates = np.mean([draw.rate for draw in draws], 0)
    fields = slice(edited_batch.specification.field_count)
    mean_weights = np.average(np.mean([draw.mechanism_weights[fields] for draw in draws], 0), 0, mean_rates[fields])
    computed_total_probability = np.mean([draw.computed_total_probability for draw in draws], 0)
    # Like the other rates, it is a fraction of the records with errors.
    unit_error_odds = np.mean([draw.record_error_odds[UNIT_ERROR] * (1 + draw.clean_odds) for draw in draws])
    weight_by_label: Counter[str] = Counter()
    for mechanism, weight in zip(MECHANISMS, mean_weights, strict=True):
        weight_by_label[mechanism.label] += weight
    passes = edited_batch.records["passes"]
    return {
        "rates": dict(zip(edited_batch.prepared.field_names, mean_rates.round(4).tolist(), strict=False)),
        "kinds": {label: round(float(weight), 4) for label, weight in weight_by_label.most_common()},
        "groups": summarize_error_groups(edited_batch),
        "totals_added_up_by_the_form": round(float(computed_total_probability), 4),
        "whole_record_in_the_wrong_unit": round(float(unit_error_odds / (1 + unit_error_odds)), 4),
        "errors_in_passing_records": round(
            float(edited_batch.records["error"][passes].sum() / max(passes.sum(), 1)), 4
        ),
    }


def _collect_warnings(edited_batch: EditedBatch, diagnostics: dict[str, Any]) -> list[str]:
    prepared = edited_batch.prepared
    warnings = [
        f"Field '{prepared.field_names[field]}' is not estimable: no record has a value for it, so it is left blank."
        for field in edited_batch.not_estimable
    ]
    if not diagnostics["converged"]:
        # Each chain keeps the parameters that a stored model gives it, however long it runs.
        model_advice = ", here or in a new fit. With few records, R-hat is itself rough" if prepared.model else ""
        disagreements = ", ".join(
            f"'{total['field']}' by {total['chain_difference']:.0%}"
            for total in diagnostics["totals"]
            if not total["converged"]
        )
        totals_note = f"They differ on the total of {disagreements}. " * bool(disagreements)
        warnings.append(
            f"{NOT_CONVERGED} (R-hat {diagnostics['rhat']} for cells, "
            f"{diagnostics['median_rhat_of_sums']} for sums). {totals_note}"
            "Every settled record passes the rules, but the "
            "probabilities and imputations are less sure than they look. "
            f"Try the option effort={4 * prepared.options.effort:g}{model_advice}."
        )
    return [*warnings, *prepared.notes, *prepared.batch.ruleset.notes, *prepared.batch.table.warnings]


def _compute_sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def build_summary(
    edited_batch: EditedBatch,
    review: ReviewScores,
    posterior: PosteriorDraws | GroupPosterior,
    timings: dict[str, float],
) -> dict[str, Any]:
    """Return the content of summary.json.

    Parameters
    ----------
    edited_batch : EditedBatch
        The batch after editing.
    review : ReviewScores
        Its selective-editing scores.
    posterior : PosteriorDraws
        The parameter draws that the records were sampled under.
    timings : dict
        Seconds for each stage of the run.
    """
    prepared, batch = edited_batch.prepared, edited_batch.prepared.batch
    diagnostics = _compute_diagnostics(edited_batch, posterior)
    ids = tables.get_ids(edited_batch)
    unresolved = np.flatnonzero(edited_batch.unresolved)
    is_missing = prepared.is_missing
    edited_count = int((edited_batch.is_edited & ~edited_batch.unresolved).sum())
    decided_count = int((prepared.decisions["reason"] == review_decisions.REASON).sum())
    listed_rows = unresolved[:_MAX_UNRESOLVED_COUNT]
    specification, warnings, groups = edited_batch.specification, _collect_warnings(edited_batch, diagnostics), None
    if not isinstance(specification, ModelSpecification):
        groups = group_summary.summarize_groups(edited_batch, specification)
        warnings += group_summary.list_group_warnings(groups)
    return {
        "format_version": FORMAT_VERSION,
        "influential_records": review.list_influential_records(),
        "largest_changes": review.list_largest_changes(),
        "warnings": warnings,
        **({"groups": groups} if groups else {}),
        "records": {
            "total": len(ids),
            "failing": int((prepared.check_results == FAIL).any(1).sum()),
            "unchanged": len(ids) - edited_count - len(unresolved),
            "edited": edited_count,
            "unresolved": len(unresolved),
            "unit_nonresponse": int(prepared.is_nonrespondent.sum()),
            "failing_soft_rules": int((edited_batch.soft_rule_results == FAIL).any(1).sum()),
        },
        "cells": {
            "changed": int((edited_batch.changed & ~is_missing).sum())
            + edited_batch.manual_corrections["reported"].count(),
            "filled": int((edited_batch.changed & is_missing).sum())
            + edited_batch.manual_corrections["reported"].null_count(),
            "decided": decided_count,
            "corrected_by_rule": len(prepared.decisions) - decided_count,
        },
        "unresolved": [
            {"id": record_id, "reason": reason}
            for record_id, reason in zip(
                ids.gather(listed_rows), edited_batch.get_unresolved_reasons(listed_rows), strict=True
            )
        ],
        "not_estimable": [prepared.field_names[field] for field in edited_batch.not_estimable],
        "nested_codes": [{"field": entry.child, "determines": entry.parent} for entry in prepared.dependencies],
        "suggested_rules": prepared.kept_blanks.list_rules(),
        "rules": _summarize_rules(batch.ruleset.hard, prepared.check_results)
        + _summarize_rules(batch.ruleset.soft, batch.check_soft_rules()),
        "fields": _summarize_fields(edited_batch),
        "known_totals": _summarize_known_totals(edited_batch),
        "predictors": {
            "used": [predictor.name for predictor in prepared.predictors.used],
            "ignored": prepared.predictors.ignored,
        },
        "history": summarize_history(edited_batch, review.period_change),
        "patterns": summarize_patterns(edited_batch),
        "error_model": _summarize_error_model(edited_batch, posterior) if prepared.options.method == "bayes" else None,
        "diagnostics": diagnostics,
        "id": ids.name,
        "encoding": batch.table.cells.encoding,
        "decimal_marks": prepared.unedited_columns.decimal_marks,
        "options": prepared.options.model_dump(mode="json", exclude={"threads"}),
        "seed": prepared.options.seed,
        "input_hashes": {
            "data": batch.table.digest,
            "rules": _compute_sha256("\n".join(f"{rule.name}: {rule.text}" for rule in batch.ruleset.rules).encode()),
            "previous": prepared.history_digest,
            "totals": prepared.known_totals and prepared.known_totals.digest,
            "model": prepared.model and prepared.model.digest,
            "cells": _compute_sha256(b"".join(map(bytes, prepared.cell_flags)))
            if any(flags.any() for flags in prepared.cell_flags)
            else None,
        },
        "version": __version__,
        "timings": timings,
    }
