"""The review state of one record: the run's output combined with the clerks' decisions."""

import re
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal

from editrules.errors import InputError
from workers.review.decisions import Change, Decision, Proposal, StoredRevision
from workers.review.result_index import Column, IndexedRecord, Layout

_MAX_DIGITS = 15  # including decimals; a float64 represents this many exactly
_DECIDED_REASON = "decided in review"

DecisionsByField = Mapping[str, Decision]


class RecordReviewState:
    """A record of the result index, with its `history` of revisions, oldest first."""

    def __init__(self, layout: Layout, indexed_record: IndexedRecord, history: Sequence[StoredRevision]) -> None:
        self.layout, self.indexed_record, self.history = layout, indexed_record, history
        self.latest_revision = history[-1] if history else None
        self.version = self.latest_revision.version if self.latest_revision else 0
        self.decisions: DecisionsByField = self.latest_revision.decided if self.latest_revision else {}
        self.reported = dict(zip((column.name for column in layout.columns), indexed_record.reported, strict=True))
        self.probabilities = dict(zip(layout.fields, indexed_record.probabilities, strict=True))
        flagged_values = {
            name: value for name, value in indexed_record.get_flagged_fields("decided").items() if name and value
        }
        revised_fields = {name for revision in history for name in revision.fields}
        # The job's cell flags may contain external decisions. Each applies until a clerk revises that cell.
        self._supplied_values = {name: value for name, value in flagged_values.items() if name not in revised_fields}
        self._run_decisions = {name: value for name, value in flagged_values.items() if name in revised_fields}
        self._input_values = self.reported | self._supplied_values

    def list_locked_fields(self) -> list[str]:
        """Return the fields that the job forbids the model to change. A clerk may still change them."""
        locked, wrong = (
            self.indexed_record.get_flagged_fields("locked"),
            self.indexed_record.get_flagged_fields("wrong"),
        )
        return [
            name
            for name, column in self.layout.fields.items()
            if name in self._supplied_values
            or ((column.trusted or name in locked or None in locked) and self._input_values[name] and name not in wrong)
        ]

    def get_rerun_values(self, decisions: DecisionsByField) -> dict[str, str | None]:
        """Return the input values that a rerun with `decisions` would have for this record."""
        wrong = {name: None for name in self.indexed_record.get_flagged_fields("wrong") if name}
        return (
            self.reported
            | wrong
            | self._supplied_values
            | {name: decision.value for name, decision in decisions.items()}
        )

    def matches_run_decisions(self, decisions: DecisionsByField) -> bool:
        """Return True if `decisions` has exactly the decided values that the run had."""
        return {name: decision.value for name, decision in decisions.items()} == self._run_decisions

    def get_proposal(self) -> Proposal | None:
        """Return the current proposal, or None if no record that passes the rules is known."""
        return self.find_consistent_proposal(
            self.decisions, self.latest_revision.proposal if self.latest_revision else None
        )

    def find_proposal_before(self, fields: Collection[str]) -> Proposal | None:
        """Return the latest stored proposal from a time when none of `fields` was decided."""
        revisions = (revision for revision in reversed(self.history) if revision.decided.keys().isdisjoint(fields))
        return next((revision.proposal for revision in revisions), None)

    def find_consistent_proposal(
        self, decisions: DecisionsByField, earlier_proposal: Proposal | None
    ) -> Proposal | None:
        """Return the run's proposal, or else `earlier_proposal`, if it agrees with `decisions`.

        Reusing a consistent proposal keeps the displayed values stable while a clerk works on the record.
        """
        candidates = [] if earlier_proposal is None else [earlier_proposal]
        if self.indexed_record.status != "unresolved" and self._run_decisions.keys() <= decisions.keys():
            inherited = {
                name: Change(value=value, reason=_DECIDED_REASON) for name, value in self._run_decisions.items()
            }
            candidates.insert(0, self.indexed_record.get_proposal() | inherited)
        return next((candidate for candidate in candidates if self.agrees_with(candidate, decisions)), None)

    def agrees_with(self, proposal: Proposal, decisions: DecisionsByField) -> bool:
        values, fields = self.get_output_values({}, proposal), self.layout.fields
        return all(are_values_equal(fields[name], decision.value, values[name]) for name, decision in decisions.items())

    def append_revision(self, revision: StoredRevision) -> RecordReviewState:
        """Return the state after `revision`."""
        return RecordReviewState(self.layout, self.indexed_record, [*self.history, revision])

    def build_proposal(self, record: Mapping[str, Change]) -> Proposal:
        """Return the cells of the complete `record` that differ from the input values."""
        fields = self.layout.fields
        return {
            name: change
            for name, change in record.items()
            if not are_values_equal(fields[name], change.value, self._input_values[name])
        }

    def get_output_values(self, decisions: DecisionsByField, proposal: Proposal | None) -> dict[str, str | None]:
        """Return the value of every column as it would be published."""
        changes = self.indexed_record.get_proposal() if proposal is None else proposal
        return self._input_values | {
            name: cell.value for source in (changes, decisions) for name, cell in source.items()
        }

    def compute_score(self, errors: Mapping[str, float]) -> float:
        """Return the review score: the mean over fields j of w * errors[j] / T_j.

        `errors` has each field's expected absolute error, w is the record's weight, and T_j is the weighted total of
        the field's absolute values. A field with T_j = 0 contributes 0.
        """
        fields = self.layout.fields
        relative_errors = (
            error * self.indexed_record.weight / fields[name].size
            for name, error in errors.items()
            if fields[name].size
        )
        return sum(relative_errors) / len(fields)


def are_values_equal(column: Column, first: str | None, second: str | None) -> bool:
    """Compare two cells: as numbers if `column` is numeric, otherwise as text."""
    if column.numeric and first and second and column.not_applicable not in (first, second):
        return Decimal(first) == Decimal(second)
    return first == second


def normalize_number(text: str) -> str | None:
    """Return `text` without the digit grouping and the minus sign that the page prints, or None if it is no number."""
    digits = "".join(text.split()).replace("\u2212", "-")
    return digits if re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)", digits) else None


def parse_typed_value(column: Column, text: str) -> str:
    """Validate the `text` that a clerk typed, and return it in the result files' format. No message contains it."""
    if column.not_applicable:
        from editrules.tables.missing import NOT_APPLICABLE  # Lazy: the API process otherwise needs no polars.

        if text.strip() in (column.not_applicable, NOT_APPLICABLE):
            return column.not_applicable
    if column.date_format:
        import polars as pl

        from editrules.tables import dates

        days = dates.parse_dates(pl.Series([text.strip()]), column.date_format)
        if (date_text := dates.format_dates(days, column.date_format)[0]) is None:
            raise InputError(f"'{column.name}' takes a valid date in the format {column.date_format}.")
        return str(date_text)
    if column.codes is not None:
        if text in column.codes:
            return text
        matches = [code for code in column.codes if code.casefold() == text.strip().casefold()]
        if len(matches) != 1:
            raise InputError(f"'{column.name}' takes only the codes that the rules or the batch have for it.")
        return matches[0]
    if (digits := normalize_number(text)) is None:
        raise InputError(f"'{column.name}' takes a number: digits, with a point for decimals and no commas.")
    integer_part, _, fraction = digits.lstrip("+-").partition(".")
    if len(fraction.rstrip("0")) > column.decimals:
        requirement = f"at most {column.decimals} decimals" if column.decimals else "whole numbers"
        raise InputError(f"'{column.name}' holds {requirement} in this batch.")
    if len(integer_part.lstrip("0")) + column.decimals > _MAX_DIGITS:
        raise InputError(f"'{column.name}' holds at most {_MAX_DIGITS} digits.")
    number = Decimal(digits).normalize() + 0
    if any(re.fullmatch(r"[-+]?[0-9]+\.?[0-9]*", code) and Decimal(code) == number for code in column.missing):
        raise InputError(f"In '{column.name}' that number stands for a missing value.")
    return f"{number:f}"
