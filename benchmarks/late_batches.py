"""Accuracy of small late batches edited with a stored model, against the whole batch, and the rate of drift warnings.

uv run python -m benchmarks.late_batches [DIRECTORY]

DIRECTORY has data.csv, truth.csv and rules.txt. By default the simulated survey is used.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

import editrules
from editrules.inputs.prepare import prepare_batch

LATE_FRACTION, LATE_BATCH_SIZE = 0.2, 10
BATCH_SIZES, TRIAL_COUNT = (1, 3, 10, 30, 100, 500), 50


def format_accuracy(results, reported, truth, fields):
    """Return the misjudged cells and the Brier score of failing records, each divided by the number of true errors."""

    def stack_values(frames):
        return pl.concat(frame.select(pl.col(fields).cast(pl.Float64)) for frame in frames).to_numpy()

    reported_values, edited, probability = (
        stack_values([reported]),
        *(stack_values(frames) for frames in zip(*results, strict=True)),
    )
    wrong = np.abs(reported_values - stack_values([truth])) > 1e-6
    changed = np.abs(reported_values - edited) > 1e-6
    brier = np.nansum((probability - wrong)[wrong.any(1)] ** 2)
    return f"misjudged {(changed != wrong).sum() / wrong.sum():.3f}, Brier {brier / wrong.sum():.3f}"


def count_drift_warnings(model, late_records, batch_size, transform=lambda batch: batch):
    batches = (
        transform(late_records.sample(min(batch_size, len(late_records)), seed=seed)) for seed in range(TRIAL_COUNT)
    )
    prepared_batches = (prepare_batch(batch, None, None, None, model.resolve_options({}), model) for batch in batches)
    return sum(any("unlike" in note for note in prepared.notes) for prepared in prepared_batches)


def run_study(reported, truth, rules):
    is_late = pl.Series(np.random.default_rng(0).random(len(reported)) < LATE_FRACTION)
    late_records = reported.filter(is_late)
    model = editrules.fit(reported.filter(~is_late), rules)
    fields = [field.name for field in model.header.fields if field.categories is None]
    whole_result = editrules.edit(reported, rules)
    late_results = (
        editrules.edit(batch, model=model, seed=seed)
        for seed, batch in enumerate(late_records.iter_slices(LATE_BATCH_SIZE))
    )
    for name, results in {
        "within the whole batch": [
            (whole_result.edited.filter(is_late), whole_result.error_probabilities.filter(is_late))
        ],
        f"in batches of {LATE_BATCH_SIZE} with the model": [
            (result.edited, result.error_probabilities) for result in late_results
        ],
    }.items():
        accuracy = format_accuracy(results, late_records, truth.filter(is_late), fields)
        print(f"{len(late_records)} records {name}: {accuracy}")
    largest = late_records.filter(pl.col(fields[0]) >= late_records[fields[0]].quantile(0.75))
    print(f"Warnings in {TRIAL_COUNT} batches of {BATCH_SIZES} records")
    print("  of the same population:", [count_drift_warnings(model, late_records, size) for size in BATCH_SIZES])
    unit_error_counts = [
        count_drift_warnings(model, late_records, size, lambda frame: frame.with_columns(pl.col(fields) * 1000))
        for size in BATCH_SIZES
    ]
    print("  1000 times too large:", unit_error_counts)
    print(
        f"  from the top quarter by {fields[0]}:", [count_drift_warnings(model, largest, size) for size in BATCH_SIZES]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, nargs="?")
    if directory := parser.parse_args().directory:
        tables = (pl.read_csv(directory / name, infer_schema_length=None) for name in ("data.csv", "truth.csv"))
        run_study(*tables, directory / "rules.txt")
    else:
        survey = editrules.example_survey(5000)
        run_study(survey.reported, survey.truth, survey.rules)
