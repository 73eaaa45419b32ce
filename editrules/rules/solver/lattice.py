"""Detection of equalities with rational but no integer solutions, such as 2a + 2b == 7.

Branch and bound may not terminate on these in an unbounded region.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import gcd, inf

from editrules.rules.solver.region import ConflictSet, LinearForms, Region


@dataclass
class _Band:
    terms: dict[int, int]
    lower: int
    upper: int
    reasons: ConflictSet


def find_integer_conflict(region: Region, forms: LinearForms, steps: Mapping[int, int]) -> ConflictSet | None:
    """Eliminate the equalities of `region` over the integers. Return a conflict set, or None if none is found.

    A band lower <= a'x <= upper has an integer solution only if it contains a multiple of gcd(a). `steps` gives the
    step size of each field.
    """
    bands = [
        _Band(
            {field: weight * steps.get(field, 1) for field, weight in terms},
            lower,
            upper,
            region.lower_reasons[index] | region.upper_reasons[index],
        )
        for index, (terms, lower, upper) in enumerate(zip(forms.terms, region.lower, region.upper, strict=True))
        if upper - lower < inf
    ]
    bands.sort(key=lambda band: (band.upper - band.lower, len(band.terms)), reverse=True)
    while bands:
        band = bands.pop()
        step = gcd(*band.terms.values())
        if (band.upper // step * step < band.lower) if step else not band.lower <= 0 <= band.upper:
            return band.reasons
        if step and band.lower == band.upper:
            _eliminate_equality(band, bands)
    return None


def _eliminate_equality(equality: _Band, others: list[_Band]) -> None:
    """Apply Euclid's algorithm as a unimodular change of variables until one term is left, then substitute it."""
    terms = equality.terms
    while len(terms) > 1:
        pivot = min(terms, key=lambda field: abs(terms[field]))
        quotients = {field: weight // terms[pivot] for field, weight in terms.items() if field != pivot}
        for band in (equality, *others):
            for field, quotient in quotients.items() if pivot in band.terms else ():
                if weight := band.terms.pop(field, 0) - quotient * band.terms[pivot]:
                    band.terms[field] = weight
    ((field, weight),) = terms.items()
    for band in others:
        if field in band.terms:
            shift = band.terms.pop(field) * (equality.lower // weight)
            band.lower, band.upper = band.lower - shift, band.upper - shift
            band.reasons |= equality.reasons
