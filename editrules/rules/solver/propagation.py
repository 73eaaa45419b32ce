"""Bound propagation in exact integers.

Along a chain of ratios, values near zero fall below floating-point resolution. Integer rounding makes them exactly zero
or at least one unit.
"""

from collections import deque
from math import inf

from editrules.rules.solver.region import Limit, LinearForms, Region

_MAX_PASSES = 20  # per linear form; a cycle of ratios can tighten indefinitely
_MAX_BOUND = 10**60


def propagate_bounds(region: Region, forms: LinearForms) -> Region:
    """Return `region` with the field bounds that `forms` imply. It contains the same grid points."""
    region = region.copy_with()
    forms_of: list[list[int]] = [[] for _ in range(forms.field_count)]
    for index in range(forms.field_count, len(forms)):
        for field, _ in forms.terms[index]:
            forms_of[field].append(index)
    pending = deque(range(forms.field_count, len(forms)))
    queued = set(pending)
    for _ in range(_MAX_PASSES * len(forms)):
        if not pending or region.conflict is not None:
            break
        queued.remove(index := pending.popleft())
        for sign in (1, -1):
            for field in _tighten_fields(region, index, forms.terms[index], sign):
                pending.extend(other for other in forms_of[field] if other not in queued)
                queued.update(forms_of[field])
    return region


def _tighten_fields(region: Region, index: int, terms: tuple[tuple[int, int], ...], sign: int) -> list[int]:
    """Apply a_j x_j <= b - sum(min(a_i x_i), i != j) to one side of a form. Return the fields that changed."""
    limits, reasons = (region.upper, region.upper_reasons) if sign > 0 else (region.lower, region.lower_reasons)
    if abs(limits[index]) == inf:
        return []
    minima = {}
    for field, weight in terms:
        bounds, causes = (
            (region.lower, region.lower_reasons) if sign * weight > 0 else (region.upper, region.upper_reasons)
        )
        if abs(bounds[field]) < _MAX_BOUND:
            minima[field] = sign * weight * bounds[field], causes[field]
    slack = sign * limits[index] - sum(value for value, _ in minima.values())
    changed = []
    for field, weight in terms:
        if len(minima) - (field in minima) == len(terms) - 1:
            max_units = (slack + minima.get(field, (0, 0))[0]) // abs(weight)
            limit = Limit(field, -inf, max_units) if sign * weight > 0 else Limit(field, -max_units, inf)
            if limit.lower > region.lower[field] or limit.upper < region.upper[field]:
                conflict_set = reasons[index]
                for other, (_, cause) in minima.items():
                    conflict_set |= cause if other != field else 0
                region.add_constraint(limit, conflict_set)
                changed.append(field)
    return changed
