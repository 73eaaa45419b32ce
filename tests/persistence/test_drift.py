import numpy as np
import polars as pl
import pytest

import editrules
from editrules.inputs.prepare import prepare_batch
from tests.persistence.population import RULES, get_fitted_model, simulate_firms

AMOUNTS = pl.col("wages", "social", "rent", "costs")


def get_warnings(table):
    return " ".join(
        prepare_batch(table, None, None, None, get_fitted_model().resolve_options({}), get_fitted_model()).notes
    )


def test_no_warning_for_same_population():
    sizes = [1, 2, 3, 5, 10, 30, 100, 1000] * 5 + [50_000]
    assert [size for seed, size in enumerate(sizes, 100) if get_warnings(simulate_firms(size, seed))] == []


@pytest.mark.parametrize(
    ("table", "expected_finding"),
    [
        (simulate_firms(4, 2).with_columns(AMOUNTS * 1000), "'wages' is larger"),
        (simulate_firms(4, 2).with_columns(AMOUNTS / 1000), "'wages' is smaller"),
        (simulate_firms(8, 2).with_columns(pl.col("staff") * 100), "'staff' is larger"),
        (simulate_firms(100, 2).filter(sector="bank"), "'sector' has another mix of codes"),
        (simulate_firms(200, 2).filter(pl.col("staff") < 15), "'rent' is smaller"),
        (simulate_firms(30, 2).with_columns(rent=None), "'rent' has more blanks"),
        (simulate_firms(30, 2, error_rate=0.7), "more records fail a rule"),
    ],
)
def test_warning_names_changed_column(table, expected_finding):
    assert expected_finding in get_warnings(table)


def test_warning_appears_in_description():
    result = editrules.edit(simulate_firms(5, 2).with_columns(AMOUNTS * 1000), model=get_fitted_model(), effort=0.1)
    assert "Warning: This batch is unlike" in result.describe()


def test_many_small_groups_warn_only_after_shift():
    def simulate_towns(seed, first_town=0):
        return simulate_firms(600, seed).with_columns(
            town=first_town + np.random.default_rng([seed, 1]).integers(150, size=600)
        )

    model = editrules.fit(simulate_towns(1), RULES, by=["town"], effort=0.1)
    tables = [*map(simulate_towns, range(2, 12)), simulate_towns(12, first_town=100)]
    *unchanged, shifted = (
        prepare_batch(table, None, None, None, model.resolve_options({}), model).notes for table in tables
    )
    assert not any(unchanged) and "'town' has another mix of codes" in shifted[0]


def test_no_warning_for_marginal_category():
    def simulate_two_groups(record_count, seed):
        return simulate_firms(record_count, seed).with_columns(
            kind=pl.Series(["a", "b", "b", "b"] * (record_count // 4))
        )

    model = editrules.fit(simulate_two_groups(20, 1), RULES, by=["kind"], effort=0.1)
    assert "'kind'" not in " ".join(
        prepare_batch(simulate_two_groups(2000, 2), None, None, None, model.resolve_options({}), model).notes
    )
