"""Firms with random errors, in which a test plants recurring ones."""

import numpy as np

from tests.api import skewed_batch

RULES = skewed_batch.RULES + "pay <= 150 * employees; pay >= 12 * employees\n"
PLANTED_ROWS = slice(0, 49)  # for `loc`, which includes the end
PLANTED_COUNT = 50


def simulate_truth(count=1000, seed=1):
    table = skewed_batch.simulate_firms(count + 50, seed).astype(float)
    return table[(table["pay"] / table["employees"]).between(12, 150)].head(count).reset_index(drop=True)


def add_random_errors(table, seed=1, fraction=0.1):
    """Return `table` with a guess, a factor, a zero or another record's value in a `fraction` of its last records."""
    rng, values = np.random.default_rng(seed), table.to_numpy(copy=True)
    for row in range(len(table) - round(fraction * len(table)), len(table)):
        column = rng.integers(values.shape[1])
        value = values[row, column]
        guess, other = value * np.exp(0.5 * rng.standard_t(4)), rng.choice(table.iloc[:, column])
        values[row, column] = np.round(rng.choice([guess, guess, other, 1000 * value, 10 * value, 0, value + 1]))
    return table.assign(**dict(zip(table.columns, values.T, strict=True)))


def plant_pattern(table, rows=PLANTED_ROWS, **expressions):
    """Return `table` in which, in `rows`, each named field is the rounded value of its expression."""
    table, true = table.copy(), table.loc[rows]
    for name, expression in expressions.items():
        table.loc[rows, name] = np.round(true.eval(expression))
    return table
