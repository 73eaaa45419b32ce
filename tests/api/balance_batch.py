"""A simulated batch with one balance rule."""

import numpy as np
import pandas as pd

RULES = "a >= 0\nb >= 0\ntotal: t == a + b"


def simulate_batch(record_count=300, seed=0):
    """Return firms whose `a` and `b` follow their size closely, and whose `a` also depends on a group."""
    rng = np.random.default_rng(seed)
    size, group = rng.normal(7, 0.8, record_count), rng.integers(3, size=record_count)
    a, b = (np.exp(size + shift + rng.normal(0, 0.05, record_count)).round() for shift in (group - 1, 0.3))
    return pd.DataFrame(
        {
            "id": [f"r{index}" for index in range(record_count)],
            "group": np.array(list("xyz"))[group],
            "a": a,
            "b": b,
            "t": a + b,
        }
    )


def simulate_small_total_errors():
    table = simulate_batch()
    table.loc[:19, "t"] += 30
    return table
