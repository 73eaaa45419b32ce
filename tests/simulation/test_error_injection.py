from typing import get_args

import numpy as np
import pytest

from editrules.errors import InputError
from editrules.rules.check import FAIL, check_clauses
from editrules.rules.system import Clause, ConstraintSystem, Field, LinearConstraint
from editrules.simulation.error_generators import ERROR_KINDS
from editrules.simulation.error_injection import NO_ERROR, format_records, inject_errors
from editrules.simulation.options import ErrorInjectionOptions, Kind

# a + b == sub and sub + c == total, with the outer balance first; then a count and a categorical field.
FIELDS = (*map(Field, ("a", "b", "sub", "c", "total", "staff")), Field("region", codes=("n", "s", "e")))
BALANCES = (
    LinearConstraint((2, 3, 4), (1, 1, -1), 0, 0, total=4),
    LinearConstraint((0, 1, 2), (1, 1, -1), 0, 0, total=2),
)
SYSTEM = ConstraintSystem(FIELDS, ("outer", "inner"), tuple(Clause(rule, (row,)) for rule, row in enumerate(BALANCES)))


@pytest.fixture(scope="module")
def truth():
    a, b, c, staff = np.random.default_rng(0).integers(1000, 90_000, (4, 2000))
    return np.column_stack([a, b, a + b, c, a + b + c, staff, staff % 3]).astype(float)


def run_injection(truth, system=SYSTEM, excluded_fields=(), **options):
    return inject_errors(truth, system, ErrorInjectionOptions(**options), np.random.default_rng(1), excluded_fields)


def check_balances(records):
    return (records[:, 0] + records[:, 1] == records[:, 2]) & (records[:, 2] + records[:, 3] == records[:, 4])


def test_kind_option_lists_all_generators():
    assert tuple(ERROR_KINDS) == get_args(Kind)


@pytest.mark.parametrize("kind", ERROR_KINDS)
def test_labels_match_wrong_cells(truth, kind):
    reported, kinds = run_injection(truth, kinds=[kind])
    is_wrong = ~np.isnan(reported) & (reported != truth)
    assert is_wrong.sum() > 200
    assert (kinds == np.where(is_wrong, list(ERROR_KINDS).index(kind), NO_ERROR)).all()
    assert not (reported % 1 > 0).any()
    assert is_wrong[:, -1].any() == (kind == "code")


@pytest.mark.parametrize(
    ("kind", "is_expected"),
    [
        ("typing", lambda true, typed: abs(len(f"{true:.0f}") - len(f"{typed:.0f}")) <= 1),
        ("factor", lambda true, typed: any(typed == round(true * 10.0**power) for power in (-3, -1, 1, 2, 3))),
        ("guess", lambda true, typed: len(f"{typed:.0f}".rstrip("0")) <= 2),
        ("zero", lambda true, typed: typed == 0),
        ("sign", lambda true, typed: typed == -true),
        ("unit", lambda true, typed: typed == 1000 * true),
        ("rounding", lambda true, typed: abs(typed - true) <= 2),
        ("monthly", lambda true, typed: typed == round(true / 12)),
    ],
)
def test_generator_matches_definition(truth, kind, is_expected):
    reported, kinds = run_injection(truth, kinds=[kind])
    has_error = kinds != NO_ERROR
    min_single_error_fraction = 0.75  # records that get no second error
    assert (
        np.mean(list(map(is_expected, truth[has_error], reported[has_error], strict=False)))
        > min_single_error_fraction - 0.05
    )


def test_carried_error_propagates_to_nested_totals(truth):
    reported, kinds = run_injection(truth, kinds=["carried"], blank_rate=0)
    assert check_balances(reported).all()
    assert (kinds[:, [0, 2, 4]] != NO_ERROR).all(axis=1).any()


def test_omitted_part_changes_only_totals(truth):
    reported, _ = run_injection(truth, kinds=["omitted"], blank_rate=0)
    assert (reported[:, [0, 1, 3]] == truth[:, [0, 1, 3]]).all()
    assert (~check_balances(reported)).sum() == 400


def test_swap_permutes_values(truth):
    assert (np.sort(run_injection(truth, kinds=["swap"], blank_rate=0).reported) == np.sort(truth)).all()


def test_injection_respects_rates_and_excluded_fields(truth):
    reported, kinds = run_injection(truth, error_rate=0.5, blank_rate=0, kinds=["zero"])
    assert (kinds != NO_ERROR).any(axis=1).sum() == 1000
    reported, _ = run_injection(truth, blank_rate=0.1, excluded_fields=[0])
    assert np.isnan(reported[:, 1:]).mean() == pytest.approx(0.1, abs=0.01)
    assert (reported[:, 0] == truth[:, 0]).all()


def test_errors_keep_reporting_precision(truth):
    fine_grid_system = ConstraintSystem((FIELDS[0]._replace(decimals=2), *FIELDS[1:]), (), ())
    reported, kinds = run_injection(truth * [100, 1, 1, 1, 1, 1, 1], fine_grid_system)
    assert (kinds[:, 0] != NO_ERROR).any()
    assert not (reported[:, 0] % 100 > 0).any()


def test_sparse_truth_keeps_missing_pattern(truth):
    sparse = np.where(np.random.default_rng(2).random(truth.shape) < 0.5, np.nan, truth * (truth > 50_000))
    reported, _ = run_injection(sparse, error_rate=1, blank_rate=0)
    assert (np.isnan(reported) == np.isnan(sparse)).all()


def test_inapplicable_kind_is_rejected(truth):
    with pytest.raises(InputError, match="'carried'"):
        run_injection(truth, ConstraintSystem(FIELDS, (), ()), kinds=["carried"])


def test_format_records_numeric_and_categorical():
    text = format_records(np.array([[125, 2], [np.nan, np.nan]]), (Field("x", 2), FIELDS[-1]))
    assert text.rows() == [("1.25", "e"), (None, None)]


def simulate_true_records(record_count):
    a, b, c, staff = np.random.default_rng(0).integers(100, 1000, (4, record_count))
    return np.column_stack([a, b, a + b, c, a + b + c, staff, staff % 3]).astype(float)


def test_silent_errors_break_no_rule():
    truth = simulate_true_records(1000)
    options = ErrorInjectionOptions(error_rate=1e-9, blank_rate=0, silent_rate=0.2)

    reported = inject_errors(truth, SYSTEM, options, np.random.default_rng(1)).reported

    assert (reported != truth).any(1).sum() in (200, 201)
    assert (check_clauses(SYSTEM, reported) == FAIL).any(1).sum() <= 1


def test_nonresponse_and_giants():
    truth = simulate_true_records(1000)
    truth[:10, :-1] *= 100
    options = ErrorInjectionOptions(blank_rate=0, record_blank_rate=0.1, section_blank_rate=0.2, giants=10)

    reported = inject_errors(truth, SYSTEM, options, np.random.default_rng(1)).reported

    missing_counts = np.isnan(reported).sum(1)
    assert set(missing_counts) == {0, 3, 7}
    assert [np.mean(missing_counts == count) for count in (3, 7)] == pytest.approx([0.18, 0.1], abs=0.03)
    assert (reported != truth)[:10].any(1).all() and np.nanmax(np.abs(reported - truth)[:10]) <= 2
