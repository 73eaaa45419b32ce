"""Routing in the rule language, the checker, the solver and `check`."""

from itertools import product

import numpy as np
import pytest

import editrules
from editrules.rules.applicability import restore_skipped_values
from editrules.rules.check import FAIL, PASS, check_clauses
from editrules.rules.errors import RuleError
from editrules.rules.load import load_rules
from tests.rules.helpers import build_batch, check_csv, parse_csv

ROWS = "job,hours\n1,40\n1,\n2,\n2,40\n,40\n,\n1,200\n1,(not applicable)\n"


@pytest.mark.parametrize(
    "routing", ["applies hours if job == 1", "if (job == 2) is.na(hours)", "is.na(hours) | job == 1"]
)
def test_spellings_of_routing_agree(routing):
    assert check_csv(f"{routing}\n1 <= hours <= 98\njob in [1, 2]", ROWS)[:2] == ["PPPFUPPF", "PUPPPUFP"]


def test_only_the_declared_code_is_not_applicable():
    table = parse_csv("job,hours\n2,-8\n2,-9\n1,-8.0\n1,-9\n2,0\n")
    rules = "applies hours if job == 1\nhours >= 0"

    report = editrules.check(rules, table, missing=["-9"], not_applicable=["-8"])

    assert [(rule.passed, rule.failed, rule.undecided) for rule in report.rules] == [(3, 2, 0), (3, 0, 2)]


def test_filters_nest():
    rules = "applies hours if job == 1\napplies reason if hours < 30\nreason in ['care', 'study']"
    assert check_csv(rules, "job,hours,reason\n2,,\n2,,care\n1,20,care\n1,40,care\n1,40,\n")[1] == "PFPFP"


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("total == wage + rent", "PFP"),
        ("wage + rent <= total", "PFP"),
        ("wage > rent", "PPP"),
        ("wage / rent >= 2", "PPP"),
        ("if (wage < 10) rent > 100", "PPP"),
        ("soft: log(wage) > 0", "PPP"),
    ],
)
def test_skipped_field_counts_as_zero_in_sums_and_waives_other_rules(rule, expected):
    assert (
        check_csv(f"applies wage if job == 1\n{rule}", "job,wage,rent,total\n2,,5,5\n2,,5,4\n1,20,5,25\n")[1]
        == expected
    )


def test_solver_clauses_agree_with_checker():
    rules = """
        f in [1, 2]; applies a, c if f == 1; applies b if a <= 1 | c == "q"; applies d if is.na(b)
        0 <= a <= 2; 1 <= b <= 2; c in ["p", "q"]; d in ["p", "q"]; a <= b; if (d == "p") a + b <= 1
    """
    batch = build_batch(rules, "f,a,b,c,d\n1,1,1,p,\n")
    records = np.array(list(product(range(2), range(4), range(4), range(3), range(3))), float)
    is_feasible = (check_clauses(batch.system, records) == PASS).all(1)

    restore_skipped_values(batch.system, records, np.zeros(5))

    results = batch.check_hard_rules(records, np.zeros(len(records), np.intp))
    assert is_feasible.sum() == 12
    assert ((results != FAIL).all(1) == is_feasible).all()


@pytest.mark.parametrize(
    ("rules", "names"),
    [
        ("one: applies a if b > 0\ntwo: applies b if c > 0\nthree: applies c if a > 0\nx > 0", ["one", "two", "three"]),
        ("one: applies a if a > 0", ["one"]),
        ("one: applies a if f == 1\ntwo: applies a if f == 2\nother: f in [1, 2]", ["one", "two"]),
        ("one: applies a if age < 16\ntwo: age >= 16\nother: a > 0", ["one", "two"]),
        ("one: applies a if f == 1\ntwo: !is.na(a)\nother: f in [1, 2]", ["one", "two"]),
        ("one: applies a if f == 1\ntwo: a > 5\nthree: a < 2\nother: f in [1, 2]", ["one", "two", "three"]),
    ],
)
def test_circular_or_contradictory_routing_refused(rules, names):
    report = editrules.check(rules)

    (problem,) = report.errors
    assert not report.usable
    assert "circular" in problem.message or "contradictory" in problem.message
    assert [name for name in ("one", "two", "three", "other") if f"'{name}'" in str(problem)] == names


def test_run_refuses_contradictory_routing():
    with pytest.raises(RuleError, match="no record can answer 'hours'"):
        editrules.edit(parse_csv(ROWS), "applies hours if job == 1\napplies hours if job == 2")


def test_condition_that_always_holds_is_accepted():
    assert editrules.check("applies a if age >= 16\nage >= 16\na > 0").usable


def test_check_describes_routed_fields():
    report = editrules.check("r: applies hours, kind if job == 1\n1 <= hours <= 98\njob in [2, 1]\nkind in ['a', 'b']")

    fields = {field.name: field for field in report.fields}
    assert (fields["hours"].lower, fields["hours"].upper, fields["hours"].routed_by) == (1, 98, ["r"])
    assert fields["kind"].codes == ["a", "b"]
    assert "1 <= hours <= 98 (amount; routed by r)" in str(report)
    assert (report.example["job"] == "2") == (report.example["hours"] == "(not applicable)")


@pytest.mark.parametrize("text", ["applies a", "applies a b if c > 0", "applies a + b if c > 0", "applies a if"])
def test_malformed_applies_names_the_syntax(text):
    with pytest.raises(RuleError, match="applies hours, earnings if"):
        load_rules(text)


def test_field_may_be_called_applies():
    assert check_csv("applies > 0", "applies\n1\n0\n") == ["PF"]
