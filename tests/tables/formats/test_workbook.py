import zipfile

import openpyxl
import pytest
import xlsxwriter

from editrules.errors import InputError
from editrules.tables.options import TableOptions
from editrules.tables.read import read_table


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.xlsx"


def save_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = workbook.create_sheet(title)
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def test_column_with_numbers_and_text(path):
    save_workbook(path, data=[["Survey"], [], ["id", "x"], ["007", 1.234], [8, "2,5"], ["c", "n/a"], ["d", 0.1 + 0.2]])
    table = read_table(path)
    assert table.ids.to_list() == ["007", "8", "c", "d"]
    assert table.get_numbers("x").to_text().to_list() == ["1.234", "2.5", None, "0.3"]
    assert table.format_location(0, "x") == "row 4, column 'x'"


def test_formula_results_and_zero_padded_ids(path):
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["id", "x"])
        sheet.write_number(1, 0, 7, workbook.add_format({"num_format": "000"}))
        sheet.write_formula(1, 1, "=2*3", value=6)
    assert read_table(path).frame.rows() == [("007", "6")]


def test_uncalculated_formula_is_rejected(path):
    with pytest.raises(InputError, match="cell B2 has no saved result"):
        read_table(save_workbook(path, data=[["id", "x"], ["a", "=2*3"]]))


def test_sheet_selection(path):
    rows = [["id", "x"], ["a", 1]]
    assert len(read_table(save_workbook(path, notes=[["Read me"], ["first"]], data=rows))) == 1
    save_workbook(path, old=rows, new=[*rows, ["b", 2]])
    with pytest.raises(InputError, match="Several sheets"):
        read_table(path)
    assert len(read_table(path, TableOptions(sheet="New"))) == 2
    with pytest.raises(InputError, match="no sheet 'other'"):
        read_table(path, TableOptions(sheet="other"))


def test_zip_bomb_is_rejected(path):
    save_workbook(path, data=[["id", "x"], ["a", 1]])
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/filler.xml", b" " * 2**24)
    with pytest.raises(InputError, match="100 times its size"):
        read_table(path)


def test_damaged_workbook_and_other_archive_errors(path):
    path.write_bytes(save_workbook(path, data=[["id"], ["a"]]).read_bytes()[:900])
    with pytest.raises(InputError, match="damaged"):
        read_table(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("data.csv", "id\na")
    with pytest.raises(InputError, match="not an xlsx workbook"):
        read_table(path)


def test_placeholder_zero_of_uncalculated_formula_is_rejected(path):
    with xlsxwriter.Workbook(path) as workbook:
        sheet = workbook.add_worksheet()
        sheet.write_row(0, 0, ["id", "x"])
        sheet.write_row(1, 0, ["a", "=2*3"])
    with pytest.raises(InputError, match="cell B2 has no saved result"):
        read_table(path)


def save_merged(path, rows, *ranges):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for reference in ranges:
        workbook.active.merge_cells(reference)
    workbook.save(path)
    return path


def test_merged_title_header_and_groups(path):
    rows = [
        ["Survey"],
        ["id", "sector", "Sales"],
        [None, None, "home", "abroad"],
        ["a", "retail", 1, 2],
        ["b", None, 3, 4],
    ]
    table = read_table(save_merged(path, rows, "A1:D1", "A2:A3", "B2:B3", "C2:D2", "B4:B5"))
    assert table.frame.columns == ["id", "sector", "home", "abroad"]
    assert table.frame.rows() == [("a", "retail", "1", "2"), ("b", "retail", "3", "4")]


def test_value_merged_across_columns_is_rejected(path):
    with pytest.raises(InputError, match="merged cells B3:C3"):
        read_table(save_merged(path, [["id", "x", "y"], ["a", 1, 2], ["b", 3]], "B3:C3"))
