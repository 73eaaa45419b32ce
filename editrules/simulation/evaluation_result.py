"""The result of an evaluation, and its description as text."""

from collections.abc import Iterable, Sequence
from textwrap import fill

from pydantic import BaseModel

from editrules.simulation.error_generators import ERROR_KINDS
from editrules.simulation.metrics import Score
from editrules.simulation.options import ErrorInjectionOptions

_MIN_STABLE_ERROR_COUNT = 100
_LINE_WIDTH = 100


class Evaluation(BaseModel):
    """The result of `evaluate`. It holds counts and fractions, and no cell's value."""

    records: int
    sound_records: int
    failing_records: int  # after error injection
    unresolved_records: int
    seed: int
    damage: ErrorInjectionOptions
    score: Score
    warnings: list[str]  # from the edit

    def describe(self) -> str:
        """Return the metrics as paragraphs and tables of plain text."""
        sections = (
            self._describe_setup(),
            self._describe_accuracy(),
            self._describe_calibration(),
            self._tabulate_kinds(),
            self._tabulate_fields(),
            self._describe_totals(),
        )
        return "\n\n".join(
            [*filter(None, sections), *(fill(f"Warning: {text}", _LINE_WIDTH) for text in self.warnings)]
        )

    def _describe_setup(self) -> str:
        error_count = self.score.all_records.errors
        text = (
            f"{self.sound_records:,} of your {self.records:,} records break no rule and were taken as true. "
            f"{error_count:,} of their cells were made wrong, and then {self.failing_records:,} records broke a rule."
        )
        if self.unresolved_records:
            text += f" The edit left {self.unresolved_records:,} unresolved."
        if self.score.failing_records.errors < _MIN_STABLE_ERROR_COUNT:
            text += " With so few errors, these figures will vary much with the seed."
        return fill(text, _LINE_WIDTH)

    def _describe_accuracy(self) -> str:
        failing = self.score.failing_records
        overall = self.score.all_records
        values = self.score.wrong_values
        missing_values = self.score.blanks
        lines = []
        if failing.errors:
            lines.append(
                f"In records that broke a rule, {failing.errors - failing.missed:,} of {failing.errors:,} wrong cells "
                f"were found, and {failing.false_alarms:,} right ones changed: {failing.misjudged_per_error:.2f} "
                "misjudged cells per error (0 is perfect, and changing nothing gives 1)."
            )
        if overall.errors > failing.errors:
            lines.append(
                f"Another {overall.errors - failing.errors:,} wrong cells were in records that broke no rule. "
                f"Over all records, there were {overall.misjudged_per_error:.2f} misjudged cells per error."
            )
        if values.cells:
            lines.append(
                "Of the wrong numbers in records that broke a rule, "
                f"{_format_fraction(values.exact)} were restored exactly. "
                f"The median one was {_format_fraction(values.median_before)} off, "
                f"and is now {_format_fraction(values.median_after)}."
            )
        if missing_values.cells:
            lines.append(
                f"Of {missing_values.cells:,} blanked numbers, "
                f"{_format_fraction(missing_values.exact)} were restored exactly, "
                f"and the median one was {_format_fraction(missing_values.median_after)} off."
            )
        return "\n".join(fill(line, _LINE_WIDTH) for line in lines)

    def _describe_calibration(self) -> str:
        failing = self.score.failing_records
        if failing.calibration_error is None:
            return ""
        text = (
            "Of cells given a probability of 30%, 30% should be wrong. In records that broke a rule, the two differ by "
            f"{100 * failing.calibration_error:.1f} points on average (Brier score {failing.brier:.4f})."
        )
        rows = (
            (
                f"{calibration_bin.lower:.0%} to {calibration_bin.upper:.0%}",
                f"{calibration_bin.cells:,}",
                _format_fraction(calibration_bin.stated),
                _format_fraction(calibration_bin.actual),
            )
            for calibration_bin in self.score.calibration
        )
        return f"{fill(text, _LINE_WIDTH)}\n{_format_table(('Probability', 'Cells', 'Stated', 'Really wrong'), rows)}"

    def _tabulate_kinds(self) -> str:
        rows = (
            (
                error_kind.label,
                *(
                    f"{count:,}"
                    for count in (
                        kind_score.errors,
                        kind_score.in_failing_records,
                        kind_score.found,
                        kind_score.restored,
                    )
                ),
            )
            for name, error_kind in ERROR_KINDS.items()
            if (kind_score := self.score.kinds.get(name))
        )
        return _format_table(("Kind of error", "Wrong cells", "In failing records", "Found", "Restored"), rows)

    def _tabulate_fields(self) -> str:
        rows = (
            (
                name,
                *(
                    f"{count:,}"
                    for count in (field.location.errors, field.location.missed, field.location.false_alarms)
                ),
                *(_format_fraction(error, "+,.2%") for error in (field.total_error_before, field.total_error_after)),
            )
            for name, field in self.score.fields.items()
        )
        text = "Cells are counted in records that broke a rule. Totals are over all records."
        headers = ("Field", "Wrong cells", "Missed", "False alarms", "Total off before", "After")
        return f"{text}\n{_format_table(headers, rows)}"

    def _describe_totals(self) -> str:
        totals, largest = self.score.totals, self.score.largest_records
        if not totals:
            return ""
        text = (
            f"The 95% intervals from the imputations hold {sum(total.covered for total in totals.values())} of "
            f"{len(totals)} true totals. In the largest 1% of the records, {largest.false_alarms:,} of "
            f"{largest.correct_cells:,} right cells were changed."
        )
        rows = (
            (name, f"{total.error:+,.2%}", f"{total.std_error:,.2%}", "yes" if total.covered else "no")
            for name, total in totals.items()
        )
        headers = ("Field", "Estimate off", "Standard error", "In the interval")
        return f"{fill(text, _LINE_WIDTH)}\n{_format_table(headers, rows)}"


def _format_fraction(value: float | None, format_spec: str = ",.1%") -> str:
    return "-" if value is None else format(value, format_spec)


def _format_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headers, *rows]
    first_width, *other_widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "\n".join(
        "  ".join(["", line[0].ljust(first_width), *map(str.rjust, line[1:], other_widths, strict=True)])
        for line in lines
    )
