import numpy as np
import pandas as pd
import pytest
from scipy import stats

import editrules
from editrules import InputError

ROWS = [{"estimate": value, "variance": variance} for value, variance in ((1, 1), (2, 2), (3, 3))]


def test_rubins_rules_with_small_sample_df():
    [large], [small] = (editrules.pool(ROWS, **options).table.to_dicts() for options in ({}, {"df": 9}))
    assert (large["estimate"], large["within"], large["between"]) == (2, 2, 1)
    assert large["variance_from_imputation"] == pytest.approx(0.4)
    assert large["df"] == pytest.approx(2 / 0.4**2)
    assert large["upper"] == pytest.approx(2 + stats.t.ppf(0.975, 12.5) * (10 / 3) ** 0.5)
    assert small["df"] == pytest.approx(1 / (1 / 12.5 + 1 / (10 / 12 * 9 * 0.6)))


def test_df_without_sampling_variance():
    assert editrules.pool([row | {"variance": 0} for row in ROWS], df=50).table["df"][0] == 2


def test_other_columns_identify_quantities():
    columns = {"imputation": [1, 1, 2, 2], "id": list("baab"), "estimate": [1, 5, 7, 1], "std.error": 2, "df": np.inf}
    pooled = editrules.pool(pd.DataFrame(columns))
    assert pooled.table[["id", "estimate", "within"]].to_numpy().tolist() == [["b", 1, 4], ["a", 6, 4]]
    assert pooled.as_json()["estimates"][0]["df"] is None


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (ROWS[:1], "two or more"),
        ([{"estimate": 1}] * 2, "either 'variance'"),
        ([*ROWS, {"estimate": 1, "variance": -77}], "row 4, column 'variance'"),
        ([row | {"imputation": 1} for row in ROWS], "same imputation twice"),
    ],
)
def test_invalid_table_is_rejected(rows, message):
    with pytest.raises(InputError, match=message):
        editrules.pool(rows)


def test_tidy_table_with_row_names_and_extra_statistics(tmp_path):
    (tmp_path / "tidy.csv").write_text(
        '"","term","year","estimate","std.error","robust.se","statistic","wald"\n'
        '"1","age",2023,1,0.5,2,Inf,3.51\n"2","age",2024,5,0.5,3,1,3.52\n'
        '"3","age",2023,3,0.5,2,2,3.53\n"4","age",2024,7,0.5,3,3,3.54\n'
    )
    table = editrules.pool(tmp_path / "tidy.csv").table
    assert table.select("term", "year", "estimate", "within").rows() == [("age", "2023", 2, 4), ("age", "2024", 6, 9)]


def test_year_with_one_estimate_is_not_pooled_with_others():
    with pytest.raises(InputError, match="Each needs the same number"):
        editrules.pool([row | {"year": year} for row, year in zip(ROWS, (2023, 2023, 2024), strict=True)])
