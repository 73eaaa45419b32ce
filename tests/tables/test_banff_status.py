import polars as pl
import pytest

from editrules.errors import InputError
from editrules.tables.banff_status import build_status_table, read_status_flags
from editrules.tables.read import read_table
from editrules.tables.write import write_table

TABLE = read_table([{"id": name, "sales": 1, "costs": 2} for name in "123"])
CHANGES = pl.DataFrame(
    {
        "id": ["1", "3"],
        "field": ["sales", "costs"],
        "reported": ["1000", None],
        "edited": ["1", "2"],
        "reason": ["1000 times too large", "deduced from rule cost_sum"],
    }
)


def build_status_rows(*rows):
    return [dict(zip(("ID", "fieldid", "STATUS"), row.split(), strict=True)) for row in rows]


def test_flags_match_by_id_and_field():
    flags = read_status_flags(
        build_status_rows("3 SALES FTI", "1 sales fti", "1 sales FTI", "2 costs FTE", "1 sales FTE"), TABLE
    )
    assert flags == ({"sales": [0, 2]}, {"costs": [1]})


def test_imputed_status_clears_earlier_flags():
    flags = read_status_flags(build_status_rows("1 sales FTI", "1 sales IDN", "2 sales IDE", "2 sales FTI"), TABLE)
    assert flags == ({"sales": [1]}, {})


def test_empty_status_file(tmp_path):
    (tmp_path / "status.csv").write_text("id,FIELDID,STATUS,VALUE\n")
    assert read_status_flags(tmp_path / "status.csv", TABLE) == ({}, {})


@pytest.mark.parametrize(
    ("row", "message"),
    [("9 sales FTI", "an id"), ("1 sales OK", "a status")],
)
def test_unmatched_row_is_rejected(row, message):
    with pytest.raises(InputError, match=f"{message} .* at row 2"):
        read_status_flags(build_status_rows("1 sales FTI", row), TABLE)


def test_locate_status_round_trip(tmp_path):
    located = build_status_table(CHANGES, "id", "locate")
    assert located.rows() == [("1", "sales", "FTI", "1000"), ("3", "costs", "FTI", None)]
    write_table(located, tmp_path / "status.csv", numeric_columns=["VALUE"])
    assert read_status_flags(tmp_path / "status.csv", TABLE).to_impute == {"sales": [0], "costs": [2]}


def test_impute_status_has_edited_values():
    assert build_status_table(CHANGES, "id").rows() == [("1", "sales", "IBM", "1"), ("3", "costs", "IDE", "2")]
