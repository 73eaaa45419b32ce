from decimal import Decimal

import numpy as np
import polars as pl
import pytest

import editrules
from editrules import InputError
from editrules.rules.system import FieldType
from editrules.scoring.explain import TypedField, _build_question
from editrules.scoring.small_table import SmallTable
from editrules.tables.options import TableOptions
from editrules.tables.read import read_table
from tests.persistence.population import RULES, compute_true_wages, get_fitted_model, simulate_firms

VALID_RECORD = {"sector": "farm", "form": "ltd", "staff": 38, "wages": 1250, "social": 280, "rent": 560, "costs": 2090}


def score_record(locked=(), **changes):
    return get_fitted_model().score(VALID_RECORD | changes, locked).records[0]


def test_scale_error_has_reason_and_question():
    record = score_record(wages=12500)
    wages = record.fields["wages"]
    assert [rule.name for rule in record.failed_rules] == ["sum"]
    assert (record.status, wages.likely, wages.lower, wages.question) == (
        "edited",
        "1250",
        "1250",
        "Did you mean 1,250?",
    )
    assert wages.probability > 0.95 and wages.reason.startswith("10 times too large")
    assert (record.explanations[0].fields, record.explanations[0].values) == (["wages"], {"wages": "1250"})
    assert record.fields["rent"].question is None and record.fields["rent"].edited == "560"


def test_valid_record_has_no_question():
    record = score_record()
    assert (record.status, record.failed_rules, record.explanations[0].fields) == ("unchanged", [], [])
    assert not any(field.question for field in record.fields.values())


def test_plain_cells_scored_without_frame(monkeypatch):
    monkeypatch.delattr(SmallTable, "_build_cells")
    assert score_record(wages="12500", rent=560.0, social=None).status == "edited"


def test_locking_shifts_error_probability():
    unlocked, locked = score_record(costs=2190), score_record(["costs", "wages"], costs=2190)
    assert locked.fields["costs"].probability == locked.fields["wages"].probability == 0
    other_probabilities = [
        sum(entry.fields[name].probability for name in ("social", "rent")) for entry in (unlocked, locked)
    ]
    assert other_probabilities[0] < 0.9 and other_probabilities[1] >= 1
    assert sum(entry.probability for entry in unlocked.explanations) <= 1 and len(unlocked.explanations) > 1
    for entry in unlocked.explanations:
        values = (
            VALID_RECORD
            | {"costs": 2190}
            | {name: Decimal(value) for name, value in entry.values.items() if name != "form"}
        )
        assert values["costs"] == values["wages"] + values["social"] + values["rent"]


def test_fully_locked_failing_record_unresolved():
    record = score_record(["wages", "social", "rent", "costs"], costs=1)
    assert (record.status, record.probability, record.explanations) == ("unresolved", None, [])
    assert "locked" in record.unresolved_because and record.fields["costs"].edited == "1"


def test_absent_field_imputed_and_unknown_name_reported():
    scores = get_fitted_model().score({"sector": "farm", "STAFF": 38, "wages": 1250, "soical": 280})
    social = scores.records[0].fields["social"]
    assert (social.reported, social.probability, social.reason) == (None, None, "imputed")
    assert 180 < int(social.lower) < 280 < int(social.upper) < 420
    assert "'soical'" in scores.warnings[0]


def test_soft_rule_decimals_and_invalid_category():
    record = score_record(rent="200,000.25", costs=201_530.25, form="LTD.")
    assert [(rule.name, rule.soft) for rule in record.failed_rules] == [("rule_5", False), ("high", True)]
    assert record.fields["rent"].reported == "200000.25" and record.fields["form"].question == 'Did you mean "ltd"?'


def test_score_independent_of_earlier_requests():
    first = editrules.Model(get_fitted_model().header, get_fitted_model().arrays)
    first.score(VALID_RECORD | {"rent": 560.5, "wages": 0.5})
    question = VALID_RECORD | {"rent": 561.5}
    assert first.score(question) == editrules.Model(get_fitted_model().header, get_fitted_model().arrays).score(
        question
    )


def test_scores_match_batch_edit(monkeypatch):
    monkeypatch.setattr("editrules.pipeline.edit_run.compute_small_batch_multiplier", lambda *shape: 1.0)
    late_batch = simulate_firms(20, 3, error_rate=0.5)
    scores = get_fitted_model().score(late_batch.to_dicts())
    result = editrules.edit(late_batch, model=get_fitted_model())
    assert [int(entry.fields["wages"].edited) for entry in scores.records] == compute_true_wages(late_batch).to_list()
    for name in "rent", "wages":
        assert [entry.fields[name].probability for entry in scores.records] == result.error_probabilities[
            name
        ].to_list()
    assert get_fitted_model().score(late_batch) == scores


def test_per_record_locks_with_repeated_ids():
    records = get_fitted_model().score([VALID_RECORD | {"wages": 12500, "id": "x"}] * 2, [["wages"], []]).records
    assert [(entry.id, entry.fields["wages"].edited) for entry in records] == [("x", "12500"), ("x", "1250")]


@pytest.mark.parametrize(
    "cells",
    [
        [1, None, -7, 10**17, 0],
        [1.5, 0.1 + 0.2, 1e-9, -0.0, 3.0, float("nan")],
        ["12", "1.50", "-3.1234", "-9"],
        [Decimal("1.250"), Decimal("1E+3"), "4"],
        [1.125, "1,5", " 7 ", "NA", ""],
        ["-9.0", "007"],
    ],
)
@pytest.mark.parametrize("missing", [[], ["-9"]])
def test_small_table_numbers_match_table(cells, missing):
    options = TableOptions(missing=missing)
    for subset in [cells, *([entry] for entry in cells)]:
        small_table, reference = (
            SmallTable({"x": subset}, options),
            read_table([{"x": entry} for entry in subset], options),
        )
        assert small_table.get_numbers("x").decimals == reference.get_numbers("x").decimals
        assert pl.Series(small_table.get_numbers("x").to_units(4)).equals(
            pl.Series(reference.get_numbers("x").to_units(4))
        )


@pytest.mark.parametrize("known_categories", [(), ("NA", "a b", "1")])
def test_small_table_categories_match_table(known_categories):
    options = TableOptions(missing=["x=9"])
    for cell in ["a b", " a b", "a\xa0b", "NA", "nan", "NULL", ".", "", "é", "'-a", 1, 1.0, True, 9, None, "N/A"]:
        small_table, reference = SmallTable({"x": [cell]}, options), read_table([{"x": cell}], options)
        assert (
            small_table.get_categories("x", known_categories).to_list()
            == reference.get_categories("x", known_categories).to_list()
        )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([VALID_RECORD] * 101,), "1 to 100 records"),
        (([],), "1 to 100 records"),
        (([7],), "Record 1 is not an object"),
        (({"turnover": 3},), "none of the model's fields"),
        ((VALID_RECORD | {"rent": "much"},), "row 1, column 'rent' is not a number"),
        ((VALID_RECORD | {"RENT": 3},), "gives 'rent' twice"),
        (({"Rent": 2, "RENT": 3},), "gives 'rent' twice"),
        ((VALID_RECORD, [1]), "must be a list of fields"),
        ((VALID_RECORD, ["rnt"]), "no column 'rnt'"),
        ((VALID_RECORD, [["rent"], []]), "one such list for each record"),
    ],
)
def test_invalid_request_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        get_fitted_model().score(*arguments)


def test_imputation_interval_coverage_in_passing_records():
    late_batch = simulate_firms(100, 7, error_rate=0)
    field_scores = [
        entry.fields["social"] for entry in get_fitted_model().score(late_batch.drop("social", "costs")).records
    ]
    assert (
        sum(
            int(entry.lower) <= true <= int(entry.upper)
            for entry, true in zip(field_scores, late_batch["social"], strict=True)
        )
        > 85
    )


@pytest.mark.parametrize(("likely", "reported", "expected"), [(437, 90, 440), (1240, 1200, 1240), (1243, 1234, 1243)])
def test_suggestion_not_rounded_past_reported_value(likely, reported, expected):
    field, other_values = TypedField("wages", 0, None, FieldType()), np.arange(9.0)
    assert _build_question(field, str(reported), likely, other_values).endswith(f"We would expect about {expected:,}.")


def test_unused_previous_period_warns():
    assert get_fitted_model().score(VALID_RECORD, None).warnings == []
    assert "no use for the previous period" in get_fitted_model().score(VALID_RECORD, previous=VALID_RECORD).warnings[0]


def test_surrogate_id_serializes():
    assert '"id":"?"' in get_fitted_model().score(VALID_RECORD | {"id": "\ud800"}).model_dump_json()


def test_previous_period_error_has_location():
    table = simulate_firms(200, 4)
    model = editrules.fit(table, RULES, previous=table, effort=0.1)
    with pytest.raises(InputError, match="In the previous period: The cell at row 1"):
        model.score(VALID_RECORD, previous=dict.fromkeys(VALID_RECORD, "much"))
