"""The minimum and maximum of each numeric field over the feasible set."""

from contextlib import suppress
from fractions import Fraction
from math import inf
from typing import NamedTuple

from editrules.rules.analysis.feasible_set import FeasibleSet, restrict_to_branches
from editrules.rules.ruleset import Bound
from editrules.rules.solver.region import Choice, Limit, Region
from editrules.rules.solver.search import SearchLimitError, Solution, StepSizes

_SNAP_DIVISOR = 100  # a bound within 1/100 of a displayed step is snapped to that step
_STRIDE_DIVISOR = 10**10  # an improvement must exceed bound / 1e10, which is above the LP's error
_INTEGER_NODE_LIMIT = 40  # beyond this the bound is still valid, but may not be tight


class Interval(NamedTuple):
    lower: Bound | None
    upper: Bound | None


def build_threshold_choice(field: int, sign: int, units: int) -> Choice:
    """Return the constraint sign * field >= units."""
    return Choice((Limit(field, units, inf) if sign > 0 else Limit(field, -inf, -units),), 0)


class BoundSolver:
    """Bounds the integer fields first, then the other fields within those bounds with integrality relaxed."""

    def __init__(self, feasible_set: FeasibleSet) -> None:
        self._feasible_set = feasible_set
        self._region = feasible_set.region
        self._display_step: int = 10 ** (feasible_set.decimals - feasible_set.display_decimals)
        self._integer_maxima = {
            (field, sign): self._maximize_integer_field(field, sign)
            for field in feasible_set.build_step_sizes().sizes
            for sign in (-1, 1)
        }

    def compute_interval(self, field: int) -> Interval:
        extrema = (
            (
                self._integer_maxima[field, sign]
                if (field, sign) in self._integer_maxima
                else self._maximize_field(field, sign),
                sign,
            )
            for sign in (-1, 1)
        )
        return Interval(
            *(None if extremum is None else self._round_bound(extremum, sign) for extremum, sign in extrema)
        )

    def _maximize_integer_field(self, field: int, sign: int) -> Fraction | None:
        """Return the maximum of sign * field, by a galloping search down from the bound of the relaxation."""
        feasible_set, extremum = self._feasible_set, self._maximize_field(field, sign)
        if extremum is None:
            return None
        steps = feasible_set.build_step_sizes()
        step = steps.sizes[field]
        attained = max(sign * witness.record[field] for witness in feasible_set.witnesses)
        upper_bound, step_count = round(extremum) // step * step, 0
        with suppress(SearchLimitError):
            while attained < upper_bound:
                trial = upper_bound - min(step_count, (upper_bound - attained) // (2 * step)) * step
                trial_region = self._region.copy_with([build_threshold_choice(field, sign, trial)])
                if isinstance(feasible_set.search_region(trial_region, steps, _INTEGER_NODE_LIMIT), Solution):
                    attained = trial
                else:
                    upper_bound = trial - step
                step_count = 2 * step_count + 1
        self._region = self._region.copy_with([build_threshold_choice(field, -sign, -upper_bound)])
        return Fraction(upper_bound)

    def _maximize_field(self, field: int, sign: int) -> Fraction | None:
        """Return the maximum of sign * field in grid units, or None if it is unbounded.

        Fix each disjunction to the branch that a feasible record satisfies and maximize the LP, then search for a
        record beyond that maximum. There are finitely many branches, so this terminates without a big-M constant.
        """
        feasible_set, region = self._feasible_set, self._region
        stated = sign * (region.upper if sign > 0 else region.lower)[field]
        if any(sign * witness.record[field] == stated for witness in feasible_set.select_witnesses()):
            return Fraction(stated)
        record = feasible_set.interior_solution or feasible_set.witnesses[0]
        upper_bound, corner = self._maximize_relaxation(region, record, field, sign)
        if not region.choices or (corner and corner.satisfies_all(region.choices)):
            return upper_bound
        stride = self._display_step // _SNAP_DIVISOR
        while (
            best := self._maximize_relaxation(restrict_to_branches(record, region), record, field, sign)[0]
        ) is not None:
            attained = sign * record.record[field]
            stride = max(stride * (1 if best > attained else 2), abs(best) // _STRIDE_DIVISOR)
            best = max(best, Fraction(attained))
            if (upper_bound is None or best + stride <= upper_bound) and (
                improved := self._find_record_beyond(field, sign, best // 1 + stride)
            ):
                record = improved
                continue
            extremum = round(best / self._display_step) * self._display_step  # another branch may attain this value
            is_short = 0 < (extremum - best) * _SNAP_DIVISOR <= self._display_step
            return Fraction(extremum) if is_short and self._find_record_beyond(field, sign, extremum) else best
        return None

    def _find_record_beyond(self, field: int, sign: int, units: int) -> Solution | None:
        outcome = self._feasible_set.search_region(
            self._region.copy_with([build_threshold_choice(field, sign, units)]), StepSizes({})
        )
        return outcome if isinstance(outcome, Solution) else None

    def _maximize_relaxation(
        self, region: Region, start: Solution, field: int, sign: int
    ) -> tuple[Fraction | None, Solution | None]:
        solver = self._feasible_set.solver
        point = solver.relaxation.maximize_field(region, start.record, field, sign)
        if point is None:
            return None, None
        value = sign * (point.nearest[field] + Fraction(round(point.fraction[field], 5)))
        return value, solver.build_solution(region, point, exact=False)

    def _round_bound(self, units: Fraction, sign: int) -> Bound:
        """Round outwards to the displayed decimals. A bound just inside a displayed value is reported as strict."""
        nearest = round(units / self._display_step) * self._display_step
        if abs(units - nearest) * _SNAP_DIVISOR > self._display_step:
            return Bound(sign * Fraction(-(-units // self._display_step), 10**self._feasible_set.display_decimals))
        return Bound(sign * Fraction(nearest, 10**self._feasible_set.decimals), strict=units < nearest)
