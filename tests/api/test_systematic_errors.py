"""Patterns from end to end: corrections, reasons, the table, the report, and stored models."""

import numpy as np
import pandas as pd
import pytest

import editrules
from editrules.errors import InputError
from editrules.sampler.passing_records import MIN_CORRECTION_PROBABILITY
from tests.api.short_edit import run_short_edit
from tests.api.skewed_batch import AMOUNTS
from tests.api.skewed_batch import RULES as BALANCE_RULES
from tests.api.systematic_batch import RULES, add_random_errors, plant_pattern, simulate_truth


@pytest.fixture(scope="module")
def batch():
    truth = simulate_truth(600)
    table = plant_pattern(add_random_errors(truth), supplies="supplies / 12")
    table = plant_pattern(table, slice(50, 89), pay="0 * pay", supplies="0 * pay")
    table["mode"] = np.where((table.index < 50) | (table.index % 5 == 0), "paper", "web")
    return truth, table, run_short_edit(table, RULES, by="mode")


def test_planted_cells_and_no_others_are_changed(batch):
    truth, table, result = batch
    is_wrong, is_changed = ((table[truth.columns] != other[truth.columns])[:90] for other in (truth, result.edited))

    assert (is_wrong != is_changed).to_numpy().sum() <= 1
    assert result.edited["supplies"][:50].tolist() == truth["supplies"][:50].tolist()
    assert result.error_probabilities[truth.columns][:90].to_numpy()[~is_wrong].mean() < 0.005


def test_table_reasons_and_report_name_the_patterns(batch, tmp_path):
    truth, table, result = batch
    result.write(tmp_path)
    monthly, zeroed = pd.read_csv(tmp_path / "patterns.csv").to_dict("records")

    assert (monthly["pattern"], monthly["records"], monthly["field"]) == ("supplies = true / 12", 50, "supplies")
    assert monthly["effect_on_total"] == (table["supplies"] - truth["supplies"])[:50].sum()
    assert monthly["concentrated_in"].startswith("mode = paper (100% of these records")
    assert monthly["example_ids"].split("; ")[0] == str(truth["supplies"][:50].idxmax() + 1)
    assert zeroed["description"] == "pay and supplies are left at zero" and pd.isna(zeroed["concentrated_in"])
    assert result.patterns["records"].tolist() == [50, 40]
    assert result.changes["reason"].str.startswith("pattern: supplies is one twelfth of its true value").sum() == 50
    assert "supplies is one twelfth of its true value" in result.report
    assert "Pattern in 50 records" in result.describe()
    assert result.summary["error_model"]["groups"]["column"] == "mode"


def test_stored_model_warns_of_its_patterns(batch, tmp_path):
    truth, table, result = batch
    result.model.save(tmp_path / "model")
    model = editrules.load_model(tmp_path / "model")

    monthly, zeroed = model.score(table.loc[[0, 50]].to_dict("records")).records
    without_groups = editrules.edit(table[truth.columns][:5], model=model)

    assert monthly.fields["supplies"].question == f"Did you mean {truth['supplies'][0]:,.0f}?"
    assert "one twelfth" in monthly.fields["supplies"].reason and "left at zero" in zeroed.fields["pay"].reason
    assert without_groups.patterns[["source", "records"]].to_numpy().tolist() == [["model", 5]]


@pytest.mark.parametrize("factor", [12, 100])
def test_passing_subpopulation_in_another_unit_is_corrected(factor):
    truth = simulate_truth(500)
    table = plant_pattern(truth, **{name: f"{name} * {factor}" for name in AMOUNTS})

    result = run_short_edit(table, BALANCE_RULES)

    is_restored = (result.edited[truth.columns] == truth).all(axis=1)
    assert is_restored[50:].all() and is_restored[:50].sum() >= 48
    assert result.patterns["passing_records"].tolist() == [is_restored[:50].sum()]


def test_pattern_of_failing_records_corrects_passing_ones():
    truth = simulate_truth(600)
    table = plant_pattern(truth, slice(0, 79), employees="employees * 7")
    rules = BALANCE_RULES + "pay >= 6 * employees"

    edited, kept = (run_short_edit(table, rules, passing=policy) for policy in ("auto", "keep"))

    assert edited.patterns["passing_records"][0] >= 35 and kept.patterns["passing_records"][0] == 0
    is_restored = (edited.edited["employees"] / truth["employees"]).between(0.8, 1.25)[:80]
    kept_probabilities = edited.error_probabilities["employees"][:80][~is_restored]
    assert kept_probabilities.between(0.6, MIN_CORRECTION_PROBABILITY).all()
    assert edited.edited["employees"][80:].tolist() == truth["employees"][80:].tolist()


def test_declared_pattern_decides_a_single_record():
    truth = simulate_truth(200)
    table = plant_pattern(truth, slice(0, 0), supplies="supplies * 1.09")

    result = run_short_edit(table, RULES, patterns="supplies = true * 1.09")

    assert result.changes["field"].tolist() == ["supplies"]
    assert result.patterns[["source", "records"]].to_numpy().tolist() == [["declared", 1]]


def test_invalid_pattern_names_its_option():
    with pytest.raises(InputError, match="Option 'patterns', in 'wage = 0': 'wage' is not an edited field"):
        editrules.edit(simulate_truth(50), RULES, patterns=["wage = 0"])
