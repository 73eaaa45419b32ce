import pandas as pd
import pytest

from editrules.errors import InputError
from editrules.rules.load import load_rules
from editrules.rules.options import RuleOptions
from tests.rules.helpers import check_csv

WRITTEN_BY_R = """"","V1","V2","V3"
"1","a","b",1.5

"","V1","V2","V3"
"1","a",2,Inf
"2","b",-Inf,1e+06

"","V1","V2","V3"
"1",1,-1,-0.5
"""


def get_rule_texts(source, **settings):
    return [rule.text for rule in load_rules(source, RuleOptions(**settings)).rules]


def test_editimputecont_tables_in_one_file():
    assert get_rule_texts(WRITTEN_BY_R) == ["a <= 1.5 * b", "a >= 2", "b <= 1000000", "V1 == V2 + 0.5 * V3"]
    assert len(load_rules(WRITTEN_BY_R).notes) == 3


def test_unnamed_balance_columns_bind_by_position():
    assert check_csv(WRITTEN_BY_R, "id,t,a,b\n1,4,3,2\n2,5,3,2")[3] == "PF"
    with pytest.raises(InputError, match="no column 'V1'"):
        check_csv(WRITTEN_BY_R, "t,a,b,more\n4,3,2,1")


@pytest.mark.parametrize(
    "table",
    ["field;lower;upper\nx;0,5;9", "x,0.5,9\nx,,", "field\tmin\tmax\nx\t.5\t9", '"V1" "V2" "V3"\n"1" "x" 0.5 9'],
)
def test_table_dialects(table):
    assert get_rule_texts(table)[0] == "0.5 <= x <= 9"


def test_frames_by_kind():
    tables = {"ratios": pd.DataFrame([["a", "b", 2]]), "balances": [{"t": 1, "a": -1, "b": -1}]}
    assert get_rule_texts(tables) == ["a <= 2 * b", "t == a + b"]


def test_structural_zeros():
    zeros = "id,sex,age,kids\n1,m,,1\n2,,<15,1\n"
    assert check_csv(zeros, "sex,age,kids\nm,30,1\nf,<15,1\nm,<15,0\nf,,1") == ["FPPP", "PFPU"]


def test_explicit_table_kind():
    assert get_rule_texts("a,b\n1,-1", rules_format="zeros") == ["not (a in [1] and b in [-1])"]


def test_lists_of_validate_rules_and_banff_edits():
    (rule,) = load_rules('name,label,rule\npos,Positive,"x %in% c(1, 2)"').rules
    assert (rule.name, rule.label, rule.line) == ("pos", "Positive", 2)
    edits = "editid,leftside,operator,rightside,modifier\nE1,a + b,=,t,\nE2,a,>,5,FAIL"
    assert get_rule_texts(edits, accept_negative=True) == ["a + b == t", "a <= 5"]


@pytest.mark.parametrize(
    "table", ["a,b\n1,2\n3", "field,lower,upper\nx,0,1\ny,zero,9", "top,bottom,limit\na,b,1\na,b,", "a,b\n1,2\nNA,NA"]
)
def test_invalid_row_error_has_line(table):
    with pytest.raises(InputError, match="line 3"):
        load_rules(table)


@pytest.mark.parametrize(
    "table",
    [
        "field,lower,upper\nx,0,9\ny,-1,5",
        "t,a,b\n1,-1,-1\n0.5,0,-1",
        "sex,age,pregnant\nmale,,yes\nother,old,yes\nfemale,young,1",
        "name,label,rule\np,P,x > 0\nq,Q,y > 0\nr,R,z > 0",
        "editid,leftside,operator,rightside\nE1,a,>,1\nE2,b,<,c",
    ],
)
def test_empty_lines_and_columns_are_ignored(table):
    expected = get_rule_texts(table, rules_format="table")
    for variant in (table.replace("\n", "\n \n"), table.replace("\n", ",\n") + ",", f"sep=,\n{table}"):
        assert get_rule_texts(variant, rules_format="table") == expected


def test_empty_line_before_new_header_starts_table():
    assert get_rule_texts("a,b\nx,y\n\nc,d\nx,y") == [
        'not (a in ["x"] and b in ["y"])',
        'not (c in ["x"] and d in ["y"])',
    ]


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("denominator,numerator,upper\nb,a,2", "a <= 2 * b"),
        ("max,min,field,remarks\n9,\u22121,x,checked", "-1 <= x <= 9"),
        ("t,a\n1,\u22121", "t == a"),
    ],
)
def test_named_columns_and_typographic_minus(table, expected):
    assert get_rule_texts(table) == [expected]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("t,a,b\n1,(1),(1)", "resembles"),
        ("t,a,b\neuro,euro,euro\n1,-1,-1", "resembles"),
        ("t,a,remarks\n1,-1,checked", "resembles"),
        ("numerator,denominator,lower,upper\na,b,1,2", "resembles"),
        ("Limits,,\nfield,lower,upper\nx,0,1", "must be the header"),
        ("field;lower;upper\nx;0;50.000", "thousands separator"),
        ("a,b\nx,y,z\nx,y\nx,y,z\n\nx,y,1", "The row has"),
        ("rule,soft\nx > 0,WAHR", "'soft' must be"),
        ("leftside,operator,rightside,modifier\na,>,1,FAILS", "'modifier' must be"),
    ],
)
def test_malformed_table_rejected(table, message):
    with pytest.raises(InputError, match=message):
        load_rules(table)
