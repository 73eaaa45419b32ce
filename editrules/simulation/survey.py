"""A simulated annual business survey, for the demo, examples, tests and benchmarks. Money is in thousands."""

from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.random import Generator
from numpy.typing import NDArray

from editrules.array_types import FloatArray
from editrules.rules.system import Clause, ConstraintSystem, Field, LinearConstraint
from editrules.simulation.error_injection import format_records, inject_errors
from editrules.simulation.options import ErrorInjectionOptions
from editrules.tables.frames import cast_numeric_columns

_FIELDS = (
    Field("staff"),
    Field("fte", decimals=1),
    Field("domestic_sales"),
    Field("exports"),
    Field("turnover"),
    Field("other_income"),
    Field("revenue"),
    Field("wages"),
    Field("social_costs"),
    Field("staff_costs"),
    Field("purchases"),
    Field("other_costs"),
    Field("total_costs"),
    Field("profit"),
)
_FIELD_NAMES = [field.name for field in _FIELDS]
_BALANCES = {
    "turnover": {"domestic_sales": 1, "exports": 1},
    "revenue": {"turnover": 1, "other_income": 1},
    "staff_costs": {"wages": 1, "social_costs": 1},
    "total_costs": {"staff_costs": 1, "purchases": 1, "other_costs": 1},
    "profit": {"revenue": 1, "total_costs": -1},
}
_INEQUALITY_RULES = """\
# Ratios
wage_level: wages / staff <= 150
productivity: 5 <= turnover / staff <= 3000
cost_level: total_costs / revenue <= 3
social_share: social_costs <= 0.5 * wages
part_time: 0.3 <= fte / staff <= 1

# Only the smallest firms are run by their owners alone
paid_staff: if (staff > 2) wages > 0

# Ranges
has_staff: staff >= 1
"""
_NONNEGATIVE_FIELDS = ("domestic_sales", "exports", "other_income", "wages", "social_costs", "purchases", "other_costs")


class _Sector(NamedTuple):
    probability: float
    staff: float  # median, as are turnover_per_fte, wage and part_time
    turnover_per_fte: float
    wage: float
    purchases: float  # mean fraction of turnover
    export_probability: float
    part_time: float


_SECTORS = {
    "manufacturing": _Sector(0.22, 28, 240, 46, 0.52, 0.6, 0.08),
    "construction": _Sector(0.16, 11, 190, 44, 0.50, 0.05, 0.05),
    "wholesale": _Sector(0.17, 12, 560, 48, 0.76, 0.45, 0.12),
    "retail": _Sector(0.23, 8, 230, 30, 0.66, 0.06, 0.38),
    "services": _Sector(0.22, 9, 130, 55, 0.18, 0.2, 0.18),
}
_SIZE_CLASS_BOUNDS = (10, 50, 250)
_SIZE_CLASSES = ("micro", "small", "medium", "large")
_WEIGHTS = (40.0, 12.0, 3.0, 1.0)


class SimulatedSurvey(NamedTuple):
    """Both tables have id, sector, size, weight and register_turnover, then the fields that the rules name."""

    truth: pl.DataFrame
    reported: pl.DataFrame  # with errors and missing values
    rules: str


def example_survey(records: int = 1000, seed: int = 1, errors: ErrorInjectionOptions | None = None) -> SimulatedSurvey:
    """Simulate a business survey whose true records pass every rule.

    Parameters
    ----------
    records : int, default=1000
        The number of records.
    seed : int, default=1
        Equal arguments give an equal survey.
    errors : ErrorInjectionOptions, optional
        The rates and kinds of error in the reported table; by default those of `evaluate`.

    Returns
    -------
    SimulatedSurvey
        The `truth` and `reported` tables, and the text of the `rules`.
    """
    rng = np.random.default_rng(seed)
    sectors = rng.choice(len(_SECTORS), records, p=[sector.probability for sector in _SECTORS.values()])
    firms = _simulate_firms(sectors, rng)
    size_classes = np.searchsorted(_SIZE_CLASS_BOUNDS, firms["staff"] * rng.lognormal(0, 0.15, records), side="right")
    register = pl.DataFrame(
        {
            "id": "B" + pl.int_range(1, records + 1, eager=True).cast(pl.String).str.zfill(max(4, len(str(records)))),
            "sector": pl.Series(list(_SECTORS)).gather(sectors),
            "size": pl.Series(_SIZE_CLASSES).gather(size_classes),
            "weight": pl.Series(_WEIGHTS).gather(size_classes),
            "register_turnover": np.rint(firms["turnover"] * np.exp(0.12 * _draw_heavy_tailed(records, rng))).astype(
                np.int64
            ),
        }
    )
    truth = np.column_stack([firms[name] for name in _FIELD_NAMES])
    reported = inject_errors(truth, _build_balance_system(), errors or ErrorInjectionOptions(), rng).reported
    true_table, reported_table = (
        cast_numeric_columns(format_records(units, _FIELDS), _FIELD_NAMES) for units in (truth, reported)
    )
    return SimulatedSurvey(register.hstack(true_table), register.hstack(reported_table), _build_rule_text())


def _draw_heavy_tailed(record_count: int, rng: Generator) -> FloatArray:
    """Return Student's t noise with 5 degrees of freedom, clipped to [-8, 8], so that some true values are outliers."""
    return np.clip(rng.standard_t(5, record_count), -8, 8)


def _simulate_firms(sectors: NDArray[np.int64], rng: Generator) -> dict[str, FloatArray]:
    """Return the true grid values by field name. Clipping keeps extreme firms within the rules."""
    record_count = len(sectors)
    _, median_staff, per_fte, wage, purchases, export_probability, part_time = np.array(list(_SECTORS.values()))[
        sectors
    ].T

    def draw_noise_factor(scale: float) -> FloatArray:
        return np.exp(scale * _draw_heavy_tailed(record_count, rng))

    staff = np.ceil(median_staff * rng.lognormal(0, 1.3, record_count))
    fte = np.rint(10 * staff * np.clip(1 - part_time * draw_noise_factor(0.4), 0.4, 1))
    efficiency = draw_noise_factor(0.3)
    turnover = np.rint(np.clip(fte / 10 * per_fte * efficiency * (staff / 10) ** 0.05, 20 * staff, 2800 * staff))
    is_exporter = rng.random(record_count) < export_probability * (staff / median_staff) ** 0.25
    exports = np.rint(turnover * rng.beta(0.9, 2.2, record_count)) * is_exporter
    pays_wages = (staff > 2) | (rng.random(record_count) < 0.55)
    pay = np.clip(fte / 10 * wage * efficiency**0.5 * draw_noise_factor(0.12), staff, np.minimum(140 * staff, turnover))
    wages = np.rint(pay) * pays_wages
    firms = {
        "staff": staff,
        "fte": fte,
        "domestic_sales": turnover - exports,
        "exports": exports,
        "other_income": np.rint(turnover * rng.lognormal(-4.2, 1, record_count)) * (rng.random(record_count) < 0.55),
        "wages": wages,
        "social_costs": np.floor(wages * np.minimum(0.23 * draw_noise_factor(0.12), 0.48)),
        "purchases": np.rint(turnover * rng.beta(30 * purchases, 30 * (1 - purchases))),
        "other_costs": np.rint(turnover * np.minimum(0.24 * (1 - purchases) * draw_noise_factor(0.3), 0.48)),
    }
    for total, parts in _BALANCES.items():
        firms[total] = np.sum([sign * firms[part] for part, sign in parts.items()], axis=0)
    return firms


def _build_balance_system() -> ConstraintSystem:
    """Return a system of the balances alone, which is all that `inject_errors` needs."""
    constraints = (
        LinearConstraint(
            tuple(map(_FIELD_NAMES.index, (*parts, total))), (*parts.values(), -1), 0, 0, _FIELD_NAMES.index(total)
        )
        for total, parts in _BALANCES.items()
    )
    return ConstraintSystem(
        _FIELDS, tuple(_BALANCES), tuple(Clause(rule, (constraint,)) for rule, constraint in enumerate(constraints))
    )


def _build_rule_text() -> str:
    balance_rules = "# Sums\n"
    for total, parts in _BALANCES.items():
        terms = " ".join(f"{'+' if sign > 0 else '-'} {part}" for part, sign in parts.items())
        balance_rules += f"{total}_sum: {total} == {terms.removeprefix('+ ')}\n"
    return f"{balance_rules}\n{_INEQUALITY_RULES}" + "".join(
        f"{name}_sign: {name} >= 0\n" for name in _NONNEGATIVE_FIELDS
    )
