"""R constructs. The expected results are those of validate 1.1.6, unless a test says otherwise."""

import pytest

from editrules.errors import InputError
from editrules.persistence.rule_serialization import deserialize_rules, serialize_rules
from editrules.rules.errors import RuleError
from editrules.rules.load import load_rules
from editrules.rules.options import RuleOptions
from tests.rules.helpers import build_batch, check_csv


def load_clauses(text):
    return [rule.clauses for rule in load_rules(text).rules]


@pytest.mark.parametrize(
    ("text", "equivalent_text"),
    [
        ("all(a > 0)", "a > 0"),
        ("all(a > 0, b > 0, na.rm = T) & all(c > 0)", "a > 0 & b > 0 & c > 0"),
        ("p := all(a > 0); p & b > 0", "a > 0 & b > 0"),
        ("all_complete(a, b)", "is_complete(a, b)"),
        ("in_range(a, 0, 9, strict = T)", "0 < a < 9"),
        ("flag %in% c(T, F)", "flag in [TRUE, FALSE]"),
        ("is.na(a) == F", "!is.na(a)"),
        ("if (flag == T) other != F", "if (flag == TRUE) other != FALSE"),
        ("t == rowSums(data.frame(a, b), na.rm = FALSE)", "t == a + b"),
        ("a %in% 2.5:0", "a in [0.5, 1.5, 2.5]"),
        (r'k == "caf\u00e9"', 'k == "café"'),
    ],
)
def test_equivalent_forms(text, equivalent_text):
    assert load_clauses(text) == load_clauses(equivalent_text)


@pytest.mark.parametrize("prefix", ["", "soft: "])
@pytest.mark.parametrize(
    "text", ["!all(x > 0)", "all(x > 0) | y > 0", "if (all(x > 0)) y > 0", "if (y > 0) all(x > 0)", "all(x > 0) == F"]
)
def test_all_without_record_level_meaning_rejected(prefix, text):
    with pytest.raises(RuleError, match="aggregates over all records"):
        load_rules(prefix + text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("any(x > 0)", "compares records"),
        ("rowMeans(cbind(a, b), na.rm = TRUE) > 0", "number of reported values"),
        ("rowSums(cbind(2 * a, b), na.rm = TRUE) > 0", "plain fields"),
        ("rowSums(cbind(a, b), na.rm = c) > 0", "TRUE or FALSE"),
        ("as.character(a) < 2", "alphabetically"),
        ("a %in% c(NA)", "is.na"),
        ("in_range(a, min = 0, min = 1, max = 2)", "twice"),
    ],
)
def test_unsupported_forms_rejected(text, message):
    with pytest.raises(RuleError, match=message):
        load_rules(text)


def test_repeated_group_is_cartesian_product():
    ruleset = load_rules("G := var_group(a, b)\nr: G <= 2 * G")
    assert [(rule.name, rule.text) for rule in ruleset.rules] == [
        (f"r.{left}.{right}", f"{left} <= 2 * {right}") for left in "ab" for right in "ab"
    ]
    assert "every combination" in ruleset.notes[0]


@pytest.mark.parametrize(
    ("text", "rule_count"),
    [
        ("is_whole(G)", 2),
        ("in_range(G, 0, 9)", 2),
        ("0 <= G <= 9", 2),
        ("if (G > 0) c > 0 else c < 0", 2),
        ("m := G + 1; m > 2 * m", 4),
        ("var_group(G, c) > 0", 3),
        ("G >= var_group(c + 1, abs(c), abs(d))", 6),
    ],
)
def test_each_written_use_of_group_is_one_factor(text, rule_count):
    assert len(load_rules(f"G := var_group(a, b); {text}").rules) == rule_count


def test_t_is_field_when_quoted_or_used_as_number():
    assert check_csv("a == T; T >= 0", "a,T\n5,5\n1,5") == ["PF", "PP"]
    assert check_csv("a == `T`", "a,T\n5,5\n1,5") == ["PF"]
    assert load_rules("a = F;", RuleOptions(accept_negative=True)).fields == ("a", "F")


def test_t_is_boolean_unless_column_matches():
    assert check_csv("flag == T", "flag,x\nTRUE,1\nFALSE,1\n,1") == ["PFU"]
    assert check_csv("flag == T; t > 0", "flag,t\nTRUE,5") == ["P", "P"]
    with pytest.raises(InputError, match="'T' is ambiguous"):
        check_csv("flag == T", "flag,T\n1,1")


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ("t == rowSums(cbind(a, b), na.rm = TRUE)", "PPFPU"),
        ("t != rowSums(cbind(a, b), na.rm = TRUE)", "FFPFU"),
        ("t >= rowSums(cbind(a, b), na.rm = T) & t <= a + b", "PUUUU"),
        ("2 * a >= rowSums(cbind(a, b), na.rm = T)", "FPPUP"),
        ("soft: t * t == rowSums(cbind(a, b), na.rm = T)^2", "PPFPU"),
    ],
)
def test_row_sums_count_missing_as_zero(rule, expected):
    ruleset = load_rules(rule)
    assert check_csv(ruleset, "a,b,t\n1,2,3\n5,,5\n5,,6\n,,0\n1,1,") == [expected]
    assert deserialize_rules(serialize_rules(ruleset)) == ruleset


def test_row_sums_constrain_completed_records_as_plain_sums():
    csv = "a,b,t\n5,,6"
    assert build_batch("t == rowSums(cbind(a, b), na.rm = T)", csv).system == build_batch("t == a + b", csv).system


def test_na_in_code_list():
    """Validate leaves the unlisted code 7 undecided. Only listed codes can pass, so here it fails."""
    assert check_csv("k %in% c(1, 2, NA); k %in% c('1', NA_character_)", "k,x\n1,0\n,0\n7,0") == ["PUF", "PUF"]
    assert "NA in a code list" in load_rules("k %in% c(1, NA)").notes[0]


@pytest.mark.parametrize("use_count", [13, 2000])
def test_large_group_product_rejected_before_expansion(use_count):
    with pytest.raises(RuleError, match="With its groups expanded"):
        load_rules("G := var_group(a, b); " + " >= ".join(["G"] * use_count))
