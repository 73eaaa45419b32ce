import pytest

from editrules.rules.errors import RuleError
from editrules.rules.load import load_rules
from tests.rules.helpers import check_csv

FILE = """---
options:
  raise: none
  lin.eq.eps: 0.5
  lin.ineq.eps: 0.25
---
rules:
- expr: t == a + b
  name: sum
  label: 'The parts add up'
  created: 2020-01-01 10:00:00
  meta:
    severity: error
- expr: |
    if (a > 0)
      b <= 1
  name: sum
- expr: a < 1
  meta: {severity: warning}
"""


def test_names_labels_and_severity():
    assert [(rule.name, rule.label, rule.soft, rule.line) for rule in load_rules(FILE).rules] == [
        ("sum", "The parts add up", False, 8),
        ("sum.1", "", False, 14),
        ("rule_3", "", True, 18),
    ]


def test_tolerances_widen_all_but_strict_bounds():
    assert check_csv(FILE, "a,b,t\n1,1.25,2.75\n1,1.26,2.77") == ["PF", "PF", "FF"]
    assert check_csv(FILE, "a,b,t\n1,1,4", tolerance=2)[0] == "P"


@pytest.mark.parametrize("expression", ["! a > 0", "!(a > 0)", "'!(a > 0)'"])
def test_negation_is_not_a_yaml_tag(expression):
    assert check_csv(f"rules:\n- expr: {expression}\n", "a\n0\n1") == ["PF"]


@pytest.mark.parametrize(
    ("text", "line", "expected_text"),
    [
        ("rules:\n- expr: a > 0\n- expr: b = 1\n", 3, "'='"),
        ("rules:\n- name: x\n", 2, "no 'expr'"),
        ("rules:\n- expr: a > 0\n  expr: b > 0\n", 3, "twice"),
        ("rules:\n- expr: ''\n", 2, "empty"),
        ("rules:\n- expr: a > 0\n bad: [\n", 3, "not valid YAML"),
        ("options:\n  lin.eq.eps: wide\n", 2, "tolerance"),
        ("options:\n  raise: all\nrule:\n- expr: a > 0\n", 4, "not a section"),
        ("---\noptions: {}\n---\n\na >> 0\n", 5, "'>'"),
        ("rules: " + "[" * 100, None, "nested"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_error_line_numbers(text, line, expected_text):
    with pytest.raises(RuleError, match=expected_text) as raised:
        load_rules(text)
    assert raised.value.problems[0].line == line


def test_aliases_count_towards_size_limit():
    assert len(load_rules("rules:\n- &first {expr: a > 0}\n- *first\n").rules) == 2
    with pytest.raises(RuleError, match="limit of 1,000,000 bytes"):
        load_rules("rules:\n- &first {expr: a > 0, description: " + "x" * 100_000 + "}\n" + "- *first\n" * 100)
