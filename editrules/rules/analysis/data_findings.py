"""Findings about rules that need data."""

from collections.abc import Iterator
from functools import cache

import numpy as np

from editrules.rules.analysis.report import DataFindings, Incompletable, Report, Suspect
from editrules.rules.batch import Batch
from editrules.rules.check import FAIL, PASS, UNDECIDED, CheckResults
from editrules.rules.codes import CategoryIndex, convert_to_number, get_listed_codes
from editrules.rules.completion import find_incompletable_rows
from editrules.rules.field_text import read_units
from editrules.rules.language.tokens import format_number, quote_text
from editrules.rules.limits import MAX_PROBLEMS
from editrules.rules.lp import Repairer
from editrules.rules.ruleset import Code, Condition, OneOf, Rule, get_condition_fields

_MAX_LISTED_RECORDS = 100
_MIN_SUSPECT_FAILURES = 3
_MAX_LISTED_CODES = 5


def count_check_results(batch: Batch, report: Report) -> None:
    """Add to `report` the pass, fail and undecided counts of `batch`, and the rules that most records fail."""
    rules = batch.ruleset.rules
    results = batch.check_rules(rules)
    suspects = []
    for rule, summary, column in zip(rules, report.rules, results.T, strict=True):
        summary.passed, summary.failed, summary.undecided = _count_results(column)
        if not rule.soft and summary.failed >= _MIN_SUSPECT_FAILURES:
            applied = _count_applicable_records(batch, rule, column)
            if 2 * summary.failed > applied:
                suspects.append(Suspect(rule=rule.name, failed=summary.failed, applied=applied))
    record_results = results[:, [not rule.soft for rule in rules]].min(axis=1, initial=PASS)
    passed, failed, undecided = _count_results(record_results)
    report.data = DataFindings(
        records=len(record_results), passed=passed, failed=failed, undecided=undecided, suspect_rules=suspects
    )


def note_unobserved_codes(batch: Batch, report: Report) -> None:
    """Add a note to `report` for each rule whose condition names a code that no record of `batch` has.

    Such a code is often misspelt, and the condition then selects the wrong records. In a list of numbers, which is
    often a range, absent codes are noted only if all are absent.
    """

    @cache
    def index_observed_values(field_index: int) -> CategoryIndex | frozenset[float]:
        name, _, categories = batch.grid.fields[field_index]
        if batch.grid.types[field_index].date_format:
            return frozenset(
                np.unique(
                    read_units(batch.table, batch.grid.fields[field_index], batch.grid.types[field_index])
                ).tolist()
            )
        if categories is None:
            return frozenset(np.unique(batch.table.get_numbers(name).to_floats()).tolist())
        return CategoryIndex(batch.table.get_categories(name, known_categories=categories).drop_nulls().unique())

    def is_observed(name: str, code: Code) -> bool:
        values = index_observed_values(batch.grid.index[name])
        if isinstance(values, CategoryIndex):
            return bool(values.find_indices(code))
        return (number := convert_to_number(code)) is not None and float(number) in values

    notes: dict[tuple[str, tuple[Code, ...]], str] = {}
    for rule in batch.ruleset.rules:
        for condition in dict.fromkeys(_iterate_selecting_conditions(rule)):
            name, codes = get_condition_fields(condition)[0], get_listed_codes(condition)
            absent = tuple(code for code in codes if not is_observed(name, code))
            if absent and (len(absent) == len(codes) or isinstance(absent[0], str)):
                listed = ", ".join(map(_format_code, absent[:_MAX_LISTED_CODES])) + ", ..." * (
                    len(absent) > _MAX_LISTED_CODES
                )
                note = (
                    f"No record has {name} = {listed}, which a condition of rule '{rule.name}' names. Check the code."
                )
                notes.setdefault((name, absent), note)
    report.notes += list(notes.values())[:MAX_PROBLEMS]
    if len(notes) > MAX_PROBLEMS:
        report.notes.append(f"{len(notes) - MAX_PROBLEMS:,} more conditions name codes that no record has.")


def _iterate_selecting_conditions(rule: Rule) -> Iterator[Condition]:
    """Yield the code tests that select the records to which the rest of `rule` applies."""
    yield from (condition for clause in rule.premise or () for condition in clause if get_listed_codes(condition))
    for clause in rule.clauses:
        if len(clause) > 1:  # `k != "a" | x > 0` and `not (k == "a" and x <= 0)` are if-rules too
            yield from (condition for condition in clause if isinstance(condition, OneOf) and condition.negated)


def _format_code(code: Code) -> str:
    if isinstance(code, bool):
        return str(code).upper()
    return quote_text(code[:40]) if isinstance(code, str) else format_number(code)


def find_incompletable(batch: Batch, findings: DataFindings) -> None:
    """Add to `findings` the records of `batch` that fail no rule but have no passing completion."""
    undecided = np.flatnonzero(batch.check_results.min(axis=1, initial=PASS) == UNDECIDED)
    if not len(undecided):
        return
    records, repairer = find_incompletable_rows(batch.system, batch.units, undecided), Repairer(batch.system)
    findings.incompletable = len(records)
    for record in records[:_MAX_LISTED_RECORDS]:
        rule_names = [batch.system.rule_names[rule] for rule in repairer.find_conflicting_rules(batch.units[record])]
        findings.incompletable_records.append(Incompletable(id=batch.table.ids[record], because=rule_names))


def _count_results(results: CheckResults) -> tuple[int, int, int]:
    passed, failed, undecided = (int(np.count_nonzero(results == result)) for result in (PASS, FAIL, UNDECIDED))
    return passed, failed, undecided


def _count_applicable_records(batch: Batch, rule: Rule, results: CheckResults) -> int:
    decided = results != UNDECIDED
    if rule.premise is not None:
        premise_holds = batch.check_rules([Rule(rule.name, rule.text, rule.premise, rule.fields)])[:, 0] == PASS
        decided &= premise_holds | (results == FAIL)
    return int(decided.sum())
