"""A small simulated population with known errors: numeric fields, a categorical field and two predictors."""

from functools import cache

import numpy as np
import polars as pl

import editrules

RULES = """
pay := wages + social
sum: costs == pay + rent
wages >= 0
social >= 0
rent >= 0
form in ["ltd", "plc", "coop"]
soft high: log(rent + 1) <= 12
"""


def simulate_firms(record_count, seed, error_rate=0.2):
    """Return firms of which a fraction `error_rate` report wages that are ten times too large."""
    rng = np.random.default_rng(seed)
    sector = rng.integers(3, size=record_count)
    staff = np.ceil(np.exp(rng.normal(3, 0.8, record_count)))
    wages = np.rint(staff * np.exp(rng.normal(3.5 + 0.6 * sector, 0.1)))
    social, rent = np.rint(wages * np.exp(rng.normal([[-1.5], [-0.8]], [[0.1], [0.3]], (2, record_count))))
    is_error = rng.random(record_count) < error_rate
    columns = {"staff": staff, "wages": wages * np.where(is_error, 10, 1), "social": social, "rent": rent}
    return pl.DataFrame(
        {"id": np.arange(record_count), "sector": np.array(["farm", "shop", "bank"])[sector]}
        | {"form": rng.choice(["ltd", "plc"], record_count, p=[0.8, 0.2])}
        | {name: values.astype(int) for name, values in (columns | {"costs": wages + social + rent}).items()}
    )


def compute_true_wages(table):
    return table["costs"] - table["social"] - table["rent"]


@cache
def get_fitted_model():
    return editrules.fit(simulate_firms(600, 1), RULES, effort=0.3)
