"""Conversion of a few records' posterior draws to scores, error patterns and questions for the respondent."""

from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from editrules.array_types import FloatArray
from editrules.inputs.model_encoding import encode_values
from editrules.results.edited_batch import EditedBatch
from editrules.results.reasons import ChangedCells, label_errors
from editrules.rules.applicability import find_differences
from editrules.rules.check import FAIL
from editrules.rules.language.tokens import format_number, parse_number
from editrules.rules.sections import find_skipped
from editrules.rules.system import Field, FieldType
from editrules.sampler.posterior_summary import CREDIBLE_LEVEL
from editrules.scoring.corrections import annotate_scores
from editrules.scoring.schemas import Explanation, FailedRule, FieldScore, RecordScore
from editrules.tables.dates import format_dates
from editrules.tables.missing import NOT_APPLICABLE

MAX_EXPLANATIONS = 5
_DIGITS = 4
_QUERY_THRESHOLD = 0.5  # the minimum error probability for a question, and fraction of draws to suggest a value


class TypedField(NamedTuple):
    name: str
    decimals: int
    codes: tuple[str, ...] | None
    type: FieldType

    @property
    def is_amount(self) -> bool:
        return self.codes is None and not self.type.date_format


def _is_skipped(field: TypedField, grid_value: float) -> bool:
    return field.type.is_routed and bool(find_skipped(Field(*field[:3]), np.array(grid_value)))


def format_value(field: TypedField, grid_value: float) -> str:
    if _is_skipped(field, grid_value):
        return field.type.skip_code or NOT_APPLICABLE
    if field.type.date_format:
        return str(format_dates([grid_value], field.type.date_format)[0])
    if field.codes is not None:
        return field.codes[int(grid_value)]
    return (
        f"{Decimal(int(grid_value)).scaleb(-field.decimals).normalize():f}" if field.decimals else str(int(grid_value))
    )


def _format_for_question(field: TypedField, text: str) -> str:
    return f"{Decimal(text):,f}" if field.is_amount and parse_number(text) is not None else f'"{text}"'


def _estimate_likely_value(field: TypedField, values: FloatArray) -> float:
    """Return the mode if the field is categorical or enough draws agree on it, and otherwise the median."""
    distinct, counts = np.unique(values, return_counts=True)
    use_mode = field.codes is not None or counts.max() >= _QUERY_THRESHOLD * len(values)
    return float(distinct[counts.argmax()] if use_mode else np.sort(values)[len(values) // 2])


def _round_suggestion(likely: float, reported: float) -> float:
    """Round `likely` to the smallest number of digits, at least 2, that moves it by at most 1/4 of its distance."""
    roundings = (float(f"{likely:.{digits}g}") for digits in range(2, 17))
    return next((rounded for rounded in roundings if abs(rounded - likely) <= abs(reported - likely) / 4), likely)


def _build_question(field: TypedField, reported: str, likely: float, error_draws: FloatArray) -> str:
    """Return the question for the respondent. `error_draws` are the draws that differ from `reported`."""
    if _is_skipped(field, likely):
        return "Does this question apply? The other answers suggest that it does not."
    if reported == (field.type.skip_code or NOT_APPLICABLE):
        return "This question was skipped, but the other answers suggest that it applies. What is the answer?"
    if (error_draws == likely).sum() >= _QUERY_THRESHOLD * len(error_draws):
        return f"Did you mean {_format_for_question(field, format_value(field, likely))}?"
    qualifier = "about " * field.is_amount
    suggestion = _round_suggestion(likely, float(Decimal(reported).scaleb(field.decimals))) if qualifier else likely
    suggestion_text = _format_for_question(field, format_value(field, suggestion))
    return f"Is {_format_for_question(field, reported)} right? We would expect {qualifier}{suggestion_text}."


class _RecordExplainer:
    def __init__(
        self, edited_batch: EditedBatch, row: int, draws: FloatArray, reasons: dict[tuple[int, int], str]
    ) -> None:
        self.edited_batch, self.row, self.draws, self.reasons = edited_batch, row, draws, reasons
        system = edited_batch.prepared.batch.system
        self.fields = [TypedField(*field, system.get_type(index)) for index, field in enumerate(system.fields)]
        self.reported_values = edited_batch.prepared.batch.units[row]
        self.is_missing = edited_batch.prepared.is_missing[row]
        self.is_solved = bool(edited_batch.records["solved"][row])
        self.differs = (
            find_differences(draws, self.reported_values) & ~np.isnan(edited_batch.edited[row]) & self.is_solved
        )
        ranks = np.rint(np.array([1 - CREDIBLE_LEVEL, 1 + CREDIBLE_LEVEL]) / 2 * (len(draws) - 1)).astype(int)
        self.intervals, self.has_alternative = np.sort(draws, 0)[ranks].T.tolist(), self.differs.any(0).tolist()
        # A passing record may have few distinct draws. Its missing values have intervals from a separate full run.
        for field_index, *bounds in edited_batch.cells[edited_batch.cells["record"] == row][
            ["field", "lower", "upper"]
        ].tolist():
            self.intervals[field_index] = bounds

    def _format_reported(self, field_index: int) -> str | None:
        field, batch = self.fields[field_index], self.edited_batch.prepared.batch
        if self.is_missing[field_index]:
            return None
        if field.type.date_format and batch.is_non_integer[self.row, field_index]:
            return str(batch.table.get_categories(field.name)[self.row])
        if (
            field.is_amount
            and not _is_skipped(field, self.reported_values[field_index])
            and (field_index in batch.grid.rounded or not abs(self.reported_values[field_index]) < 1e15)
        ):
            return format_number(batch.table.get_numbers(field.name).get_exact_value(self.row))
        return format_value(field, self.reported_values[field_index])

    def score_field(self, field_index: int) -> FieldScore:
        edited_batch, field, cell = self.edited_batch, self.fields[field_index], (self.row, field_index)
        reported, is_changed = self._format_reported(field_index), edited_batch.changed[cell]
        probability, value = float(edited_batch.probability[cell]), float(edited_batch.edited[cell])
        edited = format_value(field, value) if is_changed or edited_batch.is_skipped[cell] else reported
        has_value = self.is_solved and edited is not None
        likely = question = lower = upper = None
        if self.has_alternative[field_index] or is_changed:
            error_draws = self.draws[self.differs[:, field_index], field_index]
            likely_value = value if is_changed else _estimate_likely_value(field, error_draws)
            likely = format_value(field, likely_value)
            if reported is not None and (is_changed or probability >= _QUERY_THRESHOLD):
                question = _build_question(field, reported, likely_value, error_draws)
        if has_value and field.codes is None and not edited_batch.is_skipped[cell]:
            bounds = min(value, self.intervals[field_index][0]), max(value, self.intervals[field_index][1])
            lower, upper = (edited if bound == value else format_value(field, bound) for bound in bounds)
        expected_error = float(edited_batch.estimates.expected_error[cell]) / 10.0 ** (
            field.decimals * (field.codes is None)
        )
        return FieldScore(
            reported=reported,
            edited=edited,
            probability=round(probability, _DIGITS) if probability >= 0 and self.is_solved else None,
            expected_error=float(f"{expected_error:.{_DIGITS}g}") if has_value else None,
            likely=likely,
            lower=lower,
            upper=upper,
            reason=self.reasons.get(cell) if likely is not None else None,
            question=question,
        )

    def list_explanations(self) -> list[Explanation]:
        """Group the draws by error pattern, and return the most frequent patterns, each with its medoid's values."""
        if not self.is_solved:
            return []
        groups: dict[bytes, list[int]] = defaultdict(list)
        for draw_index, error_pattern in enumerate(self.differs & ~self.is_missing):
            groups[error_pattern.tobytes()].append(draw_index)
        top_groups = sorted(groups.values(), key=len, reverse=True)[:MAX_EXPLANATIONS]
        medoids = [self._find_medoid(members) for members in top_groups]
        prepared, passes = self.edited_batch.prepared, np.ones(len(medoids), bool)
        if prepared.batch.groups is None:  # a member's values pass only together with those of its group
            values = encode_values(prepared.batch.system, self.draws[medoids], prepared.offsets)
            passes = prepared.verify_records(values, np.full(len(medoids), self.row))
        explanations = []
        for members, draw_index in (
            (group, index) for group, index, is_valid in zip(top_groups, medoids, passes, strict=True) if is_valid
        ):
            changed_fields = np.flatnonzero(self.differs[draw_index]).tolist()
            explanations.append(
                Explanation(
                    probability=round(len(members) / len(self.draws), _DIGITS),
                    fields=[self.fields[index].name for index in changed_fields if not self.is_missing[index]],
                    values={
                        self.fields[index].name: format_value(self.fields[index], self.draws[draw_index, index])
                        for index in changed_fields
                    },
                )
            )
        return explanations

    def _find_medoid(self, members: list[int]) -> int:
        """Return the draw in `members` with the least total distance to the rest: L1 in arcsinh, 0/1 for categories."""
        is_changed = self.differs[members[0]]
        values = self.draws[members][:, is_changed]
        differences = np.arcsinh(values[:, None]) - np.arcsinh(values)
        distance = np.where(
            self.edited_batch.specification.is_categorical[is_changed], differences != 0, np.abs(differences)
        )
        return members[int(distance.sum((1, 2)).argmin())]


def _collect_reasons(edited_batch: EditedBatch) -> dict[tuple[int, int], str]:
    """Return the reason for each changed cell, and for each record's most suspicious cell."""
    records, changes = edited_batch.records, ChangedCells(edited_batch)
    rows = np.flatnonzero(records["suspect"] >= 0)
    suspects = records[rows]
    labels = label_errors(edited_batch, rows, suspects["suspect"], suspects["suspect_kind"], suspects["suspect_unit"])
    reasons = dict(zip(zip(rows.tolist(), suspects["suspect"].tolist(), strict=True), labels, strict=True))
    return reasons | dict(zip(changes.cells[["record", "field"]].tolist(), changes.build_reasons(), strict=True))


def explain_records(edited_batch: EditedBatch, draws: FloatArray, ids: Sequence[str]) -> list[RecordScore]:
    """Return each record's score. `draws` has shape (record_count, draw_count, field_count), in grid units."""
    batch, reasons = edited_batch.prepared.batch, _collect_reasons(edited_batch)
    rules = batch.ruleset.hard + batch.ruleset.soft
    failed = np.hstack([batch.check_results, batch.check_soft_rules()]) == FAIL
    scores = []
    for row, record_id in enumerate(ids):
        record, unresolved = _RecordExplainer(edited_batch, row, draws[row], reasons), edited_batch.unresolved[row]
        scores.append(
            RecordScore(
                id=record_id,
                status="unresolved" if unresolved else "edited" if edited_batch.changed[row].any() else "unchanged",
                unresolved_because=edited_batch.get_unresolved_reasons(np.array([row]))[0] if unresolved else None,
                probability=round(float(edited_batch.records["error"][row]), _DIGITS) if record.is_solved else None,
                failed_rules=[
                    FailedRule(name=rule.name, rule=rule.text, label=rule.label, soft=rule.soft)
                    for rule in (rules[index] for index in np.flatnonzero(failed[row]))
                ],
                fields={field.name: record.score_field(index) for index, field in enumerate(record.fields)},
                explanations=record.list_explanations(),
            )
        )
    annotate_scores(scores, edited_batch.prepared.decisions)
    return scores
