import polars as pl
import pytest

import editrules
from app.cli.main import main
from editrules.errors import InputError
from editrules.inputs.cell_flags import list_protected_cells
from editrules.inputs.correction_rules import compute_corrections
from editrules.tables.read import read_table
from tests.api.short_edit import run_short_edit
from tests.api.systematic_batch import RULES, simulate_truth

RECORDS = [
    {"id": "p", "x": -5, "y": 10.5, "code": "a"},
    {"id": "q", "x": None, "y": 2, "code": "b"},
    {"id": "r", "x": 100, "y": None, "code": None},
]
YAML = """---
rules:
- expr: if (x < 0) x <- abs(x)
  name: sign
  label: ''
- expr: |
    if (x > 50) {
      x <- x / 10
    }
  name: scale
"""


def list_corrections(text, cells=None):
    table = read_table(RECORDS)
    return compute_corrections(text, table, list_protected_cells(cells, table))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("if (x < 0) x <- -x", [(0, "x", "5")]),
        ("if (x < -1) x = 0 # a comment", [(0, "x", "0")]),
        ("if (is.na(x)) x <- y", [(1, "x", "2")]),
        ("if (x > 50) x <- NA", [(2, "x", None)]),
        ("if (x > 50) x <- x / 12", [(2, "x", "8")]),
        ("if (x > 50) x <- 0.25", [(2, "x", "0.25")]),
        ("if (x < 0) y <- 1\nelse y <- 3", [(0, "y", "1"), (2, "y", "3")]),
        (
            "if (x < 0) {\n x <- 1\n y <- x + 1\n} else if (x == 100) {x <- 7}",
            [(0, "x", "1"), (2, "x", "7"), (0, "y", "2")],
        ),
        ('if (code %in% c("b", "c") & y == 2) code <- toupper(code)', [(1, "code", "B")]),
        ("x <- pmax(x, 0); y <- ifelse(y > 5, y - 0.2, y)", [(0, "x", "0"), (0, "y", "10.3")]),
        ("if (!(y %in% 1:5)) code <- 9", [(0, "code", "9"), (2, "code", "9")]),
        ("if (x < 0) x <- 1; if (x == 1) x <- -5", []),
    ],
)
def test_rules_follow_r_semantics(text, expected):
    assert list_corrections(text).select("record", "field", "value").rows() == expected


def test_reason_names_each_rule_that_changed_the_cell():
    assert list_corrections(YAML)["reason"].to_list() == ["correction rule sign", "correction rule scale"]
    assert list_corrections("x <- 1\nif (y > 5) x <- 2").row(0) == (0, "x", "-5", "2", "correction rule M1, M2")


@pytest.mark.parametrize("code", [None, "07"])
def test_codes_that_look_numeric_in_a_single_record(code):
    table = read_table([{"id": "p", "x": 1, "code": code}])
    text = 'if (code == "a") x <- 2\nif (is.na(code) | code == 7) code <- "other"'

    corrections = compute_corrections(text, table, list_protected_cells(None, table))

    assert corrections.select("field", "reported", "value").rows() == [("code", code, "other")]


def test_locked_cells_stay():
    cells = [{"id": "p", "field": "X", "mark": "locked"}, {"id": "r", "field": "", "mark": "locked"}]

    assert list_corrections("x <- 1", cells)["record"].to_list() == [1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x >= 0", "line 1, column 1: A correction rule must assign"),
        ("\nif (z < 0) x <- 1", "line 2, column 5: The data have no column 'z'"),
        ("if (x < 0)", "ends before its assignment"),
        ("if (x < 0) {x <- 1", "never closed"),
        ("if (x) y <- 1", "not true or false"),
        ("x <- mean(x, na.rm = TRUE)", "'mean' is not supported"),
        ("x <- code * 2", "mixes numbers"),
        ("if (code > 3) x <- 1", "text on one side"),
        ("x <- y / 0", "infinite"),
        ("id <- 1", "may not change the id"),
        ("include: [other.yaml]", "'include' is not supported"),
    ],
)
def test_invalid_rule_is_refused_with_its_location(text, message):
    with pytest.raises(InputError, match=f"Option 'corrections': .*{message}"):
        list_corrections(text)


def test_corrections_are_in_the_audit_trail_and_the_model():
    truth = simulate_truth(120)
    table = truth.copy()
    table.loc[0, "supplies"], table.loc[1, "sales"] = -truth["supplies"][0], 123456789
    corrections = "if (supplies < 0) supplies <- -supplies\nif (sales == 123456789) sales <- NA"

    result = run_short_edit(table, RULES, corrections=corrections)
    [score] = result.model.score([table.loc[0].to_dict()]).records

    assert (result.edited[truth.columns] == truth).to_numpy().all()
    assert result.changes["reported"].tolist() == [-truth["supplies"][0], 123456789]
    assert result.changes["reason"][0] == "correction rule M1"
    assert result.changes["reason"][1].startswith("correction rule M2; then deduced from rule")
    assert result.summary["cells"] == {"changed": 1, "filled": 1, "decided": 0, "corrected_by_rule": 2}
    reported_totals = {field["name"]: field["reported_total"] for field in result.summary["fields"]}
    assert reported_totals == table.sum().to_dict()
    assert "Correction rule" in result.report
    assert (score.status, score.fields["supplies"].reason) == ("edited", "correction rule M1")
    assert float(score.fields["supplies"].reported) == -float(score.fields["supplies"].edited)


def test_command_reads_the_file_and_a_string_never_names_one(tmp_path):
    table = simulate_truth(40)
    table.loc[0, "supplies"] *= -1
    table.to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "rules").write_text(RULES)
    (tmp_path / "fix.R").write_text("if (supplies < 0) supplies <- -supplies")
    data, rules, corrections, output = (str(tmp_path / name) for name in ("data.csv", "rules", "fix.R", "out"))

    assert main(["run", data, "--rules", rules, "--corrections", corrections, "--out", output, "--effort", "0.1"]) == 0
    assert pl.read_csv(tmp_path / "out/changes.csv")["reason"].to_list() == ["correction rule M1"]
    with pytest.raises(InputError, match="must assign"):
        editrules.edit(table, RULES, corrections=corrections)


def test_not_applicable_cell_is_not_filled_as_missing():
    table = read_table([{"x": -8}, {"x": None}, {"x": 3}], editrules.Options(not_applicable=["-8"]))
    corrections = compute_corrections("if (is.na(x)) x <- 0", table, list_protected_cells(None, table))
    assert corrections["record"].to_list() == [1]
