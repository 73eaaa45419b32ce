"""Write three periods of a simulated monthly survey: python examples/make_monthly.py DIRECTORY"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

RULES = """\
sales: turnover == domestic + exports
domestic > 0
exports >= 0
staff >= 1
"""
HISTORY_RULES = "soft growth: turnover <= 2 * previous(turnover)\n"
MONTHLY_GROWTH = {"retail": 0.05, "industry": 0.0}
FIRM_COUNT, ROTATION_COUNT = 400, 20  # in each month's sample, and replaced each month

output_directory = Path(sys.argv[1])
output_directory.mkdir(parents=True, exist_ok=True)
(output_directory / "first.rules").write_text(RULES, encoding="utf-8")
(output_directory / "later.rules").write_text(RULES + HISTORY_RULES, encoding="utf-8")

rng, count = np.random.default_rng(1), FIRM_COUNT + 2 * ROTATION_COUNT
sector, log_staff = rng.choice(list(MONTHLY_GROWTH), count), rng.normal(3, 1, count)
log_sales = log_staff + rng.normal([[7], [6]], 0.8, (2, count))
is_exporter, staff = rng.random(count) < 0.4, np.ceil(np.exp(log_staff))
for index, month in enumerate(["january", "february", "march"]):
    log_sales += [MONTHLY_GROWTH[name] for name in sector] + 0.03 * rng.standard_t(4, (2, count))
    staff += (rng.random(count) < 0.1) * np.ceil(staff / 20)
    domestic, exports = np.rint(np.exp(log_sales)) * [np.ones(count), is_exporter]
    values = np.array([domestic, exports, domestic + exports, staff])
    sample = slice(index * ROTATION_COUNT, index * ROTATION_COUNT + FIRM_COUNT)
    print(f"{month}: the true weighted turnover is {25 * values[2, sample].sum():,.0f}")

    event = rng.random(count)
    values[0, event < 0.05] *= 10  # a digit too many
    values[:3, (event >= 0.05) & (event < 0.06)] *= 1000  # the wrong unit, which breaks no rule
    values[:, event > 0.88] = np.nan  # no response
    table = pl.DataFrame(values, ["domestic", "exports", "turnover", "staff"], orient="col", nan_to_null=True)
    table = table.cast(pl.Int64).with_row_index("id", 1).with_columns(sector=sector, weight=25)
    table[sample].write_csv(output_directory / f"{month}.csv")
