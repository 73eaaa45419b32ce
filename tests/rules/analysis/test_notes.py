import pytest

import editrules
from tests.rules.helpers import parse_csv

DATA = parse_csv("size,form,staff\nsmall,1,0\nlarge,02,5\n,1,7")


@pytest.mark.parametrize("text", ["x > 0\nwages >=\nstaff >= 0", "x > 0\nt == a +  # parts\n\nb >= 0"])
def test_accidental_continuation_noted(text):
    report = editrules.check(text)
    assert report.notes[0].startswith("Line 2 ends in")
    assert report.notes[0] in str(report)


@pytest.mark.parametrize(
    "text",
    ["t ==\n a + b", "a +\n b == t", "a > 0 &\n b > 0", "a > 0 & b +\n c > 0", "if (a > 0)\n b > 0", "0 < a < 9"],
)
def test_intended_continuation_not_noted(text):
    assert editrules.check(text).notes == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('if (size == "smal") staff < 9', 'size = "smal"'),
        ('if (size in ["small", "medum"]) staff < 9', 'size = "medum"'),
        ('not (size == "tiny" and staff > 9)', 'size = "tiny"'),
        ("if (form == 3) staff < 9", "form = 3"),
        ("if (form in 5:99) staff < 9", "form = 5, 6, 7, 8, 9, ..."),
    ],
)
def test_unobserved_code_noted(text, expected):
    (note,) = editrules.check(f"r: {text}", DATA).notes
    assert note.startswith(f"No record has {expected}, which a condition of rule 'r'")


def test_code_matched_despite_case_noted():
    (note,) = editrules.check('if (size == "Small") staff < 9', DATA).notes
    assert note.startswith("The codes in column 'size' were matched to those in the rules")


@pytest.mark.parametrize(
    "text", ['size in ["small", "medium"]', "if (form in 2:9) staff < 9", "if (form == 2) staff < 9", 'size != "none"']
)
def test_observed_code_or_domain_not_noted(text):
    assert editrules.check(text, DATA).notes == []


def test_previous_period_without_data_refused():
    with pytest.raises(editrules.InputError, match="'previous' was given without 'data'"):
        editrules.check("staff >= 0", previous=DATA)
