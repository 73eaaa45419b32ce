"""Editing with earlier periods: nonresponse, errors that only history shows, and rules on history and strata."""

import numpy as np
import polars as pl
import pytest

import editrules
from editrules.inputs.prepare import prepare_batch
from tests.api.short_edit import run_short_edit
from tests.panel import FIELDS, RULES, blank_records, compute_log_error, simulate_panel, update_records

PREVIOUS, TRUTH = simulate_panel()
NONRESPONDENTS, BIRTHS, COPIED = range(60), [0, 1, 298, 299], range(100, 112)
SMALL_FIRM, OTHER_SMALL_FIRM = TRUTH[120:290].filter(pl.col("b") > 0).sort("total")["id"][[8, 9]]


@pytest.fixture(scope="module")
def result():
    data = update_records(blank_records(TRUTH, NONRESPONDENTS), COPIED, a=PREVIOUS["a"])
    data = update_records(data, [SMALL_FIRM], **{name: pl.col(name) * 1000 + 7 * (name != "b") for name in FIELDS[:3]})
    data = update_records(data, [OTHER_SMALL_FIRM], staff=pl.col("staff") * 1000)
    previous = pl.concat([PREVIOUS.filter(~pl.col("id").is_in(BIRTHS)), PREVIOUS[:3].with_columns(pl.col("id") + 900)])
    return editrules.edit(data, RULES, previous=previous.reverse(), imputations=20, effort=0.5)


def test_nonrespondent_follows_its_history(result):
    edited, truth, previous = (table[2:60] for table in (result.edited, TRUTH, PREVIOUS))
    assert compute_log_error(edited["a"], truth["a"]) < 1.1 * compute_log_error(previous["a"] * np.exp(0.1), truth["a"])
    assert ((edited["b"] == 0) == (previous["b"] == 0)).all()
    assert (edited["form"] == previous["form"]).mean() > 0.95
    assert (edited["total"] == edited["a"] + edited["b"]).all() and not result.unresolved


def test_imputations_of_nonrespondents_cover_truth(result):
    imputed = result.imputations["total"].to_numpy().reshape(20, -1)[:, 2:60]
    truth = TRUTH["total"].to_numpy()[2:60]
    assert 0.8 < np.mean((imputed.min(0) <= truth) & (truth <= imputed.max(0))) < 0.99
    assert abs(imputed.sum(1).mean() - truth.sum()) < 2.5 * imputed.sum(1).std() < 0.15 * truth.sum()


def test_birth_is_imputed_from_other_records(result):
    assert result.imputations.filter(id=0)["a"].log().std() > 0.8


def test_nonrespondents_are_marked_in_every_output(result):
    for table in result.edited, result.review, result.imputations.filter(imputation=3):
        assert sorted(table.filter("unit_nonresponse")["id"]) == list(NONRESPONDENTS)
    assert set(result.changes.filter(pl.col("id") < 60)["reason"]) == {"imputed: unit nonresponse"}
    assert result.summary["records"]["unit_nonresponse"] == 60
    assert "4 births, 3 deaths. Unit nonresponse, imputed whole: 60 records" in result.report


def test_history_reveals_errors_in_passing_records(result):
    for record in SMALL_FIRM, OTHER_SMALL_FIRM:
        assert result.edited.select(TRUTH.columns).row(record) == TRUTH.row(record)
    assert set(result.changes.filter(pl.col("id") >= 60)["id"]) <= {SMALL_FIRM, OTHER_SMALL_FIRM, *COPIED}


def test_value_copied_forward_is_recognised(result):
    changes = result.changes.filter(pl.col("id").is_in(list(COPIED)))
    assert changes["field"].to_list() == ["a"] * len(COPIED)
    assert changes["reason"].str.starts_with("copied from the previous period").all()


def test_record_copied_whole_is_flagged_and_kept():
    rows = PREVIOUS.filter(pl.col("b") > 0)["id"][:12]
    data = update_records(TRUTH, rows, **{name: PREVIOUS[name] for name in FIELDS})
    result = run_short_edit(data, RULES, previous=PREVIOUS, effort=0.5)
    assert result.changes.is_empty()
    assert result.review.filter(pl.col("id").is_in(rows.implode()))["probability"].median() > 0.5


def test_history_in_wrong_unit_changes_nothing():
    previous = update_records(PREVIOUS, [5], **{name: pl.col(name) * 1000 for name in FIELDS[:3]})
    previous = update_records(previous, [6], a=pl.col("a") * 1000)
    assert run_short_edit(TRUTH, RULES, previous=previous).changes.is_empty()


def test_review_list_ranks_by_effect_on_change():
    largest = TRUTH["total"].arg_max()
    data = update_records(TRUTH, [largest], a=pl.col("a") + pl.col("total"), total=2 * pl.col("total"))
    result = run_short_edit(data, RULES, previous=PREVIOUS, review_order="change", passing="keep", effort=0.1)
    assert result.review["id"][0] == largest and result.review["change_effect"].is_sorted(descending=True)
    (total,) = (field for field in result.summary["history"]["change"] if field["field"] == "total")
    assert total["growth"] == pytest.approx(data["total"].sum() / PREVIOUS["total"].sum() - 1, abs=1e-5)
    contribution = (data["total"] - PREVIOUS["total"])[largest] / PREVIOUS["total"].sum()
    assert total["drivers"][0] == {"id": str(largest), "contribution": round(contribution, 5), "value": "kept"}
    assert f"{100 * contribution:+.2f} points" in result.report


def test_result_as_history_counts_imputed_cells_for_less(result, tmp_path):
    result.write(tmp_path)
    for previous in result, tmp_path, tmp_path / "edited.csv":
        prepared = prepare_batch(TRUTH, RULES, [PREVIOUS, previous], None, editrules.Options())
        history = prepared.model_data.history
        assert history.earlier.unreliability[0, :60].min() == 1 and history.earlier.unreliability[0, 60:100].max() < 0.9
        assert np.array_equal(history.earlier.values[1, :, 0], PREVIOUS["a"])
        scales = history.compute_forecast(np.arange(100)).scale[:, 0]
        assert np.median(scales[:60]) > 1.2 * np.median(scales[60:])


def test_hard_rule_on_history_holds_and_is_undecided_for_birth():
    data = update_records(
        blank_records(TRUTH[:120], [0, 1]), [2, 3], a=5 * pl.col("a"), total=4 * pl.col("a") + pl.col("total")
    )
    rules = f"{RULES}\ngrowth: a <= 2 * previous(a)\nsoft stable: form == previous(form)"
    result = run_short_edit(data, rules, previous=PREVIOUS.filter(~pl.col("id").is_in([0, 2])))
    assert not result.unresolved and set(result.changes["id"]) == {0, 1, 3}
    assert "previous(a)" not in result.changes["field"]
    for table in result.edited, result.imputations:
        assert (table["a"] <= 2 * table["previous(a)"]).all()
        assert set(table.filter(pl.col("previous(a)").is_null())["id"]) == {0, 2}
    counts = {rule["name"]: (rule["fail"], rule["undecided"]) for rule in result.summary["rules"]}
    assert (counts["growth"], counts["stable"]) == ((1, 3), (0, 3))
    assert "previous(a)" not in editrules.estimate(result).table["of"]
    record = data.row(3, named=True)
    scores = result.model.score([record, record], previous=[PREVIOUS.row(3, named=True), None]).records
    assert [[rule.name for rule in score.failed_rules] for score in scores] == [["growth"], []]


def test_routed_ordinal_and_date_fields_follow_history():
    rules = "applies b if form != 'sole'\nb >= 0\nform in ['sole', 'company', 'trust']\nis_date(opened)"
    rules += "\nis_ordinal(size, c('small', 'medium', 'large'))"
    previous, truth = (
        period[:150].select(
            "id",
            "form",
            b=pl.when(pl.col("form") != "sole").then("a"),
            size=pl.Series(["small", "medium", "large"] * 50),
            opened=(pl.date(2000, 1, 1) + pl.duration(days=pl.col("id") * 37)).cast(pl.String),
        )
        for period in (PREVIOUS, TRUTH)
    )
    result = run_short_edit(blank_records(truth, range(20), truth.columns[1:]), rules, previous=previous)
    edited, truth = result.edited[:20], truth[:20]
    assert edited.select("form", "size", "opened").equals(truth.select("form", "size", "opened"))
    assert compute_log_error(edited["b"].drop_nulls(), truth["b"].drop_nulls()) < 0.1


def test_stratum_column_is_never_changed():
    rules = "form,rule\nsole,staff <= 20\n,staff >= 1\n,total == a + b\n"
    result = run_short_edit(TRUTH[:100], rules, effort=0.1)
    assert set(result.changes["field"]) == {"staff"}
    assert result.changes["id"].equals(TRUTH[:100].filter(pl.col("staff") > 20, form="sole")["id"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rules": "a <= previous(a)"}, "Give the earlier periods as 'previous'"),
        ({"review_order": "change"}, "give the previous period"),
        ({"previous": PREVIOUS.with_columns(pl.col("id") + 295)}, "shares only 5 ids with the data's 300 records"),
        ({"previous": pl.concat([PREVIOUS, PREVIOUS[:1]])}, "previous period's file: Duplicate id: row 301"),
        ({"previous": PREVIOUS.select("id", other="a")}, "shares no edited field"),
        ({"previous": [PREVIOUS] * 61}, "the limit is 60"),
    ],
)
def test_invalid_history_is_rejected(options, message):
    with pytest.raises(editrules.InputError, match=message):
        editrules.edit(TRUTH, **{"rules": RULES} | options)


@pytest.mark.parametrize("count", [2, 6])
@pytest.mark.parametrize("method", ["bayes", "minimum-change"])
def test_tiny_batch_with_changed_columns(count, method):
    data = blank_records(TRUTH[:count], [0], ["a", "total"])
    result = run_short_edit(data, RULES, previous=PREVIOUS.drop("staff"), method=method)
    assert not result.unresolved and result.edited["a"][0] == pytest.approx(TRUTH["a"][0], rel=0.7)
    assert any("without history: 'staff'" in warning for warning in result.summary["warnings"])


def test_nonrespondent_may_have_a_section_that_a_trusted_filter_skips():
    rng = np.random.default_rng(0)
    sales, is_trader = rng.lognormal(8, 1, 120).round(), np.arange(120) % 2 == 0
    previous = pl.DataFrame(
        {
            "id": range(120),
            "sector": np.where(is_trader, "trade", "services"),
            "sales": sales,
            "stock": np.where(is_trader, (sales * rng.uniform(0.1, 0.3, 120)).round(), np.nan),
        }
    ).fill_nan(None)
    growth = pl.Series(rng.uniform(1, 1.1, 120))
    table = previous.with_columns(pl.when(pl.col("id") >= 4).then((pl.col("sales", "stock") * growth).round()))
    rules = 'sales >= 0; stock >= 0; applies stock if sector == "trade"'

    edited = editrules.edit(table, rules, previous=previous, trusted=["sector"], effort=0.2).edited

    assert edited["unit_nonresponse"].arg_true().to_list() == [0, 1, 2, 3]
    assert (edited["stock"].is_null().to_numpy() == ~is_trader).all()
    assert edited["sales"][:4].to_numpy() == pytest.approx(1.05 * sales[:4], rel=0.1)


def test_unusual_pair_that_history_confirms_is_not_swapped():
    rng = np.random.default_rng(6)
    size = rng.lognormal(5, 1, 400)
    factors = np.tile([1.0, 50, 2, 3], (400, 1)) * rng.lognormal(0, 0.1, (400, 4))
    factors[0, :2] = 50, 1

    def build_period():
        a, b, c, d = np.rint(size[:, None] * factors * rng.lognormal(0, 0.05, (400, 4))).T
        return pl.DataFrame({"id": range(400), "a": a, "b": b, "c": c, "d": d, "t": c + d})

    previous, truth = build_period(), build_period()
    data = update_records(truth, [0], t=pl.col("t") * 10)

    result = editrules.edit(data, "a >= 0\nb >= 0\nc >= 0\nd >= 0\nt == c + d", previous=previous, effort=0.5)

    assert result.edited.select(truth.columns).row(0) == truth.row(0)
    assert result.error_probabilities.select("a", "b").row(0) == (0, 0)
