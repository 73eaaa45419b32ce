"""The functions over a group's members: their meaning, their errors, and their analysis."""

from itertools import product

import numpy as np
import pytest

import editrules
from editrules.errors import InputError
from editrules.persistence.rule_serialization import deserialize_rules, serialize_rules
from editrules.rules.batch import bind_rules
from editrules.rules.check import FAIL, PASS, UNDECIDED
from editrules.rules.groups.expansion import GroupRepairer
from editrules.rules.load import load_rules
from editrules.rules.options import RuleOptions
from editrules.tables.read import read_table

OPTIONS = RuleOptions(household="hh")
HEAD = 'head := member(role == "head"); '
FAMILY = [("head", 40, 10.5), ("child", 12, 0), ("child", 20, 2)]


def bind_groups(rules, *groups):
    records = [
        {"hh": group, **dict(zip(("role", "age", "pay"), member, strict=True))}
        for group, members in enumerate(groups)
        for member in members
    ]
    return bind_rules(read_table(records), load_rules(rules, OPTIONS), OPTIONS)


def check_first_rule(rules, *groups):
    batch = bind_groups(rules, *groups)
    return batch.check_rules(batch.ruleset.rules)[:, 0].tolist()


@pytest.mark.parametrize(
    ("true_rule", "false_rule"),
    [
        ('count(role == "child") == 2', 'count(role == "child") == 1'),
        ("count() == 3", "count(TRUE) > 3"),
        ("any(age > 30)", "any(age > 40)"),
        ("not all(age > 12)", "not all(age >= 12)"),
        ("total(pay) == 12.5", "total(pay) < 12.5"),
        ("total(2 * pay + age + 1) == 100", "total(pay - age) > 0"),
        ("total(pay, age < 30) == 2", "total(pay * (age < 30)) == 12.5"),
        ("total(age > 15) == 2", "total(age > 15) == 3"),
        ("not same(role)", "same(age)"),
        (HEAD + "count(age < head$age) == 2", HEAD + "head$pay > 10.5"),
        ("sum_by(pay, by = hh) == 12.5", "sum_by(pay, hh, na.rm = TRUE) == 12"),
        ("mean_by(age, by = list(hh)) == 24", "mean_by(age, by = hh) > 24"),
        ("max_by(age, by = hh) - min_by(age, by = hh) == 28", "max_by(age, by = hh) < 40"),
        ('exists_one(role == "head", by = hh)', 'exists_one(role == "child", by = hh)'),
        ('exists_any(role == "child", by = hh)', "exists_any(age > 50, by = hh)"),
        ("do_by(age, by = hh, fun = length) == 3", "do_by(age, by = hh, fun = sum) == 3"),
        ("soft: log(total(pay)) > 2", "hh ~ role + age"),
    ],
)
def test_group_function_has_one_value_for_all_members(true_rule, false_rule):
    assert check_first_rule(true_rule, FAMILY) == [PASS] * 3
    assert check_first_rule(false_rule, FAMILY) == [FAIL] * 3


def test_member_rule_fails_for_that_member_only_and_needs_exactly_one_head():
    rule = HEAD + 'if (role == "child") head$age - age >= 25'
    assert check_first_rule(rule, FAMILY, FAMILY[1:]) == [PASS, PASS, FAIL, PASS, PASS]


def test_member_implies_a_rule_of_at_most_one_unless_there_is_one():
    batch = bind_groups(HEAD + "age <= head$age", [FAMILY[0]] * 2)
    assert batch.ruleset.rules[1].text == 'count(role == "head") <= 1'
    assert batch.check_results.tolist() == [[PASS, FAIL]] * 2
    assert len(load_rules(HEAD + 'age <= head$age; exists_one(role == "head", by = hh)', OPTIONS).rules) == 2


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ('count(role == "child") == 1', FAIL),
        ('count(role == "child") == 2', UNDECIDED),
        ('count(role == "child") >= 2', PASS),
        ("total(pay) == 2", UNDECIDED),
        ("same(age)", FAIL),
        ("same(role)", UNDECIDED),
    ],
)
def test_missing_value_leaves_a_rule_undecided_unless_the_others_decide_it(rule, expected):
    assert check_first_rule(rule, [(None, None, None), *FAMILY[1:]]) == [expected] * 3


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("sum_by(pay, by = region) > 0", "must group by 'hh'"),
        ("count(age > 1, age > 2) > 0", "cannot take these arguments"),
        ("total(pay * age) > 0", "linear expression"),
        ("pay == age * role", "cannot be a hard rule"),
        ("same(age + 1)", "name of a field"),
        (HEAD + "head > 0", "is a record, not a value"),
        ("data$age > 0", "no table before it"),
        (HEAD + "is.na(head$age)", "field of the record itself"),
        ("hh > 0", "identifies the groups"),
        ("total(salary) > 0", "no column 'salary'"),
    ],
)
def test_invalid_group_rule_is_explained(rule, message):
    with pytest.raises(InputError, match=message):
        bind_groups(rule, FAMILY)


def test_group_rules_survive_serialization():
    ruleset = load_rules(HEAD + "total(pay, age > head$age) <= 5; same(role)", OPTIONS)
    assert deserialize_rules(serialize_rules(ruleset)) == ruleset


@pytest.mark.parametrize(
    "rule",
    [
        HEAD + 'if (role == "child") age < head$age',
        HEAD + "age == 0 or role == head$role",
        'total(age, role == "child") == 1',
        "not same(role) or max_by(age, by = hh) == 0",
    ],
)
def test_long_record_allows_the_same_groups_as_the_checker(rule):
    members = [(role, age, 0) for role in ("head", "child") for age in (0, 1)]
    batch = bind_groups(f'role in ["head", "child"]; age >= 0; {rule}', *product(members, repeat=2))
    repairer, groups = GroupRepairer(batch.groups.system), batch.units.reshape(-1, 2, 2)
    is_allowed = [repairer.repair_group(group, np.full((2, 2), np.inf)) is not None for group in groups]
    assert is_allowed == (batch.check_results == PASS).reshape(len(groups), -1).all(1).tolist()


def test_check_finds_a_minimal_conflict_across_members():
    rules = (
        HEAD
        + """one: count(role == "head") == 1; age >= 0; young: age <= 20
    kids: any(role == "child"); gap: if (role == "child") head$age - age >= 25; adult: age >= 1"""
    )
    report = editrules.check(rules.replace("age >= 0;", "pay >= 0;"), household="hh")
    assert (report.feasible, report.conflict) == (False, ["one", "young", "kids", "gap", "adult"])


def test_check_gives_a_passing_group_and_calls_no_group_rule_redundant():
    report = editrules.check('count(role == "child") >= 6; same(age)', household="hh")
    assert report.feasible
    assert not report.redundant
    assert [member["role"] for member in report.example_group] == ["child"] * 6


def test_check_counts_groups_and_finds_those_that_cannot_be_completed():
    rules = HEAD + 'one: count(role == "head") == 1; old: age <= 99; gap: if (role == "child") head$age - age >= 15'
    members = [(1, "head", None), (1, "child", 90), (2, "head", None), (2, "child", 9), (3, "child", 9)]
    report = editrules.check(
        rules, [dict(zip(("hh", "role", "age"), row, strict=True)) for row in members], household="hh"
    )
    assert (report.groups.failed, report.groups.undecided, report.groups.incompletable) == (1, 2, 1)
    assert report.groups.incompletable_groups[0].model_dump() == {"id": "1", "because": ["old", "gap"]}
    assert "3 in all: 0 pass, 1 fail, 2 are undecided" in str(report)


def test_field_that_does_not_apply_is_not_counted_and_waives_a_comparison():
    members, routing = [("head", 10, None), ("child", 30, 5)], "; applies pay if age >= 16"
    assert check_first_rule("count(pay < 9) == 1" + routing, members) == [PASS] * 2
    assert check_first_rule(HEAD + "pay <= head$pay" + routing, members) == [PASS] * 2
    with pytest.raises(InputError, match="only on its own record"):
        bind_groups("applies pay if count() > 1", members)
