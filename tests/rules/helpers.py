"""Small batches, and random rules with an independent reference evaluator."""

import io
import operator
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import product
from typing import NamedTuple

import polars as pl

from editrules.rules.batch import Batch, bind_rules
from editrules.rules.load import load_rules
from editrules.rules.options import RuleOptions
from editrules.tables.read import read_table

Record = Mapping[str, Fraction | int | str]
OPERATORS = {
    "<=": operator.le,
    "<": operator.lt,
    ">=": operator.ge,
    ">": operator.gt,
    "==": operator.eq,
    "!=": operator.ne,
}
NUMBERS, CODES, MAX_VALUE = ("x", "y", "z"), ("a", "b", "c"), 4
DOMAIN = [
    *(f"0 <= {name} <= {MAX_VALUE}" for name in NUMBERS),
    *(f"is_whole({name})" for name in NUMBERS),
    'k in ["a", "b", "c"]',
]


def parse_csv(csv: str) -> pl.DataFrame:
    return pl.read_csv(io.StringIO(csv), infer_schema=False)


def build_batch(rules: object, csv: str, **settings: object) -> Batch:
    options = RuleOptions.model_validate(settings)
    return bind_rules(read_table(parse_csv(csv)), load_rules(rules, options), options)


def check_csv(rules: object, csv: str, **settings: object) -> list[str]:
    """For each rule, a letter for each record: Pass, Fail or Undecided."""
    batch = build_batch(rules, csv, **settings)
    return ["".join("FUP"[result] for result in column) for column in batch.check_rules(batch.ruleset.rules).T]


class RandomRule(NamedTuple):
    text: str
    holds: Callable[[Record], bool]
    premise: Callable[[Record], bool] | None = None


def enumerate_records() -> Iterator[Record]:
    for *numbers, code in product(*[range(MAX_VALUE + 1)] * len(NUMBERS), CODES):
        yield dict(zip(NUMBERS, numbers, strict=True)) | {"k": code}


def format_csv(records: Sequence[Record]) -> str:
    return "\n".join([",".join(records[0]), *(",".join(map(str, record.values())) for record in records)])


def draw_rule(rng: random.Random, depth: int = 2) -> RandomRule:
    kind = rng.choice(["atom"] * 3 + ["if", "if", "or", "and", "not"]) if depth else "atom"
    if kind == "atom":
        return _draw_atom(rng)
    first, second = draw_rule(rng, depth - 1), draw_rule(rng, depth - 1)
    if kind == "if":
        text = rng.choice(["if ({}) ({})", "if ({}) then ({})"]).format(first.text, second.text)
        return RandomRule(text, lambda record: not first.holds(record) or second.holds(record), first.holds)
    if kind == "not":
        return RandomRule(f"!({first.text})", lambda record: not first.holds(record))
    join = any if kind == "or" else all
    return RandomRule(f"({first.text}) {kind} ({second.text})", lambda r: join([first.holds(r), second.holds(r)]))


def _draw_atom(rng: random.Random) -> RandomRule:
    kind, sign, limit = rng.choice("llllrack"), rng.choice(list(OPERATORS)), rng.randint(-1, 5)
    weights = {name: rng.choice([-3, -2, -1, -1, 1, 1, 2]) for name in rng.sample(NUMBERS, rng.randint(1, 3))}
    text = " + ".join(f"{weight} * {name}" for name, weight in weights.items())

    def evaluate_sum(record: Record) -> Fraction:
        return sum((weight * Fraction(record[name]) for name, weight in weights.items()), Fraction(0))

    if kind == "l":
        return RandomRule(f"{text} {sign} {limit}", lambda record: OPERATORS[sign](evaluate_sum(record), limit))
    if kind == "a":
        return RandomRule(
            f"abs({text}) {sign} {limit}", lambda record: OPERATORS[sign](abs(evaluate_sum(record)), limit)
        )
    if kind == "r":

        def ratio_holds(record: Record) -> bool:
            numerator, denominator = evaluate_sum(record), Fraction(record["y"]) - 2
            return OPERATORS[sign](numerator / denominator, limit) if denominator else OPERATORS[sign](numerator, 0)

        return RandomRule(f"({text}) / (y - 2) {sign} {limit}", ratio_holds)
    if kind == "c":
        numbers = rng.sample(range(MAX_VALUE + 1), 3)
        return RandomRule(f"x in {numbers}", lambda record: record["x"] in numbers)
    codes = rng.sample(CODES, rng.randint(1, 2))
    return RandomRule(f"k in {codes}", lambda record: record["k"] in codes)
