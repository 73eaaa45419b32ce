import gzip
import subprocess
import sys

import polars as pl
import pytest

from editrules.errors import InputError
from editrules.tables import limits
from editrules.tables.read import read_table


def test_table_is_returned_unchanged():
    table = read_table([{"x": 1}])
    assert read_table(table) is table


def test_invalid_source_is_rejected(tmp_path):
    for source, message in ((5, "not int"), (tmp_path / "absent.csv", "No such file"), ([], "no records")):
        with pytest.raises(InputError, match=message):
            read_table(source)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(b"id\na", mtime=0), "compressed"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", "old or password-protected"),
        (b"<html><table>", "web page"),
        (b"PAR1\x15\x00 cut short", "Parquet file is damaged"),
        (bytes(12) + b"\xc2\xea\x81\x60 cut short", "SAS file is damaged"),
    ],
)
def test_unsupported_format_is_named(read_text, content, message):
    with pytest.raises(InputError, match=message):
        read_text(content)


def test_path_is_not_globbed(tmp_path):
    pl.DataFrame({"x": [1.234]}).write_parquet(tmp_path / "a[1].parquet")
    assert read_table(tmp_path / "a[1].parquet").frame.rows() == [("1.234",)]


def test_file_over_size_limit_is_rejected(tmp_path):
    with (tmp_path / "data.csv").open("wb") as sparse:
        sparse.truncate(limits.MAX_BYTES + 1)
    with pytest.raises(InputError, match="limit of 2,048 MiB"):
        read_table(tmp_path / "data.csv")


def test_shape_over_limit_is_rejected(read_text, tmp_path):
    with pytest.raises(InputError, match="5,000 columns"):
        read_text("a," * limits.MAX_COLUMNS + "\n1")
    with pytest.raises(InputError, match="300,000,000 cells"):
        read_text("a," * 4000 + "\n1" * 80_000)
    pl.select(x=pl.repeat(None, limits.MAX_ROWS + 1, dtype=pl.Boolean)).write_parquet(tmp_path / "small.parquet")
    with pytest.raises(InputError, match="20,000,000 rows"):
        read_table(tmp_path / "small.parquet")


def test_csv_reader_imports_no_other_format_library(tmp_path):
    (tmp_path / "data.csv").write_text("id,x\na,1")
    script = (
        "import sys, editrules.tables.write, editrules.tables.read as read; read.read_table(sys.argv[1]);"
        "print(*{'pandas', 'openpyxl', 'pyreadstat', 'xlsxwriter'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path / "data.csv"]).strip() == b""


def test_one_very_wide_row_is_rejected_before_padding(read_text):
    with pytest.raises(InputError, match="stray cells or separators, first in row 2"):
        read_text("a,b\n" + "," * 4990 + "\n" + "1,2\n" * 59_000)
