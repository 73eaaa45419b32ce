"""The one definition of "passes"."""

import random

import pytest

from editrules.errors import InputError
from editrules.rules.check import PASS, check_clauses
from tests.rules.helpers import DOMAIN, build_batch, check_csv, draw_rule, enumerate_records, format_csv


def test_random_rules_match_reference_evaluator():
    rng, records = random.Random(3), list(enumerate_records())
    rules = [draw_rule(rng, depth=3) for _ in range(300)]
    found = check_csv([*(rule.text for rule in rules), *DOMAIN], format_csv(records))
    for rule, letters in zip(rules, found, strict=False):
        assert letters == "".join("FP"[rule.holds(record)] for record in records), rule.text


@pytest.mark.parametrize("seed", range(20))
def test_clause_results_match_rule_results(seed):
    rng = random.Random(seed)
    batch = build_batch([draw_rule(rng).text for _ in range(2)] + DOMAIN, format_csv(list(enumerate_records())))
    by_clauses = (check_clauses(batch.system, batch.units) == PASS).all(axis=1)
    assert by_clauses.tolist() == (batch.check_hard_rules() == PASS).all(axis=1).tolist()


@pytest.mark.parametrize(
    ("rule", "settings"),
    [("abs(a + b - t) <= 3", {}), ("t == a + b within 3", {}), ("t == a + b", {"tolerance": 3})],
)
def test_tolerance_forms_are_equivalent(rule, settings):
    assert check_csv(rule, "a,b,t\n5,5,13\n5,5,7\n5,5,14\n5,5,6", **settings) == ["PPFF"]


def test_tolerance_option_applies_only_to_balances_without_tolerance():
    assert check_csv("t == a within 0; t == 5; t == a", "a,t\n5,6", tolerance=1) == ["F", "F", "P"]


def test_fractional_coefficients_hold_within_half_a_unit():
    assert check_csv("v == 0.21 * n", "n,v\n10.03,2.11\n10.03,2.10\n0.5,0.1\n0.5,0.11") == ["PFPP"]


@pytest.mark.parametrize("rule", ["x > 0", "0 < x", "!(x <= 0)", "not -x >= 0", "x >= 0 & x != 0"])
def test_strict_bounds_are_strict_in_every_spelling(rule):
    assert check_csv(rule, "x,y\n0,\n0.00001,\n-1,\n,") == ["FPFU"]


def test_ratio_with_nonpositive_denominator():
    csv = "n,d\n6,3\n9,3\n6,-3\n-9,-3\n1,0\n-1,0\n0,0\n,1"
    assert check_csv("n / d <= 2; n / d < 2; n / d >= 2", csv) == ["PFPFFPPU", "FFPFFPFU", "PPFPPFPU"]


def test_missing_values_follow_kleene_logic():
    csv = "a,b\n,1\n,0\n0,\n1,\n1,0"
    assert check_csv("if (a > 0) b > 0; a > 0 & b > 0", csv) == ["PUPUF", "UFFUF"]


def test_is_na_results():
    assert check_csv("!is.na(a); is.na(a) | a > 0; soft: is.na(a)", "a,b\n,1\n0,1\n1,1") == ["FPP", "PFP", "PFF"]


def test_numbers_in_a_list_are_codes():
    batch = build_batch("nace in [10, 20]; if (nace == 10) area > 0", "nace,area\n10,0\n15,1\n20.0,0")
    assert batch.system.fields[0].codes == ("10", "15", "20.0")
    assert check_csv(batch.ruleset, "nace,area\n10,0\n15,1\n20.0,0") == ["PFP", "FPP"]


def test_listed_field_with_arithmetic_is_numeric():
    assert check_csv("n in [1, 2, 5]; n <= m; n not in 2:4", "n,m\n2,1\n3,9\n5,9") == ["PFP", "FPP", "FFP"]


def test_text_codes_match_exactly():
    assert check_csv('unit == "kg"; land in ["NA"]', "unit,land\nkg,NA\nKG,ZA\n,") == ["PFU", "PFU"]


@pytest.mark.parametrize("cells", ["TRUE\nFALSE", "true\nfalse", "1\n0"])
def test_boolean_spellings(cells):
    assert check_csv("f; f == FALSE; f != TRUE", f"f\n{cells}") == ["PF", "FP", "FP"]


def test_equality_of_categorical_fields():
    assert check_csv("a == b; a != b", "a,b\nx,x\nx,y\nz,y") == ["PFF", "FPP"]


def test_text_codes_with_arithmetic_rejected():
    with pytest.raises(InputError, match=r"'k' has text codes in rule 'rule_1'.*'rule_2'"):
        build_batch('k == "a"; k > 0', "k\na")


def test_nonlinear_soft_rules():
    rules = "soft: p * q == v; soft: log(v) < 1; soft: q %% 2 == 1; soft: is_unique(p); soft: v >= median(v)"
    assert check_csv(rules, "p,q,v\n0.1,3,0.3\n2,2,5\n2,,1") == ["PFU", "PFP", "PFU", "PFF", "FPP"]


@pytest.mark.parametrize("code", ["tre\u0300s petit", "tr\u00e8s\u00a0petit"])
def test_codes_match_across_unicode_forms(code):
    assert check_csv(f'k == "{code}"', "k\ntr\u00e8s petit\ntres petit") == ["PF"]
