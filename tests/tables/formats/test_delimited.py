import csv
import io
import random
import traceback

import pytest

from editrules.errors import InputError

ROWS = [["id", "coût net", "note"], ["007", "1,5", 'a "b"; c,\nd|e'], ["008", "2", "Ærø €"]]


@pytest.mark.parametrize("separator", ",;\t| ")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("ending", ["\r\n", "\n"])
def test_separators_encodings_and_line_endings(read_text, separator, encoding, ending):
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=ending).writerows(ROWS)
    frame = read_text(text.getvalue().encode(encoding)).frame
    assert [frame.columns, *map(list, frame.rows())] == ROWS


@pytest.mark.parametrize(
    "text",
    [
        "id;x\ra;1,5\rb;2,5\r",
        "sep=;\r\nid;x\r\na;1,5\r\nb;2,5",
        'id, x\na, "1,5"\nb, "2,5"',
        "id   x  \n a   1.5\n b   2.5",
        "id,x\na\0\0,1.5\nb,2.5\0\n\x1a",
        "Sales, in thousands, 2024\nid;x\na;1,5\nb;2,5",
    ],
)
def test_unusual_dialects(read_text, text):
    table = read_text(text)
    assert (table.ids.to_list(), table.get_numbers("x").to_floats().tolist()) == (["a", "b"], [1.5, 2.5])


def test_quote_inside_cell_is_text(read_text):
    assert read_text('id,item\na,5" pipe\nb,6" pipe').frame["item"].to_list() == ['5" pipe', '6" pipe']


def test_single_column(read_text):
    assert read_text("net sales\n1\n2").frame.to_dict(as_series=False) == {"net sales": ["1", "2"]}


def test_separator_and_encoding_options(read_text):
    assert read_text("id~x\nŁódź~1".encode("cp1250"), separator="~", encoding="cp1250").ids.to_list() == ["Łódź"]
    with pytest.raises(InputError, match="option 'encoding'"):
        read_text("id,x\na,1".encode("utf-16-le"))
    assert read_text("id,x\na,1".encode("utf-16-le"), encoding="utf-16-le").ids.to_list() == ["a"]
    for name, message in (("klingon", "not a known encoding"), ("hex", "not text in hex")):
        with pytest.raises(InputError, match=message):
            read_text("id,x\na,1", encoding=name)


def test_unclosed_quote_is_rejected(read_text):
    text = 'id,note\na,fine\nb,"secret\nc,fine'
    with pytest.raises(InputError, match="Row 3 has a quote") as error:
        read_text(text)
    assert "secret" not in "".join(traceback.format_exception(error.value))


def test_random_text_is_read_or_rejected(read_text):
    rng = random.Random(1)
    tokens = [*',,;\t"\n\n\r .-[{', "id", "x", "1", "234", "NA", "é", "Total", "^x$", "*"]
    read_count = 0
    for _ in range(400):
        try:
            table = read_text("".join(rng.choices(tokens, k=rng.randrange(14))))
        except InputError:
            continue
        read_count += 1
        assert len(table.ids) == len(table) > 0
        for column in table.frame.columns:
            assert not table.is_numeric(column) or len(table.get_numbers(column).to_units(2)) == len(table)
    assert read_count > 20


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", ["Москва", "Казань"]),
        ("gb18030", ["北京", "上海市"]),
        ("cp1250", ["Łódź", "Gdańsk"]),
        ("cp932", ["東京都", "大阪府"]),
        ("cp1252", ["Zürich", "Genève"]),
    ],
)
def test_code_page_is_detected_and_reported(read_text, encoding, names):
    text = "id,turnover,name\n" + "".join(f"{index},{index % 7},x\n" for index in range(500))
    table = read_text((text + f"500,1,{names[0]}\n501,2,{names[1]}").encode(encoding))
    assert table.frame["name"].tail(2).to_list() == names
    assert table.cells.encoding == encoding
    assert f"read as {encoding}" in table.warnings[0]


def test_colon_separator(read_text):
    assert read_text("id:name:x\na:Acme Ltd:1,5\nb:Zed:2,5").get_numbers("x").to_floats().tolist() == [1.5, 2.5]
