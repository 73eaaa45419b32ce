from datetime import date

import polars as pl
import pytest

from editrules.errors import InputError
from editrules.tables.dates import convert_to_days
from workers.review import index_search, result_index
from workers.review.queries import Condition, Query
from workers.review.result_index import Column, Layout


def test_date_field_compares_as_dates(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    column = Column(name="start", numeric=False, field=True, date_format="%d/%m/%Y")
    (tmp_path / result_index.LAYOUT_FILE).write_text(
        Layout(id="id", records=2, columns=[column], rules=[]).model_dump_json()
    )
    days = [convert_to_days(date(2019, 12, 31)), convert_to_days(date(2020, 2, 1))]
    keys = {"record": [1, 2], "rank": [1, 2], "text 0": ["31/12/2019", "01/02/2020"], "number 0": days}
    pl.DataFrame(keys).write_parquet(result_index.KEYS_FILE)

    def search_from(value):
        return index_search.search_records(
            Query(where=[Condition(column="start", test="at-least", value=value)]), [], []
        )

    assert search_from("15/01/2020") == (1, [2])
    with pytest.raises(InputError, match="%d/%m/%Y"):
        search_from("2020")
