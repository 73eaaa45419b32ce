"""Patterns in batches with routing, ordinal fields and dates."""

import numpy as np
import polars as pl
import pytest

import editrules
from editrules.errors import InputError
from editrules.inputs.prepare import prepare_batch

RECORD_COUNT = 600


def learn_patterns(table, rules, **options):
    prepared = prepare_batch(table, rules, None, None, editrules.Options(**options))
    return prepared.build_specification(prepared.model_data).profile.all_patterns


def test_skipped_cells_are_no_pattern_of_zeros():
    rng = np.random.default_rng(0)
    is_employed, has_error = rng.random(RECORD_COUNT) < 0.5, rng.random(RECORD_COUNT) < 0.2
    rent, food = rng.lognormal(6, 0.5, (2, RECORD_COUNT)).round()
    table = pl.DataFrame(
        {
            "employed": np.where(is_employed, "yes", "no"),
            "earnings": np.where(is_employed, rng.lognormal(7, 0.5, RECORD_COUNT).round(), np.nan),
            "rent": rent,
            "food": food,
            "spending": rent + food + has_error * rng.integers(5, 900, RECORD_COUNT),
        }
    ).fill_nan(None)
    rules = 'employed in ["yes", "no"]; applies earnings if employed == "yes"; earnings >= 1; spending == rent + food'

    assert [pattern for pattern in learn_patterns(table, rules) if pattern.field == 1] == []


def simulate_ordinal_placeholders():
    rng = np.random.default_rng(0)
    children = np.where(rng.random(RECORD_COUNT) < 0.1, 99, rng.integers(0, 7, RECORD_COUNT))
    table = pl.DataFrame({"children": children, "rent": rng.lognormal(6, 0.5, RECORD_COUNT).round()})
    return table, "is_ordinal(children); 0 <= children <= 12; rent >= 0"


def test_no_pattern_is_learnt_in_shifted_values():
    assert not learn_patterns(*simulate_ordinal_placeholders())


@pytest.mark.parametrize("formula", ["children = 20", "rent = children", "children <-> rent"])
def test_declared_pattern_in_ordinal_field_is_refused(formula):
    with pytest.raises(InputError, match="'children' has the type ordinal"):
        learn_patterns(*simulate_ordinal_placeholders(), patterns=[formula])


def test_model_keeps_rare_declared_placeholder():
    table = simulate_ordinal_placeholders()[0].select("rent").head(60)

    model = editrules.fit(table, "rent >= 0", patterns=["rent = 88888"], effort=0.1)

    assert [pattern.constant for pattern in model.header.patterns] == [88888]
