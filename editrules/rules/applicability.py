"""Evaluation of the routing on records: which sections apply, and which cells are therefore not applicable."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from editrules.array_types import BoolArray
from editrules.rules.check import FAIL, Checker, CheckResults, Values
from editrules.rules.sections import find_skipped, get_skip_value, is_negative_zero
from editrules.rules.system import ConstraintSystem, Field, FieldType, Section, list_constraint_fields


@lru_cache(512)
def _compile_condition(section: Section) -> tuple[list[int], Checker]:
    """Return the filters of `section`, and a checker of its condition that reads only those columns."""
    filters = list_constraint_fields(constraint for clause in section.condition for constraint in clause)
    clauses = [tuple(constraint.map_fields(filters.index) for constraint in clause) for clause in section.condition]
    return filters, Checker([list(clauses)])


def list_filters(section: Section) -> list[int]:
    return _compile_condition(section)[0]


def check_section(section: Section, units: Values) -> CheckResults:
    """Return, for each record of `units`, PASS if `section` applies, FAIL if it does not, or UNDECIDED."""
    filters, checker = _compile_condition(section)
    return checker.check_records(units[:, filters])[:, 0]


def mark_skipped_blanks(
    sections: Sequence[Section], fields: Sequence[Field], types: Sequence[FieldType], units: Values
) -> None:
    """Set, in place, the missing values of `units` that the reported filters make not applicable.

    A field with its own code for not applicable is left alone. So is a section that has an answer, because its filter
    may be wrong, and its blanks would then be missing values.
    """
    for section in sections:
        is_skipped = check_section(section, units) == FAIL
        for field in section.fields:
            is_skipped &= np.isnan(units[:, field]) | find_skipped(fields[field], units[:, field])
        for field in section.fields:
            if types[field].is_skip_blank:
                units[is_skipped, field] = get_skip_value(fields[field])


def restore_skipped_values(system: ConstraintSystem, units: Values, offsets: Values) -> None:
    """Mark the skipped cells of the complete records `units`, in place. The model gave each of them `-offsets`."""
    for section in system.sections:
        is_skipped = check_section(section, units) == FAIL
        for field in section.fields:
            column = units[:, field]
            if system.fields[field].codes is None and not offsets[field]:
                column += 0.0  # clears the sign of a zero
            if system.fields[field].codes is None or system.get_type(field).level_count:
                column[is_skipped & (column == -offsets[field])] = get_skip_value(system.fields[field])


def find_skipped_cells(system: ConstraintSystem, units: Values) -> BoolArray:
    """Return a mask of the cells of `units` that hold the value not applicable."""
    is_skipped = np.zeros(units.shape, bool)
    for field in system.routed_fields:
        is_skipped[:, field] = find_skipped(system.fields[field], units[:, field])
    return is_skipped


def find_split_sections(system: ConstraintSystem, units: Values) -> BoolArray:
    """Return the records in which a section has both an answer and a skipped cell. No filter can make them pass."""
    is_split = np.zeros(len(units), bool)
    for section in system.sections:
        is_skipped = np.array([find_skipped(system.fields[field], units[:, field]) for field in section.fields])
        is_split |= is_skipped.any(0) & (~is_skipped & ~np.isnan(units[:, section.fields]).T).any(0)
    return is_split


def find_differences(first: Values, second: Values) -> BoolArray:
    """Return where grid values differ. Not applicable differs from 0, and NaN equals NaN."""
    is_equal = (first == second) & (is_negative_zero(first) == is_negative_zero(second))
    return np.asarray(~(is_equal | (np.isnan(first) & np.isnan(second))))
