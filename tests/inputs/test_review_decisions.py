import pytest

from editrules import InputError
from editrules.inputs.review_decisions import apply_decisions, read_decisions, select_changed_decisions
from editrules.tables.options import TableOptions
from editrules.tables.read import read_table


@pytest.fixture
def table(tmp_path):
    (tmp_path / "data.csv").write_text("id;a;kind\nx;1.200,5;shop\ny;;farm\nz;3,25;farm\n")
    return read_table(tmp_path / "data.csv", TableOptions(decimal="comma"))


def build_marks(*rows):
    return [{"id": record_id, "field": field, "mark": "decided", "value": value} for record_id, field, value in rows]


def test_decisions_use_decimal_point_in_comma_table(table):
    decisions = read_decisions(build_marks(("y", "a", "1.234"), ("x", "A", "1200.5"), ("z", "kind", "shop")), table)
    assert select_changed_decisions(decisions).drop("reason").rows() == [
        (1, "a", None, "1.234"),
        (2, "kind", "farm", "shop"),
    ]
    revised = apply_decisions(table, decisions)
    assert revised.get_numbers("a").to_text().to_list() == ["1200.5", "1.234", "3.25"]
    assert revised.get_categories("kind").to_list() == ["shop", "farm", "shop"]
    assert table.frame["a"].to_list() == ["1.200,5", None, "3,25"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("q", "a", "1")], "an id that is not in the data, at row 1"),
        ([("x", "a", "1"), ("y", "a", "")], "no value, at row 2"),
        ([("x", "", "1")], "no field"),
        ([("x", "a", "1"), ("x", "A", "2")], "decided twice, at row 2"),
    ],
)
def test_invalid_decision_error_has_location(table, rows, message):
    with pytest.raises(InputError, match=message):
        read_decisions(build_marks(*rows), table)
