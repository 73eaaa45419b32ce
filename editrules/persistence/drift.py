"""Drift detection: tests of whether a batch differs from a model's training batch.

For each column the model stores binomial counts: of records below a few bin edges, in value and in magnitude relative
to the rest of the record; and of zeros, missing values and each frequent category. A batch's proportions are tested
against these.
"""

from collections.abc import Sequence

import numpy as np

from editrules.array_types import BoolArray, FloatArray
from editrules.model.batch_profile import MIN_GROUP_SIZE
from editrules.persistence.schema import DRIFT_EDGE_COUNT

_QUANTILE_LEVELS = (0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98)
_EDGE_GRID_STEP = 0.1  # in log magnitude
_FAMILYWISE_ERROR_RATE = 0.02  # a conservative bound over all tests of a batch
_MIN_PROPORTION_DIFFERENCE = 0.1  # in a large batch, negligible differences are significant
_MAX_REPORTED_COLUMNS = 4
# The labels of a lower and of a higher proportion, for each test of a numeric column.
_FINDING_LABELS = (
    *[("is larger", "is smaller")] * DRIFT_EDGE_COUNT,
    *[("is larger beside the other fields", "is smaller beside the other fields")] * DRIFT_EDGE_COUNT,
    ("has fewer zeros", "has more zeros"),
    ("has fewer blanks", "has more blanks"),
)


def build_test_series(cells: FloatArray, median_log_magnitude: FloatArray, is_numeric_field: BoolArray) -> FloatArray:
    """Return an array of shape (column_count, 2, record_count): the values, and their relative log magnitudes.

    The latter are centred on the column's median, and then on the record's median over the numeric fields.
    """
    log_magnitudes = (
        np.log(np.abs(cells), out=np.full(cells.shape, np.nan), where=np.abs(cells) > 0) - median_log_magnitude
    )
    ordered = np.sort(np.column_stack([log_magnitudes[:, is_numeric_field], np.full(len(cells), np.nan)]), axis=1)
    record_median = np.take_along_axis(ordered, (~np.isnan(ordered)).sum(1, keepdims=True) // 2, 1)
    return np.stack([cells.T, (log_magnitudes - record_median).T], 1)


def _round_to_grid_midpoints(log_magnitudes: FloatArray) -> FloatArray:
    return np.asarray((np.floor(log_magnitudes / _EDGE_GRID_STEP) + 0.5) * _EDGE_GRID_STEP)


def choose_bin_edges(column: FloatArray, level_count: int) -> FloatArray:
    """Return approximate quantiles of both series or, for a categorical column, its most frequent levels.

    For disclosure control, edges are rounded to a grid and at least `MIN_GROUP_SIZE` ranks from either extreme.
    """
    if level_count:
        counts = np.bincount(column[0, ~np.isnan(column[0])].astype(np.int64), minlength=2 * DRIFT_EDGE_COUNT)
        return np.argsort(-counts, kind="stable")[: 2 * DRIFT_EDGE_COUNT].reshape(2, DRIFT_EDGE_COUNT).astype(float)
    edges = np.zeros((2, DRIFT_EDGE_COUNT))
    for series_edges, values in zip(edges, column, strict=True):
        if len(values := np.sort(values[~np.isnan(values)])) >= 2 * MIN_GROUP_SIZE:
            ranks = np.multiply(_QUANTILE_LEVELS, len(values)).astype(np.int64)
            series_edges[:] = values[np.clip(ranks, MIN_GROUP_SIZE - 1, len(values) - MIN_GROUP_SIZE)]
    log_magnitudes = np.log(np.clip(np.abs(edges[0]), 1, 1e200))
    return np.stack(
        [
            np.sign(edges[0]) * np.exp(_round_to_grid_midpoints(log_magnitudes)),
            _round_to_grid_midpoints(np.clip(edges[1], -999, 999)),
        ]
    )


def compute_bin_counts(column: FloatArray, edges: FloatArray, level_count: int) -> FloatArray:
    """Return the successes and trials of each of a column's tests, with shape (2 * DRIFT_EDGE_COUNT + 2, 2)."""
    values, observed_counts = column[0], (~np.isnan(column)).sum(1)
    if level_count:
        successes, trials = (values == edges.reshape(-1, 1)).sum(1), np.repeat(observed_counts[0], 2 * DRIFT_EDGE_COUNT)
    else:
        successes = (column[:, None] < edges[:, :, None]).sum(2).ravel()
        trials = np.repeat(observed_counts, DRIFT_EDGE_COUNT)
    special_count = (values == max(level_count - 1, 0)).sum()  # zeros, or unknown categories
    return np.column_stack(
        [[*successes, special_count, len(values) - observed_counts[0]], [*trials, observed_counts[0], len(values)]]
    ).astype(float)


def adjust_unknown_category_counts(
    bin_counts: FloatArray, edges: FloatArray, level_count: int, marginal_count: int
) -> None:
    """Correct the training counts of unknown categories in place, by a leave-one-out (Good-Turing) estimate.

    `marginal_count` records, m, have a category with exactly g = `MIN_GROUP_SIZE` records. Each would be unknown if it
    were left out, so m is added to the successes. They come in clusters of g, which adds about g m to the binomial
    variance v. Successes and trials are therefore divided by the design effect (v + g m) / v.
    """
    successes, trials = bin_counts[2 * DRIFT_EDGE_COUNT] + [marginal_count, 0]
    binomial_variance = max(successes * (1 - successes / trials), 1)
    unknown_tests = [*np.flatnonzero(edges == level_count - 1), 2 * DRIFT_EDGE_COUNT]
    bin_counts[unknown_tests] = (
        np.array([successes, trials]) * binomial_variance / (binomial_variance + MIN_GROUP_SIZE * marginal_count)
    )


def _compute_binomial_log_likelihood(bin_counts: FloatArray) -> FloatArray:
    """Return the maximised log likelihood, x log(x / n) + (n - x) log(1 - x / n), of x successes in n trials."""
    successes, trials = np.moveaxis(bin_counts, -1, 0)
    counts = np.stack([successes, np.maximum(trials - successes, 0)])
    return np.asarray((counts * np.log(np.maximum(counts, 1) / np.maximum(trials, 1))).sum(0))


def _find_significant_differences(batch_counts: FloatArray, training_counts: FloatArray, test_count: int) -> FloatArray:
    """Return each difference in proportions that is significant and at least `_MIN_PROPORTION_DIFFERENCE`, else 0.

    The log likelihood ratio L compares separate proportions with a common one. Asymptotically 2 L is chi-square with
    one degree of freedom, so P(L > t) <= 2 exp(-t). With a Bonferroni correction for the familywise error rate alpha,
    the threshold is t = log(2 `test_count` / alpha).
    """
    log_likelihood_ratio = (
        _compute_binomial_log_likelihood(batch_counts)
        + _compute_binomial_log_likelihood(training_counts)
        - _compute_binomial_log_likelihood(batch_counts + training_counts)
    )
    difference = batch_counts[..., 0] / np.maximum(batch_counts[..., 1], 1) - training_counts[..., 0] / np.maximum(
        training_counts[..., 1], 1
    )
    is_significant = (log_likelihood_ratio > np.log(2 * test_count / _FAMILYWISE_ERROR_RATE)) & (
        np.abs(difference) >= _MIN_PROPORTION_DIFFERENCE
    )
    return np.asarray(difference * is_significant)


def build_drift_warning(
    names: Sequence[str],
    is_categorical: BoolArray,
    batch_counts: FloatArray,
    training_counts: FloatArray,
    failing_counts: tuple[FloatArray, FloatArray],
) -> str | None:
    """Return a warning that names the columns with drift, or None if there is none.

    `batch_counts` and `training_counts` stack each column's `compute_bin_counts`. `failing_counts` has the number of
    failing records and of all records, for the batch and for the training batch.
    """
    test_count = batch_counts.size // 2 + 1
    differences, findings = _find_significant_differences(batch_counts, training_counts, test_count), []
    for column in np.argsort(-np.abs(differences).max(1), kind="stable")[: differences.any(1).sum()]:
        # A change of scale affects several tests. The first large difference gives the label.
        column_differences = differences[column]
        test_index = int(np.argmax(np.abs(column_differences) >= 0.7 * np.abs(column_differences).max()))
        label = _FINDING_LABELS[test_index][int(column_differences[test_index] > 0)]
        if is_categorical[column] and test_index < len(column_differences) - 1:
            label = "has another mix of codes"
        findings.append(f"'{names[column]}' {label}")
    if (omitted_count := len(findings) - _MAX_REPORTED_COLUMNS) > 0:
        findings[_MAX_REPORTED_COLUMNS:] = [
            f"{omitted_count} more column{'s differ' if omitted_count > 1 else ' differs'}"
        ]
    if change := _find_significant_differences(*failing_counts, test_count):
        findings.append(f"{'more' if change > 0 else 'fewer'} records fail a rule")
    if not findings:
        return None
    return (
        f"This batch is unlike the one that the model was fitted on: {', '.join(findings)}. "
        "Check its units and its population, and fit a new model if the change is real."
    )
