import numpy as np
import pytest
from scipy import stats

from editrules import error_mechanisms
from editrules.kernels.runtime.jit import jit_entry_point
from editrules.kernels.runtime.rng import draw_normal
from editrules.kernels.target import cell_errors
from editrules.kernels.target.independent_errors import BIN_EDGES, build_independent_tables, draw_independent_value
from tests.kernels.reference import compute_mechanism_pmf, enumerate_reported_values

TRUE_VALUES = [0, 1, 7, -7, 10, 11, 100, 305, -1200, 11211, 987654321012]
DEPENDENT_MECHANISMS = range(error_mechanisms.LOG_T, error_mechanisms.MECHANISM_COUNT)


@jit_entry_point
def fill_reported_values(rng_state, mechanism, true_value, table, out):
    for index in range(len(out)):
        out[index] = (
            cell_errors.draw_reported_value(rng_state, mechanism, true_value)
            if mechanism >= error_mechanisms.LOG_T
            else draw_independent_value(rng_state, table, mechanism, true_value)
        )


@jit_entry_point
def fill_normals(rng_state, out):
    for index in range(len(out)):
        out[index] = draw_normal(rng_state)


@jit_entry_point
def evaluate_error_pmf(weights, reported, true_value):
    return cell_errors.compute_error_pmf(weights, reported, true_value)


TABLE = build_independent_tables(np.array([[0.0], [3], [40], [41], [-7], [900]]))[0]


def draw_reported_values(mechanism, true_value, count=20_000):
    out = np.zeros(count)
    fill_reported_values(np.array([mechanism], np.uint64), mechanism, float(true_value), TABLE, out)
    return out


@pytest.mark.parametrize("mechanism", DEPENDENT_MECHANISMS)
def test_error_pmf_matches_reference(mechanism):
    for true_value in TRUE_VALUES:
        reported_values = {
            value for other in DEPENDENT_MECHANISMS for value in draw_reported_values(other, true_value, 12)
        } | set(enumerate_reported_values(max(mechanism, error_mechanisms.MULTIPLIED), true_value))
        for reported in sorted(reported_values - {true_value})[:: 1 + len(reported_values) // 150]:
            if (
                mechanism >= error_mechanisms.MULTIPLIED or abs(reported) < 1e9
            ):  # above this, the reference loses precision
                expected = compute_mechanism_pmf(mechanism, int(reported), true_value)
                actual = evaluate_error_pmf(
                    np.eye(error_mechanisms.MECHANISM_COUNT)[mechanism], float(reported), float(true_value)
                )
                assert actual == pytest.approx(expected, rel=0.01, abs=1e-13), (reported, true_value)


@pytest.mark.parametrize("mechanism", DEPENDENT_MECHANISMS)
@pytest.mark.parametrize("true_value", [0, 7, -31, 305])
def test_reported_value_frequencies_match_reference(mechanism, true_value):
    values, counts = np.unique(draw_reported_values(mechanism, true_value), return_counts=True)
    expected = (
        np.array([compute_mechanism_pmf(mechanism, int(value), true_value) for value in values[counts > 3]])
        * counts.sum()
    )
    assert (np.abs(counts[counts > 3] - expected) <= 5 * np.sqrt(expected) + 4).all()


@pytest.mark.parametrize("mechanism", range(error_mechanisms.LOG_T))
def test_independent_value_frequencies_match_table(mechanism):
    counts = np.histogram(draw_reported_values(mechanism, 0), BIN_EDGES - 0.5)[0]
    assert (np.abs(counts - TABLE[mechanism] * counts.sum()) <= 5 * np.sqrt(TABLE[mechanism] * counts.sum()) + 2).all()


def test_draw_normal_passes_kolmogorov_smirnov():
    out = np.zeros(200_000)
    fill_normals(np.zeros(1, np.uint64), out)
    assert stats.kstest(out, "norm").pvalue > 0.001
