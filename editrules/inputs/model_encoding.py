"""The fields as the model sees them. Each is shifted by an offset, and an ordinal field with codes becomes an integer.

The mixture is normal in the log magnitudes. The offset of an ordinal field makes that logarithm nearly linear in the
level. That of a date makes it negative: the magnitude is then the time before a reference day, which lies just after
the latest date. Not applicable stays negative zero.
"""

from dataclasses import replace
from itertools import groupby

import numpy as np

from editrules.array_types import BoolArray, FloatArray
from editrules.model.kernel_layout import compute_field_bounds
from editrules.model.routing_layout import remove_routing
from editrules.rules.codes import convert_to_number
from editrules.rules.sections import Disjunction, find_skipped, find_sole_field, get_skip_value, iterate_routed_clauses
from editrules.rules.system import Clause, Constraint, ConstraintSystem, Field, LinearConstraint
from editrules.tables.dates import MAX_DAY, MIN_DAY

_ORDINAL_OFFSET_FACTOR = 1.5  # the lowest level's magnitude, in multiples of the range
_DATE_MARGINS = 0.02, 0.1, 0.5, 2.0  # candidate distances of the reference day from the latest date, likewise
_DATE_STEP = 30  # days; the reference day is a multiple, so that a stored model discloses no date


def _choose_date_offset(days: FloatArray) -> float:
    """Return minus the reference day for which the log of the time before it is least skewed."""
    if not len(days):
        return -float(MAX_DAY + 1)
    earliest, latest = np.quantile(days, [0.01, 0.99])
    width = max(latest - earliest, 1)
    days = days[(days >= earliest - width / 2) & (days <= latest + width / 2)]  # far outliers are errors
    references = _DATE_STEP * np.ceil((days.max() + 1 + np.multiply(_DATE_MARGINS, width)) / _DATE_STEP)
    deviations = (logs := np.log(references[:, None] - days)) - logs.mean(1, keepdims=True)
    skewness = (deviations**3).mean(1) / (deviations.std(1) ** 3 + 1e-12)
    return -float(references[np.abs(skewness).argmin()])


def compute_type_offsets(system: ConstraintSystem, units: FloatArray, is_usable: BoolArray) -> dict[int, float]:
    """Return the offset of each ordinal and date field, from the cells of `units` that `is_usable` marks."""
    offsets = {}
    bounds = compute_field_bounds(remove_routing(system), len(system.fields))
    for index, (field, field_type) in enumerate(zip(system.fields, system.types, strict=False)):
        if field_type.kind not in ("date", "ordinal"):
            continue
        values = units[is_usable[:, index] & ~np.isnan(units[:, index]), index]
        values = values[~find_skipped(field, values)] if field_type.is_routed else values
        if field_type.kind == "date":
            offsets[index] = _choose_date_offset(values[(values >= bounds[index, 0]) & (values <= bounds[index, 1])])
            continue
        observed = np.quantile(values, [0, 1]) if len(values) else np.zeros(2)
        lowest, highest = (
            (0, field_type.level_count - 1)
            if field.codes
            else np.where(np.isfinite(bounds[index]), bounds[index], observed)
        )
        offsets[index] = float(np.ceil(_ORDINAL_OFFSET_FACTOR * max(highest - lowest, 2) - lowest))
    return offsets


def encode_values(system: ConstraintSystem, units: FloatArray, offsets: FloatArray) -> FloatArray:
    """Return the grid values `units` of `system` in the model's terms."""
    shifted = [index for index in range(len(offsets)) if offsets[index] or system.get_type(index).level_count]
    values = units.copy() if shifted else units
    for index in shifted:
        values[:, index] += offsets[index]
        if system.get_type(index).is_routed:
            values[find_skipped(system.fields[index], units[:, index]), index] = -0.0
    return values


def clamp_unknown_levels(system: ConstraintSystem, units: FloatArray, fields: list[int]) -> FloatArray:
    """Return `units` with each code that is no level of one of the ordinal `fields` replaced by the nearest level."""
    for index in fields:
        codes, level_count = system.fields[index].codes or (), system.get_type(index).level_count
        if 0 < level_count < len(codes):
            numbers = np.array([float(convert_to_number(code) or 0) for code in codes])
            nearest = np.abs(numbers[:, None] - numbers[:level_count]).argmin(1)
            units, rows = units.copy(), np.flatnonzero(units[:, index] >= level_count)
            units[rows, index] = nearest[units[rows, index].astype(np.intp)]
    return units


def _encode_constraint(
    constraint: Constraint, system: ConstraintSystem, offsets: FloatArray, *, keep_skip: bool
) -> Disjunction:
    if isinstance(constraint, LinearConstraint):
        shift = sum(
            weight * int(offsets[field])
            for field, weight in zip(constraint.fields, constraint.coefficients, strict=True)
        )
        lower, upper = (None if bound is None else bound + shift for bound in (constraint.lower, constraint.upper))
        return (constraint._replace(lower=lower, upper=upper),)
    field, field_type = constraint.field, system.get_type(constraint.field)
    if not field_type.level_count:
        return (constraint,)
    values = sorted(level + int(offsets[field]) for level in constraint.categories if level < field_type.level_count)
    if keep_skip and field_type.is_routed and int(get_skip_value(system.fields[field])) in constraint.categories:
        values.insert(0, 0)
    runs = ([value for _, value in run] for _, run in groupby(enumerate(values), lambda pair: pair[1] - pair[0]))
    return tuple(LinearConstraint((field,), (1,), run[0], run[-1]) for run in runs)


def encode_system(system: ConstraintSystem, offsets: FloatArray) -> ConstraintSystem:
    """Return `system` in the model's terms, with one more rule that keeps levels and dates in their range."""
    ranges = {
        index: (0, field_type.level_count - 1) if field_type.level_count else (MIN_DAY, MAX_DAY)
        for index, field_type in enumerate(system.types)
        if field_type.level_count or field_type.date_format
    }
    if not ranges and not any(
        offsets[index] for index, field_type in enumerate(system.types) if field_type.kind == "ordinal"
    ):
        return system

    def encode_clause(any_of: Disjunction, *, keep_skip: bool = True) -> Disjunction:
        return tuple(
            part
            for constraint in any_of
            for part in _encode_constraint(constraint, system, offsets, keep_skip=keep_skip)
        )

    bounds = [
        Clause(len(system.rule_names), (LinearConstraint((index,), (1,), *limits),)) for index, limits in ranges.items()
    ]
    clauses = tuple(
        Clause(rule, encode_clause(any_of, keep_skip=find_sole_field(any_of) is None))
        for rule, any_of in (*remove_routing(system).clauses, *bounds)
    )
    fields = tuple(
        Field(field.name) if system.get_type(index).level_count else field for index, field in enumerate(system.fields)
    )
    sections = tuple(
        section._replace(condition=tuple(map(encode_clause, section.condition))) for section in system.sections
    )
    return replace(
        system,
        fields=fields,
        rule_names=(*system.rule_names, "the range of the field types"),
        clauses=tuple(iterate_routed_clauses(clauses, sections, fields)),
        sections=sections,
        answer_clauses=clauses if sections else (),
    )
