"""The Banff Processor's edits, edit groups and job steps."""

from xml.sax.saxutils import escape

import pytest

from editrules.rules.errors import RuleError
from editrules.rules.load import load_rules, load_upload
from editrules.rules.options import RuleOptions
from tests.rules.helpers import check_csv


def build_xml(table, columns, *rows):
    cells = ("".join(f"<{name}>{escape(cell)}</{name}>" for name, cell in zip(columns.split(), row)) for row in rows)  # noqa: B905
    body = "".join(f"<{table}>{row}</{table}>\n" for row in cells)
    return f'<?xml version="1.0" encoding="ISO-8859-1"?>\n<banffProcessor>\n{body}</banffProcessor>\n'


EDITS = build_xml(
    "edits",
    "editid leftside operator rightside modifier",
    ("ratio", "profit", ">", "0.5*sales", "FAIL"),
    ("tight", "profit", "<=", "0.1*sales"),
    ("sum", "2goods:I + 0.5 e2:n + other", "=", "sales"),
)
GROUPS = build_xml("editgroups", "editgroupid editid", ("Locate", "ratio"), ("spare", "tight"), ("parts", "SUM"))
JOB_COLUMNS = "jobid process editgroupid acceptnegative specid"
STEPS = ("j", "ERRORLOC", "locate", "Y"), ("j", "prorate", "parts", "N"), ("j", "verifyedits", "spare")
JOBS = build_xml("jobs", JOB_COLUMNS, *STEPS)
SIGN_RULES = [f"{field}_not_negative" for field in ("goods", "e2", "other", "sales")]


def list_rule_names(text, **options):
    return [rule.name for rule in load_upload(text, None, RuleOptions(**options)).rules]


def test_groups_of_job_steps_are_read_from_sibling_files(tmp_path):
    for name, text in {"edits.xml": EDITS, "editgroups.xml": GROUPS, "jobs.xml": JOBS}.items():
        (tmp_path / name).write_text(text)
    ruleset = load_rules(tmp_path / "edits.xml")
    assert [rule.name for rule in ruleset.rules] == ["sum", "ratio", *SIGN_RULES]
    assert "left out: spare" in ruleset.notes[-1]


def test_prorating_weights_are_not_coefficients():
    data = "goods,e2,other,sales,profit\n4,4,2,10,5\n3,4,0,8,5\n"
    assert check_csv(EDITS + GROUPS + JOBS, data, accept_negative=True) == ["PF", "PF"]


def test_option_selects_groups():
    assert list_rule_names(EDITS + GROUPS + JOBS, edit_groups=["Spare"], accept_negative=True) == ["tight"]
    assert list_rule_names(EDITS, edit_groups=["*"], accept_negative=True) == ["ratio", "tight", "sum"]
    table = "editid,leftside,operator,rightside,editgroupid\ne1,a,<=,1,g1\ne1,a,<=,1,g2\ne2,a,<=,2,g2\ne3,a,<=,3,g3"
    assert list_rule_names(table, edit_groups=["g2"], accept_negative=True) == ["e1", "e2"]


def test_called_job_belongs_to_its_caller():
    jobs = build_xml("jobs", JOB_COLUMNS, ("main", "job", "", "", "j"), *STEPS)
    assert list_rule_names(EDITS + GROUPS + jobs) == ["sum", "ratio", *SIGN_RULES]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (EDITS, {}, "No job step says which edit groups"),
        (EDITS + JOBS, {}, "'locate' is not defined"),
        (EDITS + EDITS, {}, "two edits with one editid"),
        (GROUPS, {}, "has no edits"),
        (EDITS[:-9], {}, "not well-formed"),
        ('<?xml version="1.0"?><!DOCTYPE a [<!ENTITY b "c">]><a>&b;</a>', {}, "not well-formed"),
        (EDITS + GROUPS + build_xml("jobs", JOB_COLUMNS, *STEPS, ("k", "errorloc", "spare")), {}, "define 2 jobs"),
        (EDITS + GROUPS, {"edit_groups": ["part"]}, "Did you mean 'parts'"),
        ("a >= 0", {"edit_groups": ["parts"]}, "the rules have no groups"),
    ],
)
def test_ambiguous_metadata_is_rejected(text, options, message):
    with pytest.raises(RuleError, match=message):
        list_rule_names(text, **options)
