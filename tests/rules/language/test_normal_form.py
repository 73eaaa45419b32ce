import random
from itertools import product

import pytest

from editrules.rules.errors import RuleError
from editrules.rules.load import load_rules
from tests.rules.helpers import OPERATORS, check_csv, format_csv

VALUES = range(12)
RECORDS = [dict(zip("kab", values, strict=True)) for values in product(VALUES, VALUES, [0, 5, 11])]


def count_conditions(text):
    return sum(map(len, load_rules(text).rules[0].clauses))


@pytest.mark.parametrize(
    "template",
    [
        "k == {i} and a <= {n}",
        "k == 'c{i}' and {i} <= a <= {n}0",
        "k in [{i}, 100{i}] and a{i} <= {n} and b{i} > 0",
        "{i}0 <= size < {i}9 and a{i} <= {n}",
        "size >= {i} and a <= {n}",
        "k == {group} and m == {i} and a{i} <= {n}",
    ],
)
@pytest.mark.parametrize("alternative_count", [10, 50])
def test_alternatives_have_polynomial_size(template, alternative_count):
    alternatives = (template.format(i=i, n=7 * i + 3, group=i % 5) for i in range(1, alternative_count + 1))
    assert count_conditions(" or ".join(f"({text})" for text in alternatives)) <= 10 * alternative_count + 20


def draw_alternative(rng, index, guard_type):
    guards = {
        "equality": (f"k == {index}", lambda value: value == index),
        "list": (f"k in [{index}, {index + 20}]", lambda value: value == index),
        "interval": (f"-{index + 1} < -k <= -{index}", lambda value: value == index),
        "overlap": (f"{index} <= k <= {index + 1}", lambda value: index <= value <= index + 1),
        "threshold": (f"2 * k > {index}", lambda value: 2 * value > index),
        "other": (f"b == {index}", None),
    }
    guard, holds = guards[guard_type]
    field, operator, limit = rng.choice("ab"), rng.choice(list(OPERATORS)), rng.choice(VALUES)

    def evaluate_alternative(record):
        return (holds(record["k"]) if holds else record["b"] == index) and OPERATORS[operator](record[field], limit)

    return f"({guard} & {field} {operator} {limit})", evaluate_alternative


@pytest.mark.parametrize("seed", range(40))
def test_compact_form_matches_reference_evaluator(seed):
    rng = random.Random(seed)
    guard_types = [rng.choice(["equality", "list", "interval", "overlap", "threshold"])] * 8 + ["other", "equality"]
    alternatives = [draw_alternative(rng, rng.choice(VALUES), rng.choice(guard_types)) for _ in range(8)]
    expected = "".join("FP"[any(holds(record) for _, holds in alternatives)] for record in RECORDS)
    assert check_csv(" | ".join(text for text, _ in alternatives), format_csv(RECORDS)) == [expected]


def test_subsumption_keeps_three_valued_results():
    rule = " | ".join(f"(k == {code} & a <= {code})" for code in range(10))
    assert check_csv(rule, "k,a\n,10\n,9\n3,\n11,\n3,3\n3,4") == ["FUUFPF"]


def test_unstructured_alternatives_exceed_limit():
    with pytest.raises(RuleError, match=r"5,000 conditions.*one 'if"):
        load_rules(" | ".join(f"(a{index} > 0 & b{index} > 0)" for index in range(10)))
