import pytest

from editrules.errors import InputError

RECORDS = [{"id": "007", "x": "1", "y": None}, {"id": "008", "x": "3", "y": "4"}]


@pytest.mark.parametrize(
    "text",
    [
        "Annual survey\nid,x,y\n007,1,\n008,3,4",
        "Annual survey,,\nRun on:,2024-01-02,\n,,\nid,x,y\n007,1,\n008,3,4",
        ",Amounts,\nid,x,y\n007,1,\n008,3,4",
        "\n\nid,x,y\n\n007,1,\n , ,\n008,3,4\n,,\n\n",
        ",id,x,y,\n,007,1,,\n,008,3,4,",
        "id,x,y\n007,1,,\n008,3,4,",
        "id,x,y,\n007,1,\n008,3,4",
        "id,Amounts,\n,x,y\n007,1,\n008,3,4",
        "id,x,y\n,EUR,%\n007,1,\n008,3,4",
        "id,x,y\nUnit,Sales,Costs\n007,1,\n008,3,4",
        "id,x,y\nRetail,,\n007,1,\nWholesale trade,,\n008,3,4",
        "id,x,y\n007,1,\nid,x,y\n008,3,4",
    ],
)
def test_titles_and_empty_rows_are_skipped(read_text, text):
    assert read_text(text).frame.to_dicts() == RECORDS


@pytest.mark.parametrize(
    "footnote",
    [
        "Source: our survey",
        "All in thousands,,",
        "# end",
        "Confidential,,",
        "Source:,our survey,",
        ",Provisional,",
        "2024-01-02,,",
    ],
)
def test_footnote_is_dropped_with_warning(read_text, footnote):
    table = read_text(f"id,x,y\n007,1,\n008,3,4\n{footnote}")
    assert table.frame.to_dicts() == RECORDS
    assert table.warnings == ("Row 4 was taken for a note, not a record, and left out.",)


@pytest.mark.parametrize(
    "text",
    ["id,x,y\na,1,2\nb,,", "id,x,y\nAcme Ltd,1,2\nZed Ltd,,", "id,x,y\nB1,1,2\n\nB2,,", "id,x,y\nB1,1,2\nB2,none,"],
)
def test_last_record_with_only_id_is_kept(read_text, text):
    assert len(read_text(text)) == 2


def test_unnamed_column_is_kept(read_text):
    assert read_text(",x,y\n0,1,2\n1,3,4").frame.columns == ["column_1", "x", "y"]


def test_header_row_option(read_text):
    assert read_text("key,a,b\nid,x,y\n007,1,\n008,3,4", header_row=2).frame.to_dicts() == RECORDS
    for row in (2, 10**30):
        with pytest.raises(InputError, match="which is empty"):
            read_text("id,x\n\na,1", header_row=row)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,x,y\na,1,2\nb,1,234,", "calls for 3 cells, but row 3 has 4"),
        ("id,x,y\na,1,2\nb,1", "calls for 3 cells, but row 3 has 2"),
        ("x,y\na,1,2\nb,3,4", "calls for 2 cells, but row 2 has 3"),
        ("id,x,y\na,1,2\nb,3,4\nTotal,4,6", "Row 4 looks like a row of totals"),
        ("id,x,x\na,1,2", "Columns 2 and 3 have the same name"),
        ("1,2,3\n4,5,6", "Row 1 should name the columns"),
        ("id,x,y\n", "no records"),
        ("\n,,\n", "no records"),
        ("", "no records"),
    ],
)
def test_malformed_table_is_rejected(read_text, text, message):
    with pytest.raises(InputError, match=message):
        read_text(text)


def test_repeated_lower_labels_get_upper_prefix(read_text):
    table = read_text("id,Sales,,Costs,\n,2023,2024,2023,2024\nB1,1,2,3,4\nB2,5,6,7,8")
    assert table.frame.columns == ["id", "Sales 2023", "Sales 2024", "Costs 2023", "Costs 2024"]
    assert len(table) == 2


def test_single_word_note_after_named_units(read_text):
    assert len(read_text("id,x,y\nAcme,1,2\nZed Ltd,3,4\n,,\nConfidential,,")) == 2


def test_note_in_categorical_column_without_ids(read_text):
    records = "sector,x,y\n" + "retail,1,2\nmining,3,4\n" * 5
    assert len(read_text(records + "Confidential,,")) == 10
    assert len(read_text(records + "mining,,")) == 11


def test_r_row_names_without_header_cell(read_text):
    assert read_text('"x" "y"\n"1" 5 6\n"2" 7 8\n').frame.columns == ["column_1", "x", "y"]


@pytest.mark.parametrize("row", ["1,2,3,4", "(1),(2),(3),(4)", "--,---,---,---"])
def test_column_numbering_is_skipped(read_text, row):
    assert read_text(f"id,sector,x,y\n{row}\nB1,retail,5,6").ids.to_list() == ["B1"]


def test_record_that_counts_up_is_kept(read_text):
    assert len(read_text("id,x,y,z\n1,2,3,4\n2,5,6,7")) == 2


@pytest.mark.parametrize("footer", ["N,2,", "v2.1,,", ",,\n2024,,", "```"])
def test_footer_with_digits_or_symbols_is_a_note(read_text, footer):
    assert len(read_text(f"id,x,y\nB1,5,6\nB2,7,8\n{footer}")) == 2
