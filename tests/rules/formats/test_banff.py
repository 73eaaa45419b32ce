import pytest

from editrules.errors import InputError
from editrules.rules.load import load_rules, load_upload
from editrules.rules.options import RuleOptions

ACCEPT_NEGATIVE = RuleOptions(accept_negative=True)


def get_rule_texts(ruleset):
    return [rule.text for rule in ruleset.rules]


def test_modifiers_strictness_and_letter_case():
    edits = "a + b\n = T; /* why; */ pass: A < 2 * t; FAIL: b > 0.6 * t; Fail: a != in; REJET: a <= 1;"
    assert get_rule_texts(load_rules(edits, ACCEPT_NEGATIVE)) == [
        "a + b == `T`",
        "a <= 2 * `T`",
        "b <= 0.6 * `T`",
        "a == `in`",
        "a >= 1",
    ]


def test_non_negativity_default_and_note():
    ruleset = load_rules("a = b;")
    assert get_rule_texts(ruleset) == ["a == b", "a >= 0", "b >= 0"]
    assert "accept_negative" in ruleset.notes[0]
    assert "accepted" in load_rules("a = b;", ACCEPT_NEGATIVE).notes[0]


def test_plain_inequalities_need_explicit_format():
    assert get_rule_texts(load_rules("a < b;")) == ["a < b"]
    assert "Banff" in load_rules("a < b;").notes[0]
    assert get_rule_texts(load_upload("a < b;", "edits.banff", ACCEPT_NEGATIVE)) == ["a <= b"]
    assert get_rule_texts(load_rules(["a < b", "a > 1"], RuleOptions(rules_format="banff")))[:2] == ["a <= b", "a >= 1"]


def test_modifier_is_not_a_rule_name():
    assert get_rule_texts(load_rules("FAIL: a > b", ACCEPT_NEGATIVE)) == ["a <= b"]
    with pytest.raises(InputError, match="Banff"):
        load_rules("if (a > 0) b > 0\nFAIL: a > b")


@pytest.mark.parametrize("edits", ["a = b; PASS: a != b;", "FAIL: a = b;", "a = b\nb <= c;", "a = b; /* open c = d;"])
def test_bad_edits_are_refused(edits):
    with pytest.raises(InputError, match="line"):
        load_rules(edits)
