import numpy as np
import polars as pl
import pytest

import editrules

RULES = "total == a + b\na >= 0\nb >= 0"


@pytest.fixture(scope="session")
def batch():
    rng, count = np.random.default_rng(1), 120
    a, b = rng.integers(50, 150, (2, count))
    row = pl.int_range(count)
    return pl.DataFrame({"a": a, "b": b, "total": a + b, "sold": rng.integers(2, size=count)}).with_columns(
        pl.when(row % 5 > 0).then(pl.col("a", "total")),
        b=pl.when(row % 17 == 1).then(1000 * pl.col("b")).otherwise("b"),
        id=pl.format("=r{}", row),
        region=pl.Series(["NA", "-east", "07"] * 40),
        town=row % 12,
        weight=1.5 + row % 4,
        size=pl.lit(400),
        incomplete=pl.when(row > 0).then(row),
    )


@pytest.fixture(scope="session")
def edit(batch):
    def run_edit(table=batch, **options):
        return editrules.edit(table, RULES, **{"weight": "weight", "effort": 0.1, "predictors": []} | options)

    return run_edit


@pytest.fixture(scope="session")
def result(edit):
    return edit()
