import polars as pl
import pytest

from editrules.errors import InputError
from editrules.tables.read import read_table


def test_id_column_precedence(read_text):
    assert read_text("ID,key\n007,a\n7,b", id="KEY").ids.to_list() == ["a", "b"]
    table = read_text("ID,key\n007,a\n7,b")
    assert (table.id_name, table.ids.to_list()) == ("ID", ["007", "7"])
    assert read_text("x,y\n5,5\n5,5").ids.to_list() == ["1", "2"]


def test_duplicate_id_error_names_both_rows(read_text):
    with pytest.raises(InputError, match="row 6, column 'id' repeats row 4") as error:
        read_text("Title\n\nid,x\nsecret,1\nb,2\nsecret ,3")
    assert "secret" not in str(error.value)


def test_empty_id_is_rejected(read_text):
    with pytest.raises(InputError, match="row 3, column 'id' is empty"):
        read_text("id,x\na,1\n,2")


def test_find_column_ignores_case_and_spaces(read_text):
    table = read_text("id, Net  Sales ,Tax,TAX\na,1,2,3")
    assert table.find_column("net sales") == " Net  Sales "
    assert table.find_column("TAX") == "TAX"
    assert table.find_column("wages") is None
    with pytest.raises(InputError, match="'Tax' or 'TAX'"):
        table.find_column("tax")
    with pytest.raises(InputError, match=r"no column 'Taxx'.*'Tax'"):
        table.get_numbers("Taxx")


@pytest.mark.parametrize("cell", ["", " ", "NA", "n/a", "N.A.", "#N/A", "NaN", "NULL", "None", ".", "..", ".a"])
def test_standard_missing_tokens(read_text, cell):
    assert read_text(f"id,x\na,{cell}\nb,1").get_numbers("x").to_text().to_list() == [None, "1"]


def test_user_missing_codes_global_and_per_column(read_text):
    table = read_text("id;x;y\na;-9,0;999\nb;999;refused\nc;-;-9", missing=["-9", "-", "Y=999", "y=refused"])
    assert table.get_numbers("x").to_text().to_list() == [None, "999", None]
    assert table.get_numbers("y").to_text().null_count() == 3
    with pytest.raises(InputError, match="no column 'z'"):
        read_text("id,x\na,1", missing=["z=9"])


def test_categories_keep_numeric_missing_words(read_text):
    table = read_text("id,c\na, none \nb,NA\nc,\nd,Côte\u00a0d\u2019Ivoire\ne,North")
    assert table.get_categories("c").to_list()[:3] == ["none", None, None]
    known = table.get_categories("c", known_categories=["NA", "Côte d'Ivoire", "north"])
    assert known.to_list() == ["none", "NA", None, "Côte d'Ivoire", "North"]


def test_categories_are_unicode_normalized(read_text):
    assert read_text("id,c\na,caf\u00e9\nb,cafe\u0301").get_categories("c").n_unique() == 1


def test_is_numeric_never_raises(read_text):
    table = read_text("id;x;y\na;1.234;5")
    assert [table.is_numeric(name) for name in ("id", "x", "y", "absent")] == [False, False, True, False]


def test_digest_is_independent_of_format(read_text):
    digest = read_text("id;x\r\na;1\r\n").digest
    assert digest == read_table(pl.DataFrame({"id": ["a"], "x": [1.0]})).digest
    assert digest != read_text("id,x\na,2").digest
