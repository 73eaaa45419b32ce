"""Write a simulated reading trial with missing values: python examples/make_reading.py FILE [RECORDS] [SEED]"""

import sys

import numpy as np
import polars as pl


def simulate_reading_trial(record_count: int = 300, seed: int = 1) -> pl.DataFrame:
    """The true slopes are 0.3 for parents, 0.4 for iq, 2 for ses and 5 for treat, and sigma is 8."""
    rng = np.random.default_rng(seed)
    correlation = [[1, 0.3, 0.5], [0.3, 1, 0.35], [0.5, 0.35, 1]]
    home, ability, status = rng.multivariate_normal(np.zeros(3), correlation, record_count, method="cholesky").T
    parents, iq, treat = 50 + 10 * home, 100 + 15 * ability, rng.integers(2, size=record_count)
    residual = rng.normal(size=record_count)
    read = 10 + 0.3 * parents + 0.4 * iq + 2 * status + 5 * treat + 8 * residual
    truancy = -0.4 * ability - 0.2 * status - 0.6 * residual + 0.6 * rng.normal(size=record_count)

    def mask_values(values: np.ndarray, missing_fraction: float, propensity: np.ndarray) -> np.ndarray:
        risk = propensity + rng.logistic(size=record_count)
        return np.where(risk > np.quantile(risk, 1 - missing_fraction), np.nan, values).round(2)

    # `absent` is an auxiliary variable: it predicts both the missingness of the scores and their values.
    columns = {
        "id": np.arange(1, record_count + 1),
        "read": mask_values(read, 0.14, 1.5 * truancy),
        "parents": parents.round(2),
        "iq": mask_values(iq, 0.33, truancy),
        "ses": mask_values(status, 0.29, -home),
        "treat": treat,
        "absent": np.maximum(12 + 4 * truancy, 0).round().astype(int),
    }
    return pl.DataFrame(columns, nan_to_null=True)


if __name__ == "__main__":
    simulate_reading_trial(*map(int, sys.argv[2:])).write_csv(sys.argv[1])
