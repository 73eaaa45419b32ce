"""Rule tables whose further columns restrict each row to a stratum."""

import pytest

from editrules.rules.errors import RuleError
from editrules.rules.load import load_rules
from tests.rules.helpers import check_csv

DATA = "industry,size,a,b\n107,1,5,1\n107,2,5,1\n46.1,1,5,1\n,1,5,1\n"


@pytest.mark.parametrize(
    "table",
    [
        "industry,size,rule,comment\n107,1,a <= 2 * b,tight\n46.1,,a <= 3 * b,\n*,2,a <= 4 * b,\n",
        "Industry;size;numerator;denominator;upper\n107;1;a;b;2\n46.1;;a;b;3\n;2;a;b;4\n",
        "field,lower,upper,industry,size,_checked_by\na,0,2,107,1,x\na,0,3,46.1,NA,y\na,0,4,,2,z\n",
        "editid,leftside,operator,rightside,industry,size\ne1,a,<=,2*b,107,1\ne2,a,<=,3*b,46.1,\ne3,a,<=,4*b,,2\n",
    ],
)
def test_row_applies_to_its_stratum(table):
    assert check_csv(table, DATA, accept_negative=True) == ["FPPU", "PPFU", "PFPP"]
    assert [name.lower() for name in load_rules(table).strata] == ["industry", "size"]


def test_softvar_column_makes_rule_soft():
    table = '"industry";"softvar";"rule";"name"\n"107";"S1";"if (S1 == 0) a <= 2 * b + -1.5";"S1_1"\n'
    (rule,) = load_rules(table).rules
    assert (rule.soft, rule.fields) == (True, ("industry", "a", "b"))
    assert check_csv(table, DATA) == ["FFPU"]


def test_condition_column_is_rule_text():
    table = "rule,condition\na <= 2,size > 1 | industry == 46.1\na <= 4,TRUE\n"
    assert check_csv(table, DATA) == ["PFFU", "FFFF"]
    assert not load_rules(table).strata


def test_conditional_rule_keeps_its_else_branch():
    assert check_csv("size,rule\n1,if (a < 3) b == 1 else b == 2\n", DATA) == ["FPFF"]


def test_absent_stratum_column_is_rejected():
    with pytest.raises(RuleError, match=r"no column 'region'.*names a stratum"):
        check_csv("region,rule\nnorth,a <= 2\n", DATA)


def test_second_limit_column_is_not_a_stratum():
    with pytest.raises(RuleError, match="extra column"):
        load_rules("numerator,denominator,lower,upper\na,b,1,2\n")
