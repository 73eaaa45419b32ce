"""Enumerable records with routing, spikes or a product. The reference evaluates each case's routing in plain Python."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from editrules.kernels.target.cell_weights import RELABELLED_ZERO_FRACTION
from editrules.model.mixture import build_mixture
from editrules.rules.check import PASS, check_clauses
from editrules.tables.missing import NOT_APPLICABLE as SKIP
from tests.kernels import reference
from tests.kernels.cases import Case, ExactPosterior


@dataclass(frozen=True)
class SurveyCase(Case):
    list_skipped: Callable = lambda record: ""  # the one-letter names of the skipped fields, given the values by name
    spikes: dict = field(default_factory=dict)  # by field, the weight of each value; None stands for the others
    compute_product: Callable | None = None  # the exact value of the field v
    tolerance: float = 0.5


SECTION_RULES = 'f in ["y", "n"]\napplies a, b, c if f == "y"\n1 <= a <= 5\n0 <= b <= 3\nc in ["p", "q"]\n'
SECTION = {
    "valid_record": {"f": "y", "a": 2, "b": 1, "c": "p"},
    "list_skipped": lambda x: "" if x["f"] == "y" else "abc",
}
NESTED_RULES = 'f in ["y", "n", "m"]\napplies a, c if f != "n"\napplies b if a <= 2\napplies d if c == "p"\n'
NESTED_RULES += '1 <= a <= 4\n1 <= b <= 3\nc in ["p", "q"]\nd in ["p", "q"]\n'
NESTED = {
    "valid_record": {"f": "y", "a": 2, "b": 1, "c": "p", "d": "q"},
    "list_skipped": lambda x: "abcd" if x["f"] == "n" else "b" * int(x["a"] > 2) + "d" * (x["c"] != "p"),
    "median_magnitude": 2,
}
PRODUCT_RULES = "1 <= a <= 6\n0 <= b <= 6\nv == a * b\n"
PRODUCT = {"compute_product": lambda x: x["a"] * x["b"], "valid_record": {"a": 2, "b": 3, "v": 6}}
SURVEY_CASES = {
    "wrong filter": SurveyCase(SECTION_RULES, {"f": "n", "a": 3, "b": None, "c": None}, **SECTION),
    "wrongly skipped": SurveyCase(SECTION_RULES, {"f": "y", "a": SKIP, "b": SKIP, "c": "q"}, **SECTION),
    "zero in a skipped section": SurveyCase(SECTION_RULES, {"f": "n", "a": None, "b": 0, "c": None}, **SECTION),
    "missing filter": SurveyCase(
        SECTION_RULES + "a >= b", dict.fromkeys("fabc"), spikes={"a": {3: 4.0, 5: 0.3, None: 0.6}}, **SECTION
    ),
    "nested filters": SurveyCase(NESTED_RULES, {"f": None, "a": None, "b": 2, "c": None, "d": None}, **NESTED),
    "numeric filter": SurveyCase(
        NESTED_RULES, {"f": "y", "a": 3, "b": 2, "c": "q", "d": SKIP}, locked=("f",), **NESTED
    ),
    "routed balance": SurveyCase(
        'f in ["y", "n"]\napplies a if f == "y"\n1 <= a <= 4\n0 <= b <= 4\nt == a + b',
        {"f": "n", "a": 2, "b": 1, "t": None},
        valid_record={"f": "y", "a": 2, "b": 1, "t": 3},
        list_skipped=lambda x: "a" * (x["f"] == "n"),
    ),
    "routed structural zero": SurveyCase(
        'f in ["y", "n"]\napplies c, d if f == "y"\nc in ["p", "q"]\nd in ["p", "q"]\nif (c == "p") d == "p"',
        dict.fromkeys("fcd"),
        valid_record={"f": "y", "c": "p", "d": "p"},
        list_skipped=lambda x: "cd" * (x["f"] == "n"),
    ),
    "spikes": SurveyCase(
        "1 <= a <= 6\n0 <= b <= 6\n0 <= c <= 2\na + b <= 9",
        {"a": None, "b": None, "c": 3},
        valid_record={"a": 1, "b": 1, "c": 1},
        spikes={"a": {4: 5.0, 6: 3.0, None: 0.5}, "b": {2: 0.2, None: 1.2}},
    ),
    "product": SurveyCase(PRODUCT_RULES, {"a": 2, "b": 3, "v": 12}, **PRODUCT),
    "missing factors": SurveyCase(PRODUCT_RULES, {"a": None, "b": None, "v": 12}, locked=("v",), **PRODUCT),
    "product with a tolerance": SurveyCase(
        "1 <= a <= 6\n0 <= b <= 6\nv == 0.4 * a * b within 1",
        {"a": None, "b": 2, "v": 7},
        valid_record={"a": 5, "b": 2, "v": 4},
        compute_product=lambda x: 0.4 * x["a"] * x["b"],
        tolerance=1,
    ),
    "product in a balance": SurveyCase(
        PRODUCT_RULES + "0 <= c <= 2\nt == v + c",
        {"a": None, "b": 2, "v": None, "c": 3, "t": 9},
        compute_product=PRODUCT["compute_product"],
        valid_record={"a": 2, "b": 3, "v": 6, "c": 1, "t": 7},
    ),
}


class SurveyPosterior(ExactPosterior):
    def __init__(self, case):
        self.case = case
        super().__init__(case)

    @property
    def fields(self):
        return self.specification.data.system.fields

    def _name_values(self, values):
        return {
            name: codes[int(value)] if codes else value
            for (name, _, codes), value in zip(self.fields, values, strict=False)
        }

    def _build_draw(self, case):
        draw, layout = super()._build_draw(case), self.specification.layout
        mixture, probability = draw.mixture, draw.mixture.category_probability.copy()
        spike_values, log_weight = np.zeros_like(mixture.spike_values), np.zeros_like(mixture.spike_log_weight)
        for (name, _, codes), info in zip(self.fields, layout.fields, strict=True):
            if codes and SKIP in codes:
                levels = probability[:, info["offset"] : info["offset"] + len(codes)]
                levels[:, -1] = 1e-30
                levels /= levels.sum(1, keepdims=True)
            if weights := case.spikes.get(name):
                spike_values[info["dimension"], : len(weights) - 1] = list(weights)[:-1]
                log_weight[info["dimension"], [*range(len(weights) - 1), -1]] = np.log(list(weights.values()))
        names = "sign_probability", "category_probability", "category_effect", "noise_probability"
        parameters = [getattr(mixture._replace(category_probability=probability), name) for name in names]
        noise = mixture.zero_digit_probability, mixture.noise_variance
        normals = mixture.weight, mixture.mean, np.ascontiguousarray(mixture.cholesky_factor.mT)
        return draw._replace(mixture=build_mixture(*normals, *parameters, *noise, [], spike_values, log_weight))

    def _list_true_records(self, case):
        system, reported = self.specification.data.system, self.states.reported[0]
        ranges = [
            range(len(codes)) if codes else [0] if name in "vt" else case.value_range for name, _, codes in self.fields
        ]
        records = np.array(list(itertools.product(*ranges)), float)
        for record in records:
            for index, (name, _, _) in enumerate(self.fields):
                if name == "v":
                    exact = case.compute_product(self._name_values(record))
                    record[index] = (
                        reported[index] if abs(reported[index] - exact) <= case.tolerance + 1e-9 else round(exact)
                    )
                elif name == "t":
                    record[index] = record[list(self.specification.basis.derived[index].parts)].sum()
        return records[(check_clauses(system, records) == PASS).all(1)]

    @cache  # noqa: B019
    def _get_allowed_probability(self):
        return reference.compute_allowed_probability(self.specification, self.draw.mixture)

    def _compute_density_factor(self, true_values, component):
        """Cancel the factors of skipped cells and of structural zeros, and apply the weights."""
        case, mixture, specification = self.case, self.draw.mixture, self.specification
        named = self._name_values(true_values)
        skipped, factor = case.list_skipped(named), self._get_allowed_probability()[component]
        for index, ((name, value), info) in enumerate(zip(named.items(), specification.layout.fields, strict=True)):
            if name in skipped and info["category_count"]:
                factor /= mixture.category_probability[component, info["offset"] + int(true_values[index])]
            elif name in skipped:
                factor /= mixture.sign_probability[component, info["dimension"], 1]
            if value == 0 and case.record[name] == (0 if name in skipped else SKIP):
                factor *= RELABELLED_ZERO_FRACTION * self.draw.errors.rate[index]
            if name in case.spikes and value > 0:
                factor *= case.spikes[name].get(value, case.spikes[name][None])
            if name == "v" and value == case.record[name]:
                factor /= 2 * case.tolerance if case.tolerance > 0.5 else 1
        for section, log_weights in zip(*specification.routing, strict=True):
            names = [self.fields[index].name for index in section.fields]
            if names[0] not in skipped:
                blank_count = np.isnan(self.states.reported[0, list(section.fields)]).sum()
                filters = {
                    getattr(part, "field", None) or getattr(part, "fields", [0])[0]
                    for clause in section.condition
                    for part in clause
                }
                has_missing_filter = np.isnan(self.states.reported[0, list(filters)]).any()
                factor *= math.exp(log_weights[blank_count + (blank_count == len(names) and has_missing_filter)])
        return factor


@cache
def get_survey_posterior(name):
    return SurveyPosterior(SURVEY_CASES[name])
