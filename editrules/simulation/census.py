"""A simulated census of persons in households, for the tutorial and the tests."""

from typing import NamedTuple

import numpy as np
import polars as pl

CENSUS_RULES = """\
relation in ["head", "partner", "child", "parent", "lodger"]
sex in ["female", "male"]
tenure in ["owned", "rented"]
language in ["english", "welsh", "polish", "urdu"]
0 <= age <= 105
is_whole(age)
income >= 0

head := member(relation == "head")
one_head: count(relation == "head") == 1
one_partner: count(relation == "partner") <= 1
one_tenure: same(tenure)
income_total: household_income == total(income)

adults: if (relation in ["head", "partner"]) age >= 16
child_age: if (relation == "child") 14 <= head$age - age <= 60
parent_age: if (relation == "parent") age - head$age >= 14
child_income: if (age < 15) income == 0
"""
_RELATIONS = ("head", "partner", "child", "parent", "lodger")
_LANGUAGES, _LANGUAGE_PROBABILITIES = ("english", "welsh", "polish", "urdu"), (0.7, 0.15, 0.1, 0.05)
_FIELDS = ("relation", "sex", "age", "language", "income", "tenure", "household_income")

type _Person = dict[str, str | int | None]


class Census(NamedTuple):
    data: pl.DataFrame  # as reported
    rules: str
    truth: pl.DataFrame


def _simulate_household(rng: np.random.Generator) -> list[_Person]:
    head_age, head_sex = int(20 + 70 * rng.beta(2, 2.6)), int(rng.integers(2))
    members = [("head", head_sex, head_age)]
    if has_partner := rng.random() < 0.6:
        age = head_age + rng.normal(2 - 4 * head_sex, 3.5)
        members.append(("partner", head_sex if rng.random() < 0.03 else 1 - head_sex, int(np.clip(age, 18, 100))))
    gap = max(int(rng.normal(28, 4.5)), 17)
    for _ in range(rng.poisson(1.9 if has_partner else 0.6)):
        if 0 <= head_age - gap < 25 and gap <= 48:
            members.append(("child", int(rng.integers(2)), head_age - gap))
        gap += 1 + int(rng.poisson(1.8))
    if head_age < 62 and rng.random() < 0.06:
        members.append(("parent", int(rng.random() < 0.3), head_age + int(np.clip(rng.normal(28, 5), 16, 42))))
    if rng.random() < 0.07:
        members.append(("lodger", int(rng.integers(2)), 18 + int(rng.gamma(2, 5)) % 70))
    prosperity, language = rng.normal(0, 0.35), rng.choice(_LANGUAGES, p=_LANGUAGE_PROBABILITIES)
    persons: list[_Person] = []
    for relation, sex, age in members:
        has_income = age >= 16 and rng.random() < (0.4 if age < 22 else 0.9)
        log_income = 10.3 - ((age - 48) / 34) ** 2 + prosperity + rng.normal(0, 0.4)
        is_shared = rng.random() < (0.3 if relation == "lodger" else 0.93) or relation == "head"
        own_language = language if is_shared else rng.choice(_LANGUAGES, p=_LANGUAGE_PROBABILITIES)
        values = relation, ("female", "male")[sex], age, str(own_language), int(np.exp(log_income)) * has_income
        persons.append(dict(zip(_FIELDS, values, strict=False)))
    total = sum(int(person["income"] or 0) for person in persons)
    is_owned = rng.logistic() < (head_age - 38) / 12 + 2 * prosperity
    return [person | {"tenure": "owned" if is_owned else "rented", "household_income": total} for person in persons]


def _inject_error(persons: list[_Person], rng: np.random.Generator) -> None:
    person = persons[rng.integers(len(persons))]
    field = str(rng.choice(["relation", "age", "income", "household_income", "tenure"], p=[0.3, 0.35, 0.2, 0.1, 0.05]))
    value = person[field]
    if isinstance(value, str):
        person[field] = str(
            rng.choice(
                [other for other in (_RELATIONS if field == "relation" else ("owned", "rented")) if other != value]
            )
        )
    elif value is not None and field == "age":
        person[field] = int(rng.choice([value % 10, value % 10 * 10 + value // 10, rng.integers(100)]))
    elif value is not None:
        wrong_value = int(rng.choice([value * 10, value // 12, value + 1000 * rng.integers(1, 9)]))
        for member in persons if field == "household_income" else [person]:
            member[field] = wrong_value


def example_census(
    household_count: int = 1000, seed: int = 1, error_rate: float = 0.2, blank_rate: float = 0.02
) -> Census:
    """Return a census as reported, its rules, and its true values.

    Parameters
    ----------
    household_count : int
    seed : int
    error_rate : float
        The probability that a household gets one error, which may break no rule.
    blank_rate : float
        The probability that a cell is missing.
    """
    rng, true_persons, reported_persons = np.random.default_rng(seed), [], []
    for household in range(1, household_count + 1):
        persons = [{"household": household} | person for person in _simulate_household(rng)]
        true_persons += [dict(person) for person in persons]
        if rng.random() < error_rate:
            _inject_error(persons, rng)
        reported_persons += [
            person | {field: None for field in _FIELDS if rng.random() < blank_rate} for person in persons
        ]
    data, truth = (
        pl.DataFrame(rows, infer_schema_length=None).with_row_index("id", 1)
        for rows in (reported_persons, true_persons)
    )
    return Census(data, CENSUS_RULES, truth)
