import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from editrules.errors import InputError
from editrules.rules import limits
from editrules.rules.errors import RuleError
from editrules.rules.load import load_rules
from editrules.rules.options import RuleOptions
from tests.rules.helpers import build_batch, check_csv


def load_clauses(text):
    return [rule.clauses for rule in load_rules(text).rules]


def load_problems(text):
    with pytest.raises(RuleError) as raised:
        load_rules(text)
    return raised.value.problems


@pytest.mark.parametrize(
    ("text", "equivalent_text"),
    [
        ('if age in ["0"] then pay == 0', 'if (age %in% c("0")) pay == 0'),
        ("if (a + b) > 2 then c > 0", "!(a + b > 2) | c > 0"),
        ("if (a > 0) -b > 0", "a <= 0 or -b > 0"),
        ("if (a > 0)\n  b > 0", "if (a > 0) { b > 0 }"),
        ("if (a > 0) b > 0 else c > 0", "(a <= 0 | b > 0) & (a > 0 | c > 0)"),
        ("a > 0 | b > 0 & c > 0", "a > 0 || (b > 0 && c > 0)"),
        ("!a > 0", "a <= 0"),
        ("t == a +  # the parts\n  b", "t == (a\n + b)"),
        ("in_range(x, min = 0, max = 9)", "0 <= x <= 9"),
        ("x %% 1 == 0", "x == round(x)"),
        ("x <= -2^2 + 10^3 / 4", "x ≤ 246L"),
        ("t == rowSums(cbind(a, b))", "m := a + b; t == m"),
        ("L <- letters[1:2]\nk %in% L", "k in ['a', 'b']"),
        ("`:=`(m, a + b); t == m", "t == a + b"),
        ("x<-1", "x < (-1)"),
        ("x <= Inf & x >= 0", "x >= 0"),
        ("pmax(a, b) <= 3", "a <= 3 & b <= 3"),
    ],
)
def test_equivalent_spellings(text, equivalent_text):
    assert load_clauses(text) == load_clauses(equivalent_text)


def test_names_labels_and_origins():
    rules = load_rules('x >= 0\n\n# why\npay "Pay is positive": y > 0\nsoft `odd one`: x <  y\nsoft: x < 9').rules
    assert [(rule.name, rule.label, rule.soft, rule.origin, rule.text) for rule in rules] == [
        ("rule_1", "", False, "line 1", "x >= 0"),
        ("pay", "Pay is positive", False, "line 4", "y > 0"),
        ("odd one", "", True, "line 5", "x < y"),
        ("rule_4", "", True, "line 6", "x < 9"),
    ]


def test_group_expands_to_one_rule_per_field():
    rules = load_rules("G := var_group(a, `b c`)\npos: G >= 0 | x < -9").rules
    assert [(rule.name, rule.text) for rule in rules] == [
        ("pos.a", "a >= 0 | x < -9"),
        ("pos.b c", "`b c` >= 0 | x < -9"),
    ]


def test_quoted_and_unicode_names():
    rule = "`net pay` + `1st-rate` == größe.kg & class > 0 & `in` > 0"
    assert check_csv(rule, "net pay,1st-rate,größe.kg,class,in\n1,2,3,1,1") == ["P"]


@pytest.mark.parametrize(
    ("text", "location", "fix"),
    [
        ("x >= 0\nt = a + b", (2, 3), "=="),
        ("x =< 1", (1, 3), "<="),
        ("net sales > 0", (1, 5), "backticks"),
        ("2x > 0", (1, 2), "*"),
        ("x > 1,5", (1, 6), "decimal point"),
        ("x > 5%", (1, 6), "fraction"),
        ("(a + b > 0\nc > 0", (1, 1), ")"),
        ("x >", (1, 4), "Complete"),
        ("a > 0 AND b > 0", (1, 7), "'and'"),
        ("abz(x) < 1", (1, 1), "'abs'"),
        ("if a > 0 b > 0", (1, 10), "then"),
        ('k == "a', (1, 6), "quotes"),
        ("a + b", (1, 1), "Compare"),
        ("t == sum(a, b)", (1, 6), "a + b"),
        ("m <- a + b", (1, 3), ":="),
    ],
)
def test_syntax_error_location_and_fix(text, location, fix):
    (problem,) = load_problems(text)
    assert (problem.line, problem.column) == location
    assert fix in problem.fix


def test_all_errors_reported_together():
    assert [problem.line for problem in load_problems("a = 1\nb > 0\nx: c > 0\nx: d > 0\ne / 0 > 1")] == [1, 4, 5]


@pytest.mark.parametrize("text", ["p * q <= v", "a / b <= c", "log(x) > 0", "x > mean(x)", "x %% 5 == 0", "is.na(b)"])
def test_unsupported_rule_rejected_unless_soft(text):
    (problem,) = load_problems(f"odd: {text}")
    assert problem.rule == "odd"
    assert "cannot be honoured" in problem.message
    assert load_rules(f"soft odd: {text}").soft
    assert load_rules(f"odd: {text}", RuleOptions(soft=["odd"])).soft


def test_soft_and_whole_options():
    assert load_rules("x > 0", RuleOptions(whole=["x"])).rules[1].name == "whole_x"
    with pytest.raises(RuleError, match="Did you mean 'rule_1'"):
        load_rules("x > 0", RuleOptions(soft=["rule1"]))


@pytest.mark.parametrize(
    "text",
    [
        "(" * 5000 + "x > 0" + ")" * 5000,
        "-" * 5000 + "x > 0",
        "x" + " * 1" * 5000 + " > 0",
        "x > 1e999",
        "x > 9^9^9",
        "x in 1:1000000000",
        "x in 1:9000\n" * 50,
        " | ".join(f"(a{n} > 0 & b{n} > 0)" for n in range(40)),
        " + ".join(f"abs(a{n})" for n in range(40)) + " > 0",
        "xor(" * 30 + "a" + ", b)" * 30,
        "d0 := x\n" + "".join(f"d{n + 1} := d{n} + d{n}\n" for n in range(60)),
        "d0 := x\n" + "".join(f"d{n + 1} := -d{n}\n" for n in range(200)),
        "#" * (limits.MAX_BYTES + 1),
    ],
    ids=lambda text: text[:12],
)
def test_input_over_limit_rejected(text, monkeypatch):
    monkeypatch.setattr(limits, "MAX_TERMS", 30_000)
    assert any(word in load_problems(text)[0].message for word in ("limit", "more than", "at most", "too large"))


def test_rule_limit_counts_expanded_groups(monkeypatch):
    monkeypatch.setattr(limits, "MAX_RULES", 5)
    assert "5 rules" in load_problems("var_group(a, b, c) >= var_group(x, y)")[0].message


def test_long_sum_within_nesting_limit():
    assert len(load_rules("t == " + " + ".join(f"x{n}" for n in range(1500))).fields) == 1501


TOKENS = "x y k 0 1 2.5 'a' TRUE Inf ( ) ( ) [ ] { } + - * / ^ %% : , < <= == != & | ! if then else in not within"
TOKENS += " abs( c( round( is.na( var_group( pmax( mean( in_range( is_unique( := <- soft ; = ` # --- rules: letters"


@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(st.text(max_size=40) | st.lists(st.sampled_from([*TOKENS.split(), "\n"]), max_size=12).map(" ".join))
def test_any_text_gives_rules_or_an_input_error(text):
    try:
        batch = build_batch(text, "x,y,k\n1,2,a\n,0.5,")
    except InputError as error:
        assert str(error)
    else:
        assert batch.check_hard_rules().shape[1] + batch.check_soft_rules().shape[1] == len(batch.ruleset.rules) > 0


def test_common_denominator_is_limited():
    text = " + ".join(f"x{index} / {10**55 + index}" for index in range(9)) + " > 1"
    assert "common denominator" in load_problems(text)[0].message
