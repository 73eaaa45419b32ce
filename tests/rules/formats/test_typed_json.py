import json

import pytest

from editrules.errors import InputError
from editrules.rules.load import load_rules


@pytest.mark.parametrize(
    ("rule", "text"),
    [
        ({"type": "range", "field": "net pay", "lower": 0, "upper": 9.5}, "0 <= `net pay` <= 9.5"),
        ({"type": "range", "field": "x", "min": 0, "strict": True}, "x > 0"),
        ({"type": "ratio", "numerator": "a", "denominator": "b", "max": 0.1}, "a / b <= 0.1"),
        ({"type": "balance", "total": "t", "parts": ["a", "b"], "tolerance": 2}, "t == a + b within 2"),
        ({"type": "balance", "total": "t", "parts": {"a": -1, "b": 0.4}}, "t == -a + 0.4 * b"),
        ({"type": "linear", "coefficients": {"a": 2, "b": -1}, "op": "<", "constant": -3}, "2 * a - b < -3"),
        ({"type": "codes", "field": "k", "codes": ['a"b', 1, True]}, "k in ['a\"b', 1, TRUE]"),
        ({"type": "whole", "field": "n"}, "n %% 1 == 0"),
        ({"if": "a > 0", "then": {"type": "any", "of": ["b > 0", "c > 0"]}}, "if (a > 0) b > 0 | c > 0"),
        ({"type": "none", "of": ["a > 0", "b > 0"]}, "a <= 0 & b <= 0"),
    ],
)
def test_typed_rule_equals_text_rule(rule, text):
    for source in ([rule], rule, json.dumps({"rules": [rule]})):
        assert load_rules(source).rules[0].clauses == load_rules(text).rules[0].clauses


def test_decimal_precision_preserved():
    (rule,) = load_rules('[{"type": "range", "field": "x", "upper": 12345678901234567890.12, "name": "cap"}]').rules
    assert (rule.name, rule.text) == ("cap", "x <= 12345678901234567890.12")


@pytest.mark.parametrize(
    ("text", "expected_text"),
    [
        ('[{"type": "range", "field": "x"}]', "'lower', 'upper' or both"),
        ('[{"type": "range", "field": "x", "lower": 0, "uper": 1}]', "uper"),
        ('[{"type": "range", "field": "x", "lower": NaN}]', "finite"),
        ('[{"type": "range", "field": "x", "lower": 1e999999999}]', "digits"),
        ('[{"type": "circle"}]', "circle"),
        ('[{"expr": "a > 0", "expr": "b > 0"}]', "twice"),
        ('[{"expr": "a > 0"}\n{', "line 2"),
        ('[{"if": "a > 0", "then": {"expr": "b > 0", "soft": true}}]', "whole rule"),
        ("[" * 100_000, "nested"),
        ("[" + '{"type": "all", "of": [' * 60 + '"a > 0"' + "]}" * 60 + "]", "nested"),
    ],
    ids=lambda value: value[:20],
)
def test_error_messages(text, expected_text):
    with pytest.raises(InputError, match=expected_text):
        load_rules(text)
