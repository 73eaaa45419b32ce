"""Rules that read earlier periods, and the checks on those periods' ids."""

import pytest

from editrules import InputError, check
from editrules.rules.errors import RuleError
from editrules.rules.load import load_rules
from tests.rules.helpers import parse_csv

DATA = parse_csv("id,x,y,kind\n1,30,1,a\n2,15,1,b\n3,99,1,a\n")
EARLIER = parse_csv("id,x,y,kind\n1,40,0,a\n2,1,0,a\n")
LATEST = parse_csv('id,X,y,kind\n2,"7,5",3,a\n1,10,6,a\n9,1,1,a\n')


def count_results(rules, previous):
    report = check(rules, DATA, previous=previous)
    assert not report.errors
    return [(rule.passed, rule.failed, rule.undecided) for rule in report.rules]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("x <= 2 * previous(x)", (1, 1, 1)),
        ("soft: abs(log(x / previous(x))) < 1.2", (2, 0, 1)),
        ("x >= previous(x, 2)", (1, 1, 1)),
        ("x >= previous(previous(x))", (1, 1, 1)),
        ("s := x + y\ns <= 2 * previous(s)", (2, 0, 1)),
        ("kind == previous(kind)", (1, 1, 1)),
        ('if (previous(kind) == "a") x > 20', (2, 1, 0)),
    ],
)
def test_rule_is_undecided_for_birth(rule, expected):
    assert count_results(rule, [EARLIER, LATEST]) == [expected]


def test_group_members_have_their_own_history():
    ruleset = load_rules("G := var_group(x, y)\nprevious(G) >= 0")
    assert ruleset.fields == ("previous(x)", "previous(y)")


@pytest.mark.parametrize("periods", ["0", "1.5", "y", "61"])
def test_invalid_period_count_is_rejected(periods):
    with pytest.raises(RuleError, match="must be an integer from 1 to 60"):
        load_rules(f"x <= previous(x, {periods})")


def test_rule_without_history_is_undecided():
    assert count_results("x <= previous(x)\nkind == previous(kind)", None) == [(0, 0, 3)] * 2


@pytest.mark.parametrize(
    ("previous", "message"),
    [
        (LATEST, "has only 1 of the 2 periods"),
        ([EARLIER.drop("x"), LATEST], "the period 2 before this one has no column 'x'"),
        ([parse_csv("id,x\n1,much\n"), LATEST], "In the period 2 before this one: The cell at row 1"),
        (parse_csv("id,x\n1,1\n1,2\n"), "In the previous period's file: Duplicate id"),
        (parse_csv("id,x\n7,1\n"), "shares no id with the data's 3 records"),
        ([EARLIER, parse_csv("id,x\n001,1\n")], "differ in leading zeros"),
        (parse_csv("x\n1\n"), "both files need an id column"),
    ],
)
def test_unusable_history_is_rejected(previous, message):
    with pytest.raises(InputError, match=message):
        check("x <= previous(x, 2)", DATA, previous=previous)
