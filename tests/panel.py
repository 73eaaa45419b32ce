"""A simulated panel of firms, with a part that is often zero, an unchanging count and a lasting category."""

import numpy as np
import polars as pl

RULES = "total == a + b\na >= 0\nb >= 0\nstaff >= 1\nform in ['sole', 'company', 'trust']"
FIELDS = ["a", "b", "total", "staff", "form"]


def simulate_panel(period_count=2, count=300, growth=0.1, season=0.0, seed=0):
    """Return the true records of each period, oldest first. `season` is the scale of each firm's monthly pattern."""
    rng = np.random.default_rng(seed)
    size, pattern = rng.normal(8, 1.5, count), rng.normal(0, 1, (12, count)) * season
    levels, has_b = size + rng.normal(0, 0.7, (2, count)), rng.random(count) < 0.6
    staff, form = np.ceil(np.exp(size - 5 + rng.normal(0, 0.5, count))), rng.choice(["sole", "company", "trust"], count)
    periods = []
    for period in range(period_count):
        levels = levels + growth + 0.02 * rng.standard_t(4, count) + 0.03 * rng.standard_t(4, (2, count))
        has_b ^= rng.random(count) < 0.02
        staff = staff + (rng.random(count) < 0.2) * np.ceil(staff / 10)
        a, b = np.rint(np.exp(levels + pattern[period % 12])).astype(int)
        columns = {"a": a, "b": b * has_b, "total": a + b * has_b, "staff": staff.astype(int), "form": form}
        periods.append(pl.DataFrame({"id": range(count)} | columns))
    return periods


def update_records(table, ids, **expressions):
    """Return `table` with each named column set to its expression in the records `ids`."""
    is_selected = pl.col("id").is_in(list(ids))
    return table.with_columns(
        pl.when(is_selected).then(new).otherwise(name).alias(name) for name, new in expressions.items()
    )


def blank_records(table, ids, fields=FIELDS):
    return update_records(table, ids, **dict.fromkeys(fields))


def compute_log_error(edited, truth):
    return np.abs(np.log(edited.to_numpy() / truth.to_numpy())).mean()
