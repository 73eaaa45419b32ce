import numpy as np
import pytest

from editrules.rules.system import Field
from editrules.simulation.metrics import EvaluationData, compute_score

FIELDS = (Field("x"), Field("y"))
NAN = np.nan


@pytest.fixture(scope="module")
def score():
    """Three records: a corrected error; a false negative with a false positive; an error in a passing record."""
    data = EvaluationData(
        truth=np.array([[10.0, 20], [10, 20], [10, 20]]),
        reported=np.array([[100.0, 20], [10, 0], [11, NAN]]),
        edited=np.array([[10.0, 20], [5, 0], [11, 22]]),
        probabilities=np.array([[1.0, 0], [0.6, 0.4], [0, NAN]]),
        kinds=np.array([[1, -1], [-1, 3], [0, -1]], np.int8),
        failing=np.array([True, True, False]),
        weights=np.array([1.0, 2, 1]),
    )
    return compute_score(data, FIELDS)


def test_localisation_counts(score):
    failing = score.failing_records
    assert (failing.errors, failing.missed, failing.false_alarms, failing.misjudged_per_error) == (2, 1, 1, 1)
    assert failing.brier == pytest.approx(2 * 0.6**2 / 4)
    assert failing.calibration_error == pytest.approx(2 * 0.6 / 4)
    assert (score.all_records.errors, score.all_records.missed) == (3, 2)


def test_value_errors_and_weighted_totals(score):
    assert score.wrong_values.model_dump() == {"cells": 2, "exact": 0.5, "median_before": 5, "median_after": 0.5}
    assert (score.blanks.exact, score.blanks.median_after) == (0, pytest.approx(0.1))
    x, y = score.fields["x"], score.fields["y"]
    assert (x.total_error_before, x.total_error_after) == pytest.approx((91 / 40, -9 / 40))
    assert (y.total_error_before, y.total_error_after) == pytest.approx((-40 / 80, -38 / 80))
    assert (x.location.false_alarms, y.location.missed) == (1, 1)


def test_counts_by_error_kind(score):
    counts = {name: tuple(kind.model_dump().values()) for name, kind in score.kinds.items()}
    assert counts == {"typing": (1, 0, 0, 0), "factor": (1, 1, 1, 1), "zero": (1, 1, 0, 0)}


def test_calibration_error_detects_miscalibration():
    rng = np.random.default_rng(1)
    probabilities = rng.random((20_000, 2))
    truth = np.zeros(probabilities.shape)
    reported = (rng.random(probabilities.shape) < probabilities).astype(float)
    other_arrays = np.zeros(probabilities.shape, np.int8), np.ones(len(truth), bool), np.ones(len(truth))
    calibrated, understated = (
        compute_score(EvaluationData(truth, reported, truth, stated, *other_arrays), FIELDS)
        for stated in (probabilities, probabilities**2)
    )
    assert calibrated.all_records.calibration_error < 0.01
    assert understated.all_records.calibration_error == pytest.approx(1 / 6, abs=0.01)
    assert sum(calibration_bin.cells for calibration_bin in calibrated.calibration) == probabilities.size
