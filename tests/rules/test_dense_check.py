import numpy as np
import polars as pl

from editrules import load_rules
from editrules.rules.batch import bind_rules
from editrules.tables.read import read_table

RULES = """
t == a + b
if (c == "x") a <= 2 * b
c in ["x", "y"] or a > 3
not (a == 2 and b != 1)
a in [1, 2, 4] or b >= a
!is.na(b)
is_whole(t)
a <= a + 1
0.3 * a + b < 4.5
"""


def test_dense_checker_matches_chunked_checker():
    rng = np.random.default_rng(0)
    columns = {name: rng.choice([*range(6), None], 30_000).tolist() for name in "abt"}
    frame = pl.DataFrame(columns | {"c": rng.choice(["x", "y", "z", None], 30_000).tolist()})
    batch = bind_rules(read_table(frame), load_rules(RULES))
    assert not batch._dense_checker.is_applicable(batch.units) and batch._dense_checker.is_applicable(
        batch.units[:1000]
    )
    rows = np.arange(1000)
    assert (batch.check_hard_rules(batch.units[rows], rows) == batch.check_hard_rules()[rows]).all()
    assert not batch._dense_checker.is_applicable(np.full((1, 4), 2.0**52))
