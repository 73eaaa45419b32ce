"""The report of `editrules.check`, and its text form. Rules are identified by their names."""

from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np
from pydantic import BaseModel

from editrules.rules.errors import Problem
from editrules.rules.system import FieldKind


class RuleSummary(BaseModel):
    name: str
    label: str
    text: str
    origin: str
    soft: bool
    passed: int | None = None
    failed: int | None = None
    undecided: int | None = None


class FieldSummary(BaseModel):
    """The bounds are those that all hard rules imply together. None is no bound."""

    name: str
    kind: Literal["number", "whole", "code"]
    lower: float | None = None
    upper: float | None = None
    lower_strict: bool = False
    upper_strict: bool = False
    codes: list[str] | None = None  # those that the rules name and allow
    other_codes: bool = False  # whether the rules allow codes that they do not name
    type: FieldKind | Literal["product"] = "amount"  # with data, as a run would infer it.
    # The bounds of a date are days since 1970-01-01
    date_format: str | None = None
    levels: list[str] | None = None  # of an ordinal field with codes, lowest first
    routed_by: list[str] = []  # the rules that say when it applies. Its bounds then come from its own rules alone


class Redundant(BaseModel):
    rule: str
    implied_by: list[str]


class Fixed(BaseModel):
    field: str
    value: float | str
    because: list[str]


class HiddenEquality(BaseModel):
    equality: str
    because: list[str]


class ImpossibleCode(BaseModel):
    field: str
    code: str
    because: list[str]


class NeverFires(BaseModel):
    rule: str
    because: list[str]


class Total(BaseModel):
    field: str
    rule: str


class Incompletable(BaseModel):
    id: str
    because: list[str]


class Suspect(BaseModel):
    rule: str
    failed: int
    applied: int  # records for which the rule is decided and, for an if-rule, its condition holds


class GroupFindings(BaseModel):
    groups: int
    passed: int  # groups whose records all pass
    failed: int
    undecided: int
    too_large: int  # to be edited
    incompletable: int = 0
    incompletable_groups: list[Incompletable] = []  # the first hundred


class DataFindings(BaseModel):
    records: int
    passed: int  # records that pass every hard rule
    failed: int
    undecided: int
    incompletable: int = 0  # of the undecided: no filling of their blanks passes
    incompletable_records: list[Incompletable] = []  # the first hundred
    suspect_rules: list[Suspect] = []


class Report(BaseModel):
    feasible: bool | None = None  # None if the rules cannot be read, or the solver cannot tell
    errors: list[Problem] = []
    conflict: list[str] = []
    notes: list[str] = []
    rules: list[RuleSummary] = []
    redundant: list[Redundant] = []  # all of these can be removed together
    fixed: list[Fixed] = []
    hidden_equalities: list[HiddenEquality] = []
    impossible_codes: list[ImpossibleCode] = []
    never_fire: list[NeverFires] = []
    fields: list[FieldSummary] = []
    components: list[str] = []
    totals: list[Total] = []
    example: dict[str, str] | None = None  # as text, to keep every digit
    example_group: list[dict[str, str]] | None = None  # takes its place if rules compare the records of a group
    data: DataFindings | None = None
    groups: GroupFindings | None = None
    complete: bool = True  # false if a limit stopped the analysis; `notes` then says what is missing

    @property
    def usable(self) -> bool:
        """True if an editing run would accept these rules."""
        return bool(self.feasible) and not self.errors

    def __str__(self) -> str:

        return format_report(self)


_MAX_PRINTED_RECORDS = 10


def format_report(report: Report) -> str:
    texts = {rule.name: rule.text for rule in report.rules}
    sections = {
        "Errors": map(str, report.errors),
        "Rules in conflict; without any one of them, the others can hold": (
            f"{name}: {texts[name]}" for name in report.conflict
        ),
        "Notes": report.notes,
        "Worth a look": _format_warnings(report, texts),
        "Redundant rules": (
            f"{finding.rule} ({texts[finding.rule]}) "
            + (f"follows from {_join_words(finding.implied_by)}" if finding.implied_by else "always holds")
            for finding in report.redundant
        ),
        "Fields, with what all the rules leave them": (
            _format_field(field) + _format_type(field) for field in report.fields
        ),
        "Totals": (f"{total.field}, by {total.rule}" for total in report.totals),
        "Components": [_join_words(report.components)] if report.totals else [],
        "A record that passes": [_join_words(f"{name} = {value}" for name, value in report.example.items())]
        if report.example
        else [],
        "A group that passes": (
            _join_words(f"{name} = {value}" for name, value in member.items()) for member in report.example_group or ()
        ),
        "Groups": _format_group_counts(report.groups) if report.groups else [],
        "Records": _format_record_counts(report.data) if report.data else [],
        "Records by rule": _format_rule_counts(report) if report.data else [],
    }
    blocks = ("\n  ".join([title, *lines]) for title, entries in sections.items() if (lines := list(entries)))
    return "\n\n".join([_format_headline(report), *blocks])


def _format_headline(report: Report) -> str:
    if report.errors:
        return "The rules cannot be used as they are."
    soft = sum(rule.soft for rule in report.rules)
    size = f"{len(report.rules)} rule{'s' * (len(report.rules) != 1)}" + (f", of which {soft} soft" if soft else "")
    headlines = {True: "Feasible: a record can pass", False: "Infeasible: no record can pass", None: "Undecided"}
    return f"{headlines[report.feasible]} ({size})."


def _format_warnings(report: Report, texts: dict[str, str]) -> Iterator[str]:
    for code in report.impossible_codes:
        yield f"{code.field} = {code.code} is impossible{_format_cause(code.because)}"
    for fixed in report.fixed:
        value = fixed.value if isinstance(fixed.value, str) else _format_number(fixed.value)
        yield f"{fixed.field} can only be {value}{_format_cause(fixed.because)}"
    for equality in report.hidden_equalities:
        yield f"{equality.equality} always{_format_cause(equality.because)}"
    for finding in report.never_fire:
        yield f"The condition of {finding.rule} ({texts[finding.rule]}) never holds{_format_cause(finding.because)}"
    for suspect in report.data.suspect_rules if report.data else ():
        yield (
            f"{suspect.rule} ({texts[suspect.rule]}) fails in {suspect.failed:,} of the {suspect.applied:,} records "
            "that it applies to: the rule is the likelier fault"
        )


def _format_type(field: FieldSummary) -> str:
    details = [field.type, *([f"routed by {_join_words(field.routed_by)}"] if field.routed_by else [])]
    return f" ({'; '.join(details)})"


def _format_field(field: FieldSummary) -> str:
    if field.levels:
        return f"{field.name}: {' < '.join(field.levels)}"
    if field.type == "date":
        from editrules.tables.dates import ISO_FORMAT, MAX_DAY, MIN_DAY, format_dates  # Lazy: it imports polars.

        days = [np.nan if bound is None else min(max(bound, MIN_DAY), MAX_DAY) for bound in (field.lower, field.upper)]
        first, last = format_dates(days, ISO_FORMAT)
        return " <= ".join(filter(None, (first, field.name, last)))
    if field.codes is not None:
        return f"{field.name}: {_join_words(field.codes + ['any other code'] * field.other_codes)}"
    lower = "" if field.lower is None else f"{_format_number(field.lower)} {'<' if field.lower_strict else '<='} "
    upper = "" if field.upper is None else f" {'<' if field.upper_strict else '<='} {_format_number(field.upper)}"
    return f"{lower}{field.name}{upper}{'' if lower or upper else ': no bound'}{', whole' * (field.kind == 'whole')}"


def _format_record_counts(data: DataFindings) -> Iterator[str]:
    yield f"{data.records:,} in all: {data.passed:,} pass, {data.failed:,} fail, {data.undecided:,} are undecided"
    if data.incompletable:
        yield f"{data.incompletable:,} of the undecided cannot be completed, though no single rule fails:"
        for record in data.incompletable_records[:_MAX_PRINTED_RECORDS]:
            yield f"  {record.id}{_format_cause(record.because)}"
        if data.incompletable > _MAX_PRINTED_RECORDS:
            yield "  ..."


def _format_group_counts(groups: GroupFindings) -> Iterator[str]:
    outcomes = f"{groups.passed:,} pass, {groups.failed:,} fail, {groups.undecided:,} are undecided"
    yield f"{groups.groups:,} in all: {outcomes}"
    if groups.too_large:
        yield f"{groups.too_large:,} have too many records to be edited"
    if groups.incompletable:
        yield f"{groups.incompletable:,} of the undecided cannot be completed, though no single rule fails:"
        for group in groups.incompletable_groups[:_MAX_PRINTED_RECORDS]:
            yield f"  {group.id}{_format_cause(group.because)}"


def _format_rule_counts(report: Report) -> Iterator[str]:
    yield f"{'pass':>9} {'fail':>9} {'undecided':>9}  rule"
    for rule in report.rules:
        yield f"{rule.passed:9,} {rule.failed:9,} {rule.undecided:9,}  {'soft ' * rule.soft}{rule.name}: {rule.text}"


def _format_cause(rules: list[str]) -> str:
    return f", because of {_join_words(rules)}" if rules else ""


def _join_words(words: Iterable[str]) -> str:
    return ", ".join(words)


def _format_number(value: float) -> str:
    return f"{value:.15g}"
