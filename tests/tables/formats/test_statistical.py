import numpy as np
import pandas as pd
import pyreadstat
import pytest

from editrules.errors import InputError
from editrules.tables.read import read_table

FRAME = pd.DataFrame({"id": ["007", "008", "009"], "x": [1.234, np.nan, 5.0], "y": [700000000.3, 0.1, -9.0]})


@pytest.mark.parametrize("write", [pyreadstat.write_dta, pyreadstat.write_sav, pyreadstat.write_xport])
def test_format_is_detected_without_suffix(tmp_path, write):
    path = tmp_path / "upload"
    write(FRAME, str(path))
    table = read_table(path)
    assert table.frame.rows() == [("007", "1.234", "700000000.3"), ("008", None, "0.1"), ("009", "5", "-9")]
    assert table.get_numbers("x").decimals == 3
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match="damaged"):
        read_table(path)


def test_float32_gains_no_digits(tmp_path):
    pd.DataFrame({"x": np.float32([0.1, 1234.56])}).to_stata(tmp_path / "data.dta", write_index=False)
    assert read_table(tmp_path / "data.dta").frame["x"].to_list() == ["0.1", "1234.56"]


def test_user_defined_missing_values(tmp_path):
    pyreadstat.write_sav(FRAME, str(tmp_path / "data.sav"), missing_ranges={"y": [-9.0]})
    assert read_table(tmp_path / "data.sav").frame["y"].to_list() == ["700000000.3", "0.1", None]


@pytest.mark.parametrize(
    ("write", "display_format", "values", "expected"),
    [
        (pyreadstat.write_sav, "TIME8", [135_000, -60.5], ["37:30:00", "-00:01:00.500000"]),
        (pyreadstat.write_xport, "TIME8.", [86_400, None], ["24:00:00", None]),
        (
            pyreadstat.write_sav,
            "DATETIME20",
            [3_600, 587_200_000_000],
            ["1582-10-14 01:00:00", "+20190-05-30 07:06:40"],
        ),
        (pyreadstat.write_sav, "DATE11", [86_400, None], ["1582-10-15", None]),
        (pyreadstat.write_xport, "YYMMDD10.", [366, -1], ["1961-01-01", "1959-12-31"]),
        (pyreadstat.write_dta, "%td", [366, 3_000_000], ["1961-01-01", "+10173-09-20"]),
        (pyreadstat.write_dta, "%tc", [1_000, None], ["1960-01-01 00:00:01", None]),
    ],
)
def test_dates_and_durations(tmp_path, write, display_format, values, expected):
    write(
        pd.DataFrame({"n": 1.0, "t": values}, dtype=float),
        str(tmp_path / "data"),
        variable_format={"t": display_format},
    )
    assert read_table(tmp_path / "data").frame["t"].to_list() == expected


@pytest.mark.parametrize("encoding", ["utf-8", "cp1251"])
def test_encoding_of_stata_13_is_detected(tmp_path, encoding):
    names = ["Москва", "Казань"]
    frame = pd.DataFrame({"city": [name.encode(encoding).decode("latin-1") for name in names]})
    frame.to_stata(tmp_path / "data.dta", version=117, write_index=False)
    table = read_table(tmp_path / "data.dta")
    assert (table.frame["city"].to_list(), table.cells.encoding) == (names, encoding)


def test_second_transport_member_is_rejected(tmp_path):
    path = tmp_path / "data.xpt"
    pyreadstat.write_xport(FRAME, str(path))
    path.write_bytes(path.read_bytes() + path.read_bytes()[240:])
    with pytest.raises(InputError, match="more than one member"):
        read_table(path)


def test_spss_portable(tmp_path):
    pyreadstat.write_por(pd.DataFrame({"PAY": [750.0, -5.0]}), str(tmp_path / "upload"))
    assert read_table(tmp_path / "upload").frame["PAY"].to_list() == ["750", "-5"]
