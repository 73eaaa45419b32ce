"""`editrules.check`: analysis of a rule set before any data are edited."""

from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from time import monotonic
from typing import Any

import numpy as np
from pydantic import ValidationError

from editrules.errors import InputError
from editrules.options import Options
from editrules.rules.analysis import data_findings, findings, group_findings
from editrules.rules.analysis.balance_structure import find_totals
from editrules.rules.analysis.feasible_set import FeasibleSet
from editrules.rules.analysis.field_types import describe_types
from editrules.rules.analysis.report import Report, RuleSummary, Total
from editrules.rules.batch import Batch, bind_rules
from editrules.rules.errors import Problem, RuleError
from editrules.rules.field_resolution import find_columns
from editrules.rules.history_columns import attach_history_columns, attach_missing_history, list_history_columns
from editrules.rules.language.tokens import format_number
from editrules.rules.limits import MAX_ANALYSIS_SECONDS
from editrules.rules.load import load_rules
from editrules.rules.lp import Repairer, SearchLimitError, convert_to_exact, find_conflict
from editrules.rules.options import RuleOptions
from editrules.rules.routing_conflicts import iterate_routing_problems
from editrules.rules.solver.search import Solution, Solver
from editrules.rules.table_alignment import align_table
from editrules.tables.periods import read_periods, require_matching_ids
from editrules.tables.read import read_table

_EXAMPLE_DECIMALS = (0, 2, 4)
_EXAMPLE_NODES_PER_FIELD = 5  # before a finer grid is tried


def check(
    rules: object, data: object = None, options: RuleOptions | None = None, *, previous: object = None, **settings: Any
) -> Report:
    """Analyse rules and, with data, count the records that fail them.

    Errors in the rules are listed in the report. Unreadable data and invalid options raise InputError.

    Parameters
    ----------
    rules
        Anything that `load_rules` accepts.
    data
        A file or data frame, or None to analyse the rules alone.
    previous
        The earlier periods of `data`, as for `editrules.edit`, if rules use `previous(...)`.
    options, **settings
        Options as a model or as keywords. Keywords take precedence.
    """
    if data is None and previous is not None:
        raise InputError("'previous' was given without 'data', whose earlier periods it holds.")
    merged_options = _merge_options(options, settings)
    report = Report()
    try:
        ruleset = load_rules(rules, merged_options)
    except InputError as error:
        return _record_errors(report, error)
    report.notes = list(ruleset.notes)
    report.rules = [
        RuleSummary(name=rule.name, label=rule.label, text=rule.text, origin=rule.origin, soft=rule.soft)
        for rule in ruleset.rules
    ]
    table = None if data is None else align_table(read_table(data, merged_options), ruleset)
    if table is not None:
        require_matching_ids(table, periods := read_periods(previous, merged_options))
        table = attach_history_columns(table, ruleset.fields, periods)
        if absent := [column for column in list_history_columns(ruleset.fields) if not table.find_column(column.name)]:
            report.notes.append(
                "No earlier period was given, so the rules on history are undecided. An edit needs one."
            )
            texts = [name for name, field, _ in absent if table.find_column(field) and not table.is_numeric(field)]
            merged_options = merged_options.model_copy(update={"categorical": [*merged_options.categorical, *texts]})
            table = attach_missing_history(table, ruleset.fields)
    try:
        column_of = {name: name for name in ruleset.fields} if table is None else find_columns(table, ruleset)
        feasible_set = FeasibleSet(ruleset, merged_options, column_of)
    except InputError as error:
        return _record_errors(report, error)
    batch = None if table is None else bind_rules(table, ruleset, merged_options)
    if batch is not None:
        report.notes += batch.table.warnings
        data_findings.count_check_results(batch, report)
        data_findings.note_unobserved_codes(batch, report)
        report.feasible = batch.has_passing_record or None
    feasible_set.solver.deadline = monotonic() + MAX_ANALYSIS_SECONDS
    _run_step(report, "whether any record can pass", lambda: _decide_feasibility(feasible_set, batch, report))
    if report.feasible:
        problems = iterate_routing_problems(feasible_set.system, ruleset.hard)
        _run_step(report, "contradictory routing", lambda: report.errors.extend(problems))
    if report.feasible and any(rule.group for rule in ruleset.hard):
        _run_step(
            report,
            "whether any group can pass",
            lambda: group_findings.decide_group_feasibility(feasible_set, batch, report),
        )
    if report.feasible and feasible_set.witnesses:
        _analyse_feasible_set(feasible_set, report)
    describe_types(feasible_set, batch, report)
    if batch is not None and report.feasible and (data_report := report.data):
        _run_step(
            report, "records that cannot be completed", lambda: data_findings.find_incompletable(batch, data_report)
        )
    if batch is not None and batch.groups is not None:
        report.groups = groups = group_findings.count_groups(batch)
        if report.feasible:
            _run_step(
                report,
                "groups that cannot be completed",
                lambda: group_findings.find_incompletable_groups(batch, groups, feasible_set.solver.deadline),
            )
    return report


def _merge_options(options: RuleOptions | None, settings: dict[str, Any]) -> Options:
    explicit = options.model_dump(exclude_unset=True) if options else {}
    try:
        return Options(**explicit | settings)
    except ValidationError as error:
        messages = (f"'{'.'.join(map(str, detail['loc']))}': {detail['msg']}" for detail in error.errors())
        raise InputError(f"Bad option {'; '.join(messages)}.") from None


def _record_errors(report: Report, error: InputError) -> Report:
    report.errors = error.problems if isinstance(error, RuleError) else [Problem(message=str(error))]
    return report


def _run_step(report: Report, subject: str, step: Callable[[], None]) -> None:
    """Run `step`, and add a note about `subject` to `report` if it reaches a search limit."""
    try:
        step()
    except SearchLimitError:
        report.complete = False
        report.notes.append(f"The search for {subject} stopped at the limit on time or steps.")


def _decide_feasibility(feasible_set: FeasibleSet, batch: Batch | None, report: Report) -> None:
    """Set `report.feasible`. With data, it is decided on the batch's grid, as in an editing run."""
    conflict = feasible_set.find_conflict([])
    if conflict is None:
        conflict = _find_example(feasible_set, report)
    if batch is not None:
        grid_conflict = [] if batch.has_passing_record else find_conflict(batch.system)
        conflict = (conflict or grid_conflict) if grid_conflict else None
    report.feasible = conflict is None
    report.conflict = feasible_set.get_rule_names(conflict or ())
    if conflict is not None:
        report.example = None
    elif feasible_set.system.products and report.example is None and not (batch and batch.has_passing_record):
        report.feasible, report.complete = None, False
        report.notes.append("No record was found that satisfies the products, and none was proved impossible.")


def _find_example(feasible_set: FeasibleSet, report: Report) -> list[int] | None:
    """Set `report.example` to a record with few decimals. Return a conflict if no finite decimal record passes."""
    for decimals in (*_EXAMPLE_DECIMALS, feasible_set.decimals):
        system = feasible_set.build_coarse_system(decimals)
        solver = Solver(system)
        solver.deadline = feasible_set.solver.deadline
        try:
            outcome = solver.solve_region(
                solver.build_region(), node_limit=100 + _EXAMPLE_NODES_PER_FIELD * len(system.fields)
            )
        except SearchLimitError:
            continue
        if isinstance(outcome, Solution):
            record = outcome.record
            if system.products:
                try:
                    repaired = Repairer(system).repair_record(record.astype(float), np.ones(len(record)))
                except SearchLimitError:
                    repaired = None
                if repaired is None:
                    continue
                record = convert_to_exact(repaired)
            report.example = {
                name: codes[value] if codes else format_number(Fraction(value, 10**field_decimals))
                for (name, field_decimals, codes), value in (
                    (system.fields[field], record[field]) for field in feasible_set.constrained_fields
                )
            }
            return None
        if decimals == feasible_set.decimals:
            return find_conflict(system)
    report.notes.append("No example record was found within the limit on steps.")
    return None


def _analyse_feasible_set(feasible_set: FeasibleSet, report: Report) -> None:
    totals = find_totals(clause for rule in feasible_set.hard for clause in feasible_set.clauses[rule])
    report.totals = [
        Total(field=feasible_set.fields[field].name, rule=feasible_set.rules[rule].name)
        for field, rule in totals.items()
    ]
    report.components = [
        feasible_set.fields[field].name
        for field in feasible_set.constrained_fields
        if not (field in totals or feasible_set.fields[field].codes)
    ]
    with suppress(SearchLimitError):  # an optimization only
        feasible_set.find_interior_solution()
    _run_step(report, "bounds and impossible codes", lambda: findings.describe_fields(feasible_set, report))
    _run_step(report, "conditions that never hold", lambda: findings.find_never_firing(feasible_set, report))
    _run_step(report, "hidden equalities", lambda: findings.find_hidden_equalities(feasible_set, report))
    _run_step(report, "redundant rules", lambda: findings.find_redundant(feasible_set, report))
