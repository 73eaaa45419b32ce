"""Small groups whose posterior can be enumerated, each with a model that was fitted to similar groups."""

from dataclasses import dataclass, field
from functools import cache
from itertools import product

import numpy as np

from editrules.groups.kernels.constraints import is_group_feasible
from editrules.groups.kernels.structures import Groups
from editrules.groups.kernels.target import compute_log_joint, load_group
from editrules.inputs.prepare import prepare_batch
from editrules.kernels.runtime.jit import compile_wrapper, jit_internal
from editrules.kernels.runtime.struct_reference import get_reference
from editrules.options import Options
from editrules.parallel import create_executor
from editrules.pipeline.group_run import GroupRun
from editrules.rules.groups.grouping import Grouping

NAN = np.nan


@dataclass(frozen=True)
class Case:
    """Categories are the numbers from 0, so a value is its own index."""

    rules: str
    member_domains: dict  # the number of values of each member-level field
    reported: list  # (member, field), in the order of `names`
    group_domains: dict = field(default_factory=dict)
    derived: dict = field(default_factory=dict)  # functions of the columns, each of shape (state, member)
    locked: tuple = ()  # (member, field) pairs

    @property
    def names(self):
        return [*self.member_domains, *self.group_domains, *self.derived]

    def enumerate_states(self):
        size, columns = len(self.reported), {}
        domains = [*np.repeat(list(self.member_domains.values()), size), *self.group_domains.values()]
        cells = np.array(list(product(*map(range, domains))), float)
        for index, name in enumerate(self.member_domains):
            columns[name] = cells[:, index * size : (index + 1) * size]
        for index, name in enumerate(self.group_domains, size * len(self.member_domains)):
            columns[name] = cells[:, [index] * size]
        for name, compute in self.derived.items():
            columns[name] = np.broadcast_to(compute(columns), (len(cells), size))
        return np.stack(list(columns.values()), -1)


def sum_members(values):
    return values.sum(1, keepdims=True)


HEAD = "role in 0:2; head := member(role == 0); count(role == 0) == 1; count(role == 1) <= 1; "
COUPLE = (
    HEAD + "0 <= age <= 31; is_whole(age); if (role == 1) abs(age - head$age) <= 6; if (role == 2) head$age - age >= 9"
)
FAMILY = HEAD + "sex in 0:1; tenure in 0:1; same(tenure); if (role == 1) sex != head$sex"
FIRM = "0 <= a <= 5; 0 <= b <= 4; sales == a + 2 * b; firm_sales == total(sales)"
FIRM_TOTALS = {"sales": lambda c: c["a"] + 2 * c["b"], "firm_sales": lambda c: sum_members(c["sales"])}
CASES = {
    "age or role is wrong": Case(COUPLE, {"role": 3, "age": 32}, [[0, 12], [2, 20]]),
    "two heads and a missing age": Case(COUPLE, {"role": 3, "age": 32}, [[0, NAN], [0, 25]]),
    "no head, and a group-level field differs": Case(
        FAMILY, {"role": 3, "sex": 2}, [[1, 0, 0], [2, NAN, 1], [2, 1, 1]], {"tenure": 2}
    ),
    "missing roles and a locked cell": Case(
        FAMILY, {"role": 3, "sex": 2}, [[NAN, 0, NAN], [NAN, 0, NAN], [1, 0, NAN]], {"tenure": 2}, locked=((2, 0),)
    ),
    "a category that members share": Case(
        HEAD + "language in 0:9; if (role == 2) language == head$language",
        {"role": 3, "language": 10},
        [[0, 3], [2, 7]],
    ),
    "nested totals disagree": Case(FIRM, {"a": 6, "b": 5}, [[2, 1, 4, 12], [3, 2, 9, 12]], derived=FIRM_TOTALS),
    "missing parts of a total": Case(
        FIRM, {"a": 6, "b": 5}, [[NAN, NAN, NAN, 11], [NAN, 1, NAN, NAN]], derived=FIRM_TOTALS
    ),
    "a count and a conditional total": Case(
        "0 <= age <= 8; 0 <= pay <= 3; children == count(age < 4); adult_pay == total(pay, age >= 4)",
        {"age": 9, "pay": 4},
        [[6, 2, 1, 5], [7, NAN, 1, 5]],
        derived={
            "children": lambda c: sum_members(c["age"] < 4),
            "adult_pay": lambda c: sum_members(c["pay"] * (c["age"] >= 4)),
        },
    ),
    "shares with a fixed total": Case(
        "0 <= share <= 12; total(share) == 12; if (share > 6) count(share > 0) <= 2", {"share": 13}, [[5], [9], [1]]
    ),
}


@jit_internal
def _evaluate_groups(arguments, groups, log_joint, is_feasible):
    context = get_reference(arguments)
    for group in range(len(log_joint)):
        load_group(context, groups, group)
        log_joint[group], is_feasible[group] = compute_log_joint(context), is_group_feasible(context)


_evaluate = compile_wrapper(_evaluate_groups)


def evaluate_states(context, groups):
    """Return the log joint density of each group's state, and whether the kernels find it feasible."""
    log_joint, is_feasible = np.zeros(len(groups.streams)), np.zeros(len(groups.streams), bool)
    _evaluate(context, groups, log_joint, is_feasible)
    return log_joint, is_feasible


def replicate_group(case, states, reported=None):
    """Return a copy of the case's group in each of `states`."""
    count, size, field_count = states.shape
    locked = np.zeros((size, field_count), bool)
    for cell in case.locked if reported is None else ():
        locked[cell] = True
    return Groups(
        offsets=np.arange(count + 1) * size,
        streams=np.arange(count),
        reported=np.tile(np.array(case.reported if reported is None else reported, float), (count, 1)),
        locked=np.tile(locked, (count, 1)),
        predictors=np.zeros((count * size, 0)),
        values=states.reshape(-1, field_count).copy(),
        odds_scale=np.ones(count),
        is_feasible=np.ones(count, bool),
    )


def prepare_states(case, states):
    records = [
        {"group": group, **dict(zip(case.names, map(int, member), strict=True))}
        for group, members in enumerate(states)
        for member in members
    ]
    return prepare_batch(records, case.rules, None, None, Options(household="group", chains=2, effort=0.1))


@cache
def build_case(name):
    """Return the kernels' context, all states, and for each whether the exact checker passes it."""
    case, rng = CASES[name], np.random.default_rng(1)
    states = case.enumerate_states()
    count, size, _ = states.shape
    checking = prepare_states(case, np.zeros((1, *states.shape[1:])))
    rows, grouping = np.tile(np.arange(size), count), Grouping.from_labels(np.repeat(np.arange(count), size))
    is_passing = checking.verify_records(states.reshape(count * size, -1), rows, grouping).reshape(count, size).all(1)
    # The training groups have alike members and correlated fields, so that the trees read every kind of feature.
    scaled = states[is_passing] / (states.max((0, 1)) + 1)
    log_weights = -3 * np.ptp(scaled, axis=1)[:, 1:].sum(1) - 2 * np.ptp(scaled, axis=2).sum(1)
    log_weights += 2 * (scaled[:, 0, -1] == scaled[:, 1, -1]) - 3 * scaled[:, 0, 0]
    weights = np.exp(log_weights)
    with create_executor(1, None) as executor:
        run = GroupRun(prepare_states(case, rng.choice(states[is_passing], 600, p=weights / weights.sum())), executor)
        model = run.fit_model(executor, (0, 1)).draws[0][0]
    model = model._replace(error_odds=np.full_like(model.error_odds, 0.4), first_is_reference=0.3)
    return run.specification.create_context(model), states, is_passing


@cache
def enumerate_posterior(name):
    """Return the passing states and their posterior probabilities."""
    context, states, is_passing = build_case(name)
    log_joint, _ = evaluate_states(context, replicate_group(CASES[name], states[is_passing]))
    weights = np.exp(log_joint - log_joint.max())
    return states[is_passing], weights / weights.sum()
