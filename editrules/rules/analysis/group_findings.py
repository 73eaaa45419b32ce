"""Findings about the rules that compare a group's records. Each group is analysed as one long record."""

from collections.abc import Sequence
from fractions import Fraction
from time import monotonic

import numpy as np

from editrules.rules.analysis.feasible_set import FeasibleSet
from editrules.rules.analysis.report import GroupFindings, Incompletable, Report
from editrules.rules.batch import Batch
from editrules.rules.check import FAIL, PASS, UNDECIDED
from editrules.rules.groups.expansion import GroupRepairer, expand_system, find_group_conflict
from editrules.rules.groups.feasibility import has_passing_group, list_group_sizes
from editrules.rules.groups.grouping import MAX_GROUP_SIZE
from editrules.rules.groups.system import GroupSystem, build_group_system
from editrules.rules.language.tokens import format_number
from editrules.rules.solver.search import SearchLimitError, Solution, Solver
from editrules.rules.system import LinearConstraint

_SMALL_SIZES = (1, 2, 3, 4)
_EXAMPLE_DECIMALS = 2
_MAX_LISTED_GROUPS = 100


def _list_candidate_sizes(system: GroupSystem) -> list[int]:
    """Return the small sizes, and those that the rules' lower bounds on counts call for, singly and together."""
    counts = {
        system.aggregate_offset + index
        for index, aggregate in enumerate(system.aggregates)
        if aggregate.kind == "count"
    }
    minima: dict[int, int] = {}
    for constraint in (constraint for clause in system.members.clauses for constraint in clause.any_of):
        if isinstance(constraint, LinearConstraint) and len(constraint.fields) == 1 and constraint.fields[0] in counts:
            bound = constraint.lower if constraint.coefficients[0] > 0 else constraint.upper
            minima[constraint.fields[0]] = max(
                minima.get(constraint.fields[0], 0), (bound or 0) // constraint.coefficients[0]
            )
    return sorted(
        size for size in {*_SMALL_SIZES, *minima.values(), sum(minima.values())} if 0 < size <= MAX_GROUP_SIZE
    )


def _find_example(system: GroupSystem, sizes: Sequence[int], deadline: float) -> list[dict[str, str]] | None:
    for size in sorted(sizes, key=lambda size: size == 1):
        solver = Solver(expand_system(system, size))
        solver.deadline = deadline
        if isinstance(outcome := solver.solve_region(solver.build_region()), Solution):
            return [
                {
                    name: codes[value] if codes else format_number(Fraction(value, 10**decimals))
                    for (name, decimals, codes), value in zip(system.members.fields, values, strict=False)
                }
                for values in outcome.record[: size * system.field_count].reshape(size, -1).tolist()
            ]
    return None


def decide_group_feasibility(feasible_set: FeasibleSet, batch: Batch | None, report: Report) -> None:
    """Set `report.feasible` to whether a group can pass: one of the batch's usual sizes or, without data, of any."""
    report.example = None
    if batch is not None and batch.groups is not None:
        if has_passing_group(batch.groups, batch.grid_check_results):
            return
        system, sizes = batch.groups.system, list_group_sizes(batch.groups)
    else:
        grid = feasible_set.build_coarse_grid(_EXAMPLE_DECIMALS)
        system = build_group_system(grid, feasible_set.rules[: len(feasible_set.hard)], len(grid.fields))
        sizes = _list_candidate_sizes(system)
    report.feasible = None
    report.example_group = _find_example(system, sizes, feasible_set.solver.deadline)
    report.conflict = [] if report.example_group else feasible_set.get_rule_names(find_group_conflict(system, sizes))
    report.feasible = not report.conflict
    if report.conflict:
        report.notes.append(f"Groups of these sizes were tried: {', '.join(map(str, sizes))}.")


def _classify_groups(batch: Batch) -> np.ndarray:
    assert batch.groups is not None
    return batch.groups.grouping.reduce_records(np.minimum, batch.check_results.min(axis=1, initial=PASS))


def count_groups(batch: Batch) -> GroupFindings:
    """Return the numbers of groups whose members all pass, in which one fails, and that are undecided."""
    assert batch.groups is not None
    results, sizes = _classify_groups(batch), batch.groups.grouping.sizes
    passed, failed, undecided = (int((results == result).sum()) for result in (PASS, FAIL, UNDECIDED))
    return GroupFindings(
        groups=len(sizes),
        passed=passed,
        failed=failed,
        undecided=undecided,
        too_large=int((sizes > MAX_GROUP_SIZE).sum()),
    )


def find_incompletable_groups(batch: Batch, findings: GroupFindings, deadline: float) -> None:
    """Add to `findings` the groups that fail no rule but have no passing completion, each with a minimal conflict."""
    assert batch.groups is not None
    assert batch.group_column is not None
    grouping, repairer = batch.groups.grouping, GroupRepairer(batch.groups.system)
    pending = np.flatnonzero((_classify_groups(batch) == UNDECIDED) & (grouping.sizes <= MAX_GROUP_SIZE))
    group_ids = batch.table.get_categories(batch.group_column)
    for group in _drop_easily_completed(batch, pending):
        if monotonic() > deadline:
            raise SearchLimitError
        rows = grouping.get_members(group)
        if rules := repairer.find_conflicting_rules(batch.units[rows]):
            findings.incompletable += 1
            if len(findings.incompletable_groups) < _MAX_LISTED_GROUPS:
                because = [batch.system.rule_names[rule] for rule in rules]
                findings.incompletable_groups.append(Incompletable(id=group_ids[int(rows[0])], because=because))


def _drop_easily_completed(batch: Batch, groups: np.ndarray) -> np.ndarray:
    """Return `groups` without those that pass after filling each missing value from a random member or record."""
    assert batch.groups is not None
    grouping, rng = batch.groups.grouping, np.random.default_rng(0)
    for attempt in range(200):
        rows, offsets = grouping.select_groups(groups)
        values, sizes = batch.units[rows], np.repeat(np.diff(offsets), np.diff(offsets))
        members = rows[
            np.repeat(offsets[:-1], np.diff(offsets))[:, None] + rng.integers(sizes[:, None], size=values.shape)
        ]
        for donors in [members] * (attempt % 2) + [rng.integers(len(batch.units), size=values.shape)]:
            values = np.where(np.isnan(values), np.take_along_axis(batch.units, donors, 0), values)
        is_passing = (batch.check_hard_rules(values, rows) == PASS).all(1)
        groups = np.unique(grouping.labels[rows[~is_passing]])
        if not len(groups):
            break
    return groups
