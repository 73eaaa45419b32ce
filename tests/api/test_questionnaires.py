"""A routed survey through editing, estimation, stored models, scoring and evaluation."""

import polars as pl
import pytest

import editrules
from tests.api.labour_survey import RULES, SECTION, build_report

CODES = {"missing": ["-9"], "not_applicable": ["-8"]}


@pytest.fixture(scope="module")
def survey():
    truth, reported = build_report("-8", "-9")
    return truth, reported, editrules.edit(reported, RULES, imputations=8, effort=0.5, **CODES)


def assert_follows_routing(table, skip_code):
    table = table.with_columns(pl.col(SECTION).cast(pl.String))
    for name in SECTION:
        applies = (table["job"] == "yes") & (
            table["hours"].cast(pl.Int64).fill_null(0) < 30 if name == "reason" else True
        )
        assert (table[name].ne_missing(pl.Series([skip_code], dtype=pl.String)) == applies).all(), name
        assert table[name].filter(applies).null_count() == 0


def select_imputed(table, reported, name):
    values = table.filter(pl.col("id").is_in(reported.filter(pl.col(name) == "-9")["id"].to_list()))[name].cast(
        pl.String
    )
    return values.filter(values != "-8")


def test_outputs_follow_routing_and_filters_are_repaired(survey):
    truth, reported, result = survey

    assert result.unresolved == 0
    assert_follows_routing(result.edited, "-8")
    assert_follows_routing(result.imputations, "-8")
    assert (reported["job"] != truth["job"]).sum() > 20
    assert (result.edited["job"] != truth["job"]).sum() <= 1
    assert editrules.check(RULES, result.edited.drop("edit_status"), **CODES).data.passed == len(truth)


def test_imputations_have_spikes_valid_dates_and_ordered_levels(survey):
    truth, reported, result = survey
    imputations = result.imputations
    top_coded_fraction = (select_imputed(truth, reported, "pay") == "6000").mean()

    assert (select_imputed(imputations, reported, "hours") == "40").mean() == pytest.approx(0.41, abs=0.1)
    assert (select_imputed(imputations, reported, "pay") == "6000").mean() == pytest.approx(
        top_coded_fraction, abs=0.04
    )
    assert (select_imputed(imputations, reported, "bonus") == "0").mean() == pytest.approx(0.5, abs=0.1)
    assert select_imputed(imputations, reported, "start").str.to_date("%d/%m/%Y").dt.year().is_between(1940, 2024).all()
    imputed = imputations.filter(pl.col("id").is_in(reported.filter(mood="-9")["id"].to_list()), job="yes")
    rates = dict(imputed.group_by("mood").agg((pl.col("pay") / pl.col("hours")).mean()).iter_rows())
    assert rates["bad"] < rates["poor"] < rates["fair"] < rates["good"] < rates["great"]


def test_estimates_cover_only_applicable_records(survey, tmp_path):
    truth, _, result = survey
    result.write(tmp_path)
    hours = truth.filter(job="yes")["hours"].cast(pl.Int64)

    table = editrules.estimate(
        tmp_path, total=["hours"], mean=["hours"], share=["reason"], linear=["mood ~ log(pay) + log(hours)"]
    ).table

    estimates = {(row["statistic"], row["term"]): row["estimate"] for row in table.iter_rows(named=True)}
    assert estimates["total", None] == pytest.approx(hours.sum(), rel=0.02)
    assert estimates["mean", None] == pytest.approx(hours.mean(), rel=0.02)
    assert estimates["share", "care"] + estimates["share", "study"] == pytest.approx(1)
    assert estimates["linear", "log(pay)"] > 1.5
    assert "start" not in editrules.estimate(result).table["of"]
    field = next(field for field in result.summary["fields"] if field["name"] == "hours")
    assert field["edited_total"] == pytest.approx(hours.sum(), rel=0.02)
    assert field["not_applicable"] == pytest.approx(len(truth) - len(hours), abs=1)


def test_stored_model_routes_later_batches_and_scores(survey, tmp_path):
    survey[2].model.save(tmp_path / "model")
    model = editrules.load_model(tmp_path / "model")
    truth, reported = build_report("-8", "-9", record_count=300, seed=1)
    answers = {"hours": 40, "pay": 3500, "bonus": 0, "start": "01/02/2020", "mood": "fair", "reason": -8}
    skipped = dict.fromkeys(SECTION, -8)

    later = editrules.edit(reported, model=model)
    wrong_filter, stray_answer, clean = model.score(
        [
            {"age": 40, "job": "no"} | answers,
            {"age": 75, "job": "no"} | skipped | {"bonus": 0},
            {"age": 75, "job": "no"} | skipped,
        ]
    ).records

    assert_follows_routing(later.imputations, "-8")
    assert (later.edited["job"] != truth["job"]).sum() <= 1
    assert (select_imputed(later.imputations, reported, "hours") == "40").mean() > 0.25
    assert (wrong_filter.fields["job"].edited, wrong_filter.fields["start"].edited) == ("yes", "01/02/2020")
    assert (stray_answer.fields["bonus"].edited, stray_answer.fields["bonus"].reason) == ("-8", "not applicable")
    assert clean.status == "unchanged" and clean.fields["mood"].edited == "-8"


@pytest.mark.parametrize("method", ["bayes", "minimum-change"])
def test_blank_means_not_applicable_by_default(method, tmp_path):
    truth, reported = build_report(record_count=300)

    result = editrules.edit(reported, RULES, effort=0.3, method=method, format="parquet")
    result.write(tmp_path)

    assert result.unresolved == 0
    assert_follows_routing(pl.read_parquet(tmp_path / "imputations.parquet"), None)
    is_skipped = (truth["job"] == "no") & (reported["job"] == "no")
    assert (result.edited.filter(is_skipped)["edit_status"] == "unchanged").all()
    assert (result.edited.filter(truth["job"] == "yes")["job"] == "yes").mean() > 0.99


def test_blank_section_is_evidence_about_a_missing_filter():
    truth, reported = build_report()
    is_missing = pl.col("id") % 5 == 0

    result = editrules.edit(reported.with_columns(job=pl.when(~is_missing).then(truth["job"])), RULES, effort=0.3)

    jobless_ids = truth.filter(is_missing, job="no")["id"].to_list()
    assert (result.imputations.filter(pl.col("id").is_in(jobless_ids))["job"] == "no").mean() > 0.85


def test_filter_in_a_balance_routes_its_parts():
    rows = [(0, None, None) if index % 3 == 0 else (30 + 3 * index, 10 + index, 20 + 2 * index) for index in range(90)]
    rows[1], rows[2], rows[3] = (33, None, 22), (0, 12, 24), (None, None, None)
    table = pl.DataFrame(rows, ["costs", "wages", "rent"], orient="row")

    result = editrules.edit(table, "applies wages, rent if costs > 0\ncosts == wages + rent\nwages >= 0\nrent >= 0")

    assert result.edited.drop("id", "edit_status").rows()[:3] == [(0, None, None), (33, 11, 22), (36, 12, 24)]
    assert (result.imputations["wages"].is_null() == (result.imputations["costs"] == 0)).all()


def test_invalid_date_is_replaced():
    days = [f"2024{month:02}{day:02}" for month in range(1, 7) for day in range(1, 29, 3)]
    table = pl.DataFrame({"day": ["20240231", *days]})

    result = editrules.edit(table, 'is_date(day, "%Y%m%d")', effort=0.3)

    assert result.changes.select("reported", "reason").rows() == [("20240231", "not a valid date")]
    assert result.edited["day"].str.to_date("%Y%m%d").dt.year().is_between(2023, 2024).all()


def test_evaluation_keeps_the_routing():
    truth, _ = build_report("-8", record_count=300)

    evaluation = editrules.evaluate(truth, RULES, effort=0.3, not_applicable=["-8"])

    assert (evaluation.sound_records, evaluation.unresolved_records) == (300, 0)
    assert evaluation.failing_records > 0


def test_blanks_that_stay_blank_add_no_expected_error():
    table = pl.DataFrame({"job": ["yes", "no"] * 40, "dues": [None if row % 2 else 50 + row for row in range(80)]})
    result = editrules.edit(table, "dues >= 0", effort=0.1)
    assert result.summary["suggested_rules"]
    assert result.review.filter(pl.col("id").cast(pl.Int64) % 2 == 0)["score"].to_list() == [0] * 40
