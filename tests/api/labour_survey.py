"""A small routed survey with nested filters, a date, a scale, a spike and a top code."""

from datetime import date, timedelta

import numpy as np
import polars as pl

RULES = """
16 <= age <= 90
job in ["yes", "no"]
applies hours, pay, bonus, start, mood if job == "yes"
applies reason if hours < 30
1 <= hours <= 80
1 <= pay <= 6000
bonus >= 0
is_date(start, "%d/%m/%Y")
start <= date("2024-06-30")
is_ordinal(mood, ["bad", "poor", "fair", "good", "great"])
reason in ["care", "study"]
"""
SECTION = ["hours", "pay", "bonus", "start", "mood", "reason"]


def simulate_survey(record_count=900, seed=0):
    """Return the truth, with null for not applicable; masks of nonresponse; and a filter with 3% of errors."""
    rng = np.random.default_rng(seed)
    age = rng.integers(16, 80, record_count)
    has_job = rng.random(record_count) < np.where(age < 65, 0.8, 0.1)
    hours = np.where(rng.random(record_count) < 0.4, 40, rng.integers(10, 60, record_count))
    log_rate = rng.normal(0, 0.4, record_count)
    answers = {
        "hours": hours,
        "pay": np.minimum(np.rint(90 * hours * np.exp(log_rate)), 6000).astype(int),
        "bonus": rng.integers(50, 900, record_count) * (rng.random(record_count) < 0.5),
        "start": [
            f"{date(2024, 6, 30) - timedelta(days):%d/%m/%Y}"
            for days in (rng.random(record_count) ** 2 * (age - 15) * 365).tolist()
        ],
        "mood": np.take(
            ["bad", "poor", "fair", "good", "great"],
            np.digitize(log_rate + rng.normal(0, 0.2, record_count), [-0.5, -0.2, 0.2, 0.5]),
        ),
        "reason": np.where(age < 30, "study", "care"),
    }
    applies = {name: has_job & ((hours < 30) | (name != "reason")) for name in answers}
    truth = pl.DataFrame({"id": range(record_count), "age": age, "job": np.where(has_job, "yes", "no")} | answers)
    truth = truth.with_columns(pl.when(pl.Series(mask)).then(name) for name, mask in applies.items())
    is_missing = {name: mask & (rng.random(record_count) < 0.15) for name, mask in applies.items()}
    reported_job = np.where(has_job != (rng.random(record_count) < 0.03), "yes", "no")
    return truth, is_missing, reported_job


def build_report(skip_code=None, missing_code=None, **arguments):
    """Return the true and the reported table, both as text."""
    truth, is_missing, reported_job = simulate_survey(**arguments)
    truth = truth.with_columns(pl.col(SECTION).cast(pl.String))
    truth = truth.with_columns(pl.col(SECTION).fill_null(skip_code)) if skip_code else truth
    answers = (
        pl.when(pl.Series(mask)).then(pl.lit(missing_code, pl.String)).otherwise(name).alias(name)
        for name, mask in is_missing.items()
    )
    return truth, truth.with_columns(*answers, job=pl.Series(reported_job))
