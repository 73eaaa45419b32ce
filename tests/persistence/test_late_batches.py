import numpy as np
import polars as pl
import pytest

import editrules
from editrules import InputError
from tests.persistence.population import RULES, compute_true_wages, get_fitted_model, simulate_firms
from tests.servers import read_result_files


def edit_with_model(table, rules=None, model=None, **options):
    return editrules.edit(table, rules, model=model or get_fitted_model(), effort=0.4, **options)


def compute_repair_rate(result, table):
    return (result.edited["wages"] == compute_true_wages(table)).mean()


def test_single_record_repaired():
    late_batch = simulate_firms(6, 2, error_rate=1)
    for record in late_batch.iter_slices(1):
        result = edit_with_model(record)
        assert result.changes.select("field", "edited").rows() == [("wages", str(compute_true_wages(record)[0]))]
        assert result.changes["reason"][0].startswith("10 times too large")
        assert not [warning for warning in result.summary["warnings"] if "converged" not in warning]


def test_single_record_imputed_from_predictors():
    record = {"id": 1, "sector": "bank", "staff": 100} | dict.fromkeys(["form", "wages", "social", "rent", "costs"])
    result = edit_with_model([record])
    assert result.unresolved == 0
    assert result.edited["wages"][0] == pytest.approx(100 * np.exp(4.7), rel=0.2)


def test_edit_and_fit_give_same_model(tmp_path):
    result = editrules.edit(simulate_firms(600, 1), RULES, effort=0.3)
    result.write(tmp_path)
    assert result.model.to_bytes() == get_fitted_model().to_bytes() == (tmp_path / "model.editrules").read_bytes()


def test_saved_model_gives_identical_result(tmp_path):
    get_fitted_model().save(tmp_path / "model")
    late_batch = simulate_firms(40, 3)
    edit_with_model(late_batch).write(tmp_path / "kept")
    result = edit_with_model(late_batch, model=tmp_path / "model", threads=1)
    result.write(tmp_path / "loaded")
    assert read_result_files(tmp_path / "kept") == read_result_files(tmp_path / "loaded")
    assert result.summary["input_hashes"]["model"] == get_fitted_model().digest
    assert result.model.rules.rules[0].clauses == editrules.load_rules(RULES).rules[0].clauses


def test_column_order_and_case_ignored():
    late_batch = simulate_firms(20, 4)
    other = late_batch.select(reversed(late_batch.columns)).rename(str.upper)
    assert edit_with_model(other).edited["WAGES"].to_list() == edit_with_model(late_batch).edited["wages"].to_list()


def test_unseen_category_kept_only_if_allowed():
    late_batch = simulate_firms(4, 5, error_rate=1)
    late_batch = late_batch.with_columns(
        wages=pl.when(pl.col("id") > 0).then("wages").otherwise(compute_true_wages(late_batch))
    )
    late_batch = late_batch.with_columns(form=pl.Series(["coop", "ltdd", None, "plc"]), sector=pl.lit("mine"))
    result = edit_with_model(late_batch)
    assert result.edited["form"].to_list() == ["coop", "ltd", "ltd", "plc"]
    assert compute_repair_rate(result, late_batch) == 1


def test_extra_decimals_preserved():
    late_batch = simulate_firms(30, 6, error_rate=0.3).with_columns(pl.col("rent") + 0.25, pl.col("costs") + 0.25)
    result = edit_with_model(late_batch.with_columns(social=pl.when(pl.col("id") > 0).then("social")))
    assert result.unresolved == 0
    assert (result.edited["wages"] == compute_true_wages(late_batch))[1:].all()
    assert result.edited["rent"].equals(late_batch["rent"])
    assert not any("unlike" in warning for warning in result.summary["warnings"])


def test_unrounded_floats_get_tolerance():
    late_batch = simulate_firms(20, 6, error_rate=0.3).with_columns(pl.col("rent") + 1 / 3, pl.col("costs") + 1 / 3)
    result = edit_with_model(late_batch)
    assert result.unresolved == 0
    assert np.isclose(result.edited["wages"], compute_true_wages(late_batch), rtol=0.01).mean() > 0.9


def test_fewer_decimals_use_model_grid():
    model = editrules.fit(
        simulate_firms(200, 1).with_columns(pl.col("wages", "social", "rent", "costs") / 10), RULES, effort=0.1
    )
    record = {"id": 1, "sector": "farm", "staff": 10, "form": "ltd", "wages": 33, "social": 7, "rent": 15, "costs": 550}
    result = edit_with_model([record], model=model)
    assert result.changes.select("field", "edited").rows() == [("costs", "55")]
    assert result.summary["fields"][1]["decimals"] == 1


@pytest.mark.parametrize("absent", [["sector"], ["staff"], ["sector", "staff"]])
def test_absent_predictors_integrated_out_with_warning(absent):
    late_batch = simulate_firms(60, 7, error_rate=0.5)
    result = edit_with_model(late_batch.drop(absent))
    assert compute_repair_rate(result, late_batch) > 0.95
    assert any(all(name in warning for name in absent) for warning in result.summary["warnings"])
    assert result.summary["predictors"]["ignored"] == dict.fromkeys(absent, "absent")


def test_previous_period_optional_per_record():
    rng = np.random.default_rng(0)
    previous = pl.DataFrame({"id": range(301), "x": np.rint(np.exp(rng.normal(7, 1, 301)))})
    current = previous.with_columns(x=(pl.col("x") * np.exp(rng.normal(0, 0.05, 301))).round())
    model = editrules.fit(current[:300], "x >= 0", previous=previous, effort=0.2)
    result = edit_with_model([{"id": 300, "x": None}, {"id": 999, "x": None}], model=model, previous=previous)
    assert result.edited["x"][0] == pytest.approx(previous["x"][300], rel=0.2)
    assert 50 < result.edited["x"][1] < 20_000
    assert "fitted with earlier periods" in "".join(
        edit_with_model([{"id": 300, "x": None}], model=model).summary["warnings"]
    )


def test_model_without_rules_imputes_negative_values():
    x = np.random.default_rng(0).normal(0, 100, 300).round()
    model = editrules.fit(pl.DataFrame({"x": x, "y": x + np.arange(300) % 7}), effort=0.2)
    assert edit_with_model([{"x": -150.5, "y": None}], model=model).edited["y"][0] == pytest.approx(-147, abs=30)


def test_more_imputations_than_stored_draws():
    late_batch = simulate_firms(2, 8).with_columns(rent=None, costs=None)
    assert editrules.edit(late_batch, model=get_fitted_model(), imputations=45).imputations["rent"].n_unique() > 45


def test_minimum_change_with_stored_model():
    assert edit_with_model(simulate_firms(5, 9, error_rate=1), method="minimum-change").summary["cells"]["changed"] == 5


def test_different_soft_rules_accepted():
    rules = RULES.replace("sum:", "balance:") + "soft small: staff < 0"
    assert edit_with_model(simulate_firms(3, 2), rules).summary["records"]["failing_soft_rules"] == 3


@pytest.mark.parametrize(
    ("transform", "arguments", "message"),
    [
        (lambda late_batch: late_batch, {"rules": RULES + "rent <= 5"}, "not fitted under rule 'rule_7'"),
        (
            lambda late_batch: late_batch,
            {"rules": RULES.replace("rent >= 0", "")},
            r"also needs rule 'rule_4' \(rent >= 0\)",
        ),
        (lambda late_batch: late_batch, {"tolerance": 1}, "'tolerance' is fixed by the model"),
        (lambda late_batch: late_batch, {"by": "sector"}, "'by' is fixed by the model"),
        (lambda late_batch: late_batch.drop("rent"), {}, "no column 'rent', which the model edits"),
        (lambda late_batch: late_batch.with_columns(rent=pl.lit("some")), {}, "row 1, column 'rent' is not a number"),
        (lambda late_batch: late_batch, {"model": 7}, "must be a Model or the path"),
    ],
)
def test_incompatible_input_rejected(transform, arguments, message):
    with pytest.raises(InputError, match=message):
        edit_with_model(transform(simulate_firms(3, 2)), **arguments)


def test_stored_missing_codes_apply():
    model = editrules.fit(simulate_firms(100, 1), RULES, missing="-9", effort=0.1)
    result = edit_with_model(simulate_firms(1, 2, error_rate=0).with_columns(rent=-9), model=model)
    assert result.summary["cells"]["filled"] == 1


def test_model_with_max_chains_loads(tmp_path):
    editrules.fit(simulate_firms(20, 1), RULES, chains=32, effort=0.1).save(tmp_path / "model")
    assert len(editrules.load_model(tmp_path / "model").header.component_counts) == 32


def test_unseen_trusted_zero_does_not_determine_component():
    def simulate_two_clusters(record_count, seed):
        rng = np.random.default_rng(seed)
        a, b = np.exp(np.where(np.arange(record_count) % 2, 5, 9) + rng.normal(0, 0.2, (2, record_count))).astype(int)
        return pl.DataFrame({"id": range(record_count), "a": a, "b": b, "c": rng.integers(50, 150, record_count)})

    model = editrules.fit(simulate_two_clusters(600, 1), "a >= 0\nb >= 0\nc >= 0", effort=0.3)
    late_batch = simulate_two_clusters(40, 2).with_columns(c=0)
    result = edit_with_model(late_batch.with_columns(b=None), model=model, trusted=["a", "c"], imputations=20)
    imputed = result.imputations.join(late_batch, on="id", suffix="_true")
    assert (np.abs(np.log(imputed["b"] / imputed["b_true"]).to_numpy()) > 1.5).mean() < 0.02


def test_dates_after_fitted_period_refused():
    def build_table(start):
        days = np.datetime64(start) + np.arange(60) % 28
        return pl.DataFrame({"day": [None, *days.astype(str).tolist()]})

    model = editrules.fit(build_table("2024-01-01"), "is_date(day)", effort=0.2)

    assert editrules.edit(build_table("2024-01-02"), model=model).edited["day"][0].startswith("202")
    with pytest.raises(editrules.InputError, match="Most dates in 'day' are later"):
        editrules.edit(build_table("2025-01-01"), model=model)
