from functools import cache

import numpy as np
import polars as pl
import pytest

import editrules
from editrules.persistence.histograms import build_histogram
from editrules.sampler import chains, settings
from tests.persistence.population import RULES, simulate_firms

OUTLIER = {"staff": 3, "wages": 7_654_321, "social": 12, "rent": 3_456_789, "costs": 11_111_122}


@cache
def fit_model_with_outlier():
    table = simulate_firms(401, 1, error_rate=0)
    is_first = pl.col("id") == 0
    confidential_values = OUTLIER | {"sector": "sole-smelter"}
    table = table.with_columns(
        pl.when(is_first).then(pl.lit(value)).otherwise(name).alias(name) for name, value in confidential_values.items()
    )
    table = table.with_columns(
        form=pl.when(pl.col("id") == 1).then(pl.lit("typed-once")).otherwise("form"),
        grant=pl.when(is_first).then(4_567),
    )
    return table, editrules.fit(table, RULES + "grant >= 0", predictors=["sector", "staff"], effort=0.3)


def test_rare_categories_suppressed_unless_named_by_rule():
    content = fit_model_with_outlier()[1].to_bytes()
    assert b"sole-smelter" not in content and b"typed-once" not in content
    assert b"coop" in content and b"bank" in content


def test_no_component_centered_on_single_record():
    model = fit_model_with_outlier()[1]
    names = [field.name for field in model.header.fields]
    wages, grant = (model.header.dimension_columns.index(names.index(name)) for name in ("wages", "grant"))
    means = np.concatenate(
        [model.arrays[f"{chain}/mean"].reshape(-1, len(model.header.dimension_columns)) for chain in range(4)]
    )
    assert means[:, wages].max() < np.log(OUTLIER["wages"]) - 3
    assert np.exp(means[:, grant]) == pytest.approx(10_000)


def test_batch_statistics_mask_values_and_extremes():
    table, model = fit_model_with_outlier()
    wages = [field.name for field in model.header.fields].index("wages")
    stored_values = [
        np.exp(model.arrays["usual"][wages]),
        np.exp(model.arrays["typical"][wages]),
        *model.arrays["cuts"][wages, 0],
    ]
    assert not np.isclose(np.array(stored_values)[:, None], table["wages"].to_numpy(), rtol=1e-9).any()
    values = table["wages"].to_numpy().astype(float)
    other = np.where(values == OUTLIER["wages"], 1_234_567, values)
    assert (build_histogram(other) == model.arrays["histogram"][wages]).all()


def test_save_rejects_too_few_records(tmp_path):
    with pytest.raises(editrules.InputError, match="at least 10 records"):
        editrules.fit(simulate_firms(9, 1), RULES)
    result = editrules.edit(simulate_firms(2, 1, error_rate=0), RULES, effort=0.1)
    with pytest.raises(editrules.InputError, match="at least 10 records"):
        result.model.save(tmp_path / "model")
    result.write(tmp_path)
    assert editrules.load_model(tmp_path / "model.editrules").header.record_count == 2


def test_rare_probabilities_equal_across_components():
    model = fit_model_with_outlier()[1]
    names = [field.name for field in model.header.fields]
    grant, form = model.header.dimension_columns.index(names.index("grant")), names.index("form")
    coop = model.header.level_offsets[form] + model.header.fields[form].categories.index("coop")
    for chain in range(4):
        assert not np.ptp(model.arrays[f"{chain}/sign"][:, :, grant], axis=1).any()
        assert not np.ptp(model.arrays[f"{chain}/code"][:, :, coop], axis=1).any()


def test_sparse_field_count_ignores_excluded_records():
    table = simulate_firms(100, 1, error_rate=0).with_columns(
        grant=pl.when(pl.col("id") < 10).then(4_567 + pl.col("id"))
    )
    cells = [{"id": record_id, "field": "*", "mark": "excluded"} for record_id in range(1, 10)]
    model = editrules.fit(table, RULES + "grant >= 0", cells=cells, effort=0.1)
    grant = model.header.dimension_columns.index([field.name for field in model.header.fields].index("grant"))
    assert np.exp(model.arrays["0/mean"][..., grant]) == pytest.approx(10_000)


def test_field_deduced_from_balance_is_not_sparse():
    table = simulate_firms(100, 1, error_rate=0).with_columns(social=pl.when(pl.col("id") < 2).then("social"))
    model = editrules.fit(table, RULES, effort=0.1)
    social = model.score(simulate_firms(1, 2, error_rate=0).drop("social", "costs")).records[0].fields["social"]
    assert int(social.upper) < 3 * int(social.lower)


def test_rare_values_counted_in_fitted_sample(monkeypatch):
    sample_rows, samples = chains.sample_rows, []

    def record_sample(*arguments):
        samples.append(sample_rows(*arguments))
        return samples[-1]

    def fit_with_rare_values(rows):
        is_rare = np.isin(np.arange(len(table)), rows)
        columns = {"bonus": pl.Series(is_rare * 4_567), "sector": pl.Series(np.where(is_rare, "mine", table["sector"]))}
        return editrules.fit(table.with_columns(**columns), RULES + "grant >= 0\nbonus >= 0", by="sector", effort=0.1)

    monkeypatch.setattr(settings, "MAX_FIT_RECORDS", 100)
    monkeypatch.setattr(chains, "sample_rows", record_sample)
    # `grant` is mostly missing, so the sample is topped up beyond 100 records.
    table = simulate_firms(600, 1, error_rate=0).with_columns(grant=pl.when(pl.col("id") % 8 == 0).then("staff"))
    fit_with_rare_values([])
    unsampled_rows = np.setdiff1d(np.arange(600), samples[0])

    model = fit_with_rare_values([*samples[0][:4], *unsampled_rows[::3]])

    assert len(samples[0]) > 100 and np.array_equal(*samples)
    header = model.header
    bonus = header.dimension_columns.index([field.name for field in header.fields].index("bonus"))
    assert np.exp(model.arrays["0/mean"][..., bonus]) == pytest.approx(10_000)
    mine = header.level_offsets[len(header.fields)] + header.predictors[0].categories.index("mine")
    assert not np.ptp(model.arrays["0/code"][:, :, mine], axis=1).any()


def fit_with_one_grant(grant, loss=-300):
    """Only one of the large firms has a grant, and they form a component and a category of their own."""
    rng, is_large = np.random.default_rng(0), np.arange(200) < 60
    sales = np.exp(rng.normal(np.where(is_large, 12, 5), 0.3)).round()
    grants = np.where(is_large, 0, np.exp(rng.normal(4, 0.3, 200)).round())
    profit = rng.normal(0, 50, 200).round()
    grants[0], profit[0] = grant, loss
    table = pl.DataFrame({"sales": sales, "costs": (sales * rng.uniform(0.5, 0.9, 200)).round(), "grant": grants})
    table = table.with_columns(profit=profit, size=np.where(is_large, "large", "small"))
    return editrules.fit(table, "sales >= costs\ngrant >= 0", impute="profit", by="size", effort=0.3, passing="keep")


def test_one_record_does_not_set_mean_of_sparse_field():
    def compute_imputed_log_grant(model):
        sales, grant = (model.header.dimension_columns.index(index) for index in (0, 2))
        level = model.header.level_offsets[len(model.header.fields)]
        level += model.header.predictors[0].categories.index("large")
        log_grants = []
        for chain in range(4):
            means = model.arrays[f"{chain}/mean"] + model.arrays[f"{chain}/effect"][:, level, None]
            weights = model.arrays[f"{chain}/weight"] * (means[..., sales] > 10)
            log_grants.append(np.average(means[..., grant], weights=weights))
        return np.mean(log_grants)

    small, large = (compute_imputed_log_grant(fit_with_one_grant(grant)) for grant in (20, 20_000))

    assert abs(large - small) < 0.3


def test_largest_loss_sets_neither_offset_nor_size_model():
    first, second = (fit_with_one_grant(50, loss) for loss in (-300, -3_000))

    assert first.header.fields[3].offset == second.header.fields[3].offset > 0
    assert np.array_equal(first.arrays["size_model"], second.arrays["size_model"])


@pytest.mark.parametrize(("count", "expected"), [(2, []), (5, [777_777])])
def test_rare_placeholder_not_stored(count, expected):
    table = simulate_firms(200, 1, error_rate=0).with_columns(
        staff=pl.when(pl.col("id") < count).then(777_777).otherwise("staff")
    )

    model = editrules.fit(table, RULES + "staff >= 0", effort=0.1)

    assert [pattern.constant for pattern in model.header.patterns] == expected
