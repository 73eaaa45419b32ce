"""A skewed business population with a head count, for the tests of totals."""

import numpy as np
import pandas as pd

RULES = """
income == sales + grants
spending == pay + supplies
result == income - spending
sales >= 0; grants >= 0; pay >= 0; supplies >= 0; employees >= 1
"""
AMOUNTS = ["sales", "grants", "income", "pay", "supplies", "spending", "result"]


def simulate_firms(count, seed, sizes=()):
    """Return firms with a Pareto tail. The first ones have the head counts `sizes`."""
    rng = np.random.default_rng(seed)
    employees = np.ceil(np.exp(rng.normal(1.8, 0.8, count)) * (1 + rng.pareto(2.2, count)))
    employees[: len(sizes)] = sizes

    def draw_amounts(means, scale):
        return np.ceil(means * np.exp(scale * rng.standard_t(8, count))).astype(int)

    pay = draw_amounts(45 * employees, 0.2)
    supplies = draw_amounts(1.8 * pay, 0.4)
    sales = draw_amounts(1.1 * (pay + supplies), 0.1)
    grants = draw_amounts(0.03 * sales, 0.6) * (rng.random(count) < 0.4)
    income, spending = sales + grants, pay + supplies
    columns = employees.astype(int), sales, grants, income, pay, supplies, spending, income - spending
    return pd.DataFrame(dict(zip(["employees", *AMOUNTS], columns, strict=True)))
