from functools import cache

import pandas as pd
import polars as pl
import pyreadstat

import editrules

RULES = 'industry in ["0111", "0112"]\nform in ["ltd", "plc"]\nstaff >= 1'


@cache
def get_fitted_model():
    columns = {"industry": ["0111", "0112"] * 15, "form": ["ltd", "ltd", "plc"] * 10, "staff": range(1, 31)}
    return editrules.fit(pl.DataFrame(columns), RULES, effort=0.1)


def test_lost_leading_zeros_are_restored_unless_matching_is_off():
    record = {"industry": 111, "form": "ltd", "staff": 4}
    scores = get_fitted_model().score(record)
    assert (scores.records[0].status, scores.records[0].fields["industry"].edited) == ("unchanged", "0111")
    assert "lost zeros" in scores.warnings[0]
    assert get_fitted_model().score(record, match_codes=False).records[0].failed_rules
    assert get_fitted_model().score(record | {"industry": 113}).records[0].failed_rules


def test_codes_are_matched_by_value_label(tmp_path):
    frame = pd.DataFrame({"industry": ["0111", "0112"], "FORM": [2, 1], "staff": [4, 9]})
    pyreadstat.write_sav(frame, tmp_path / "late.sav", variable_value_labels={"FORM": {1: "Ltd", 2: "Plc"}})
    records = get_fitted_model().score(tmp_path / "late.sav").records
    assert [(record.failed_rules, record.fields["form"].edited) for record in records] == [([], "plc"), ([], "ltd")]
