"""Records small enough to enumerate every true record, each with fixed parameters and its exact posterior."""

import itertools
from dataclasses import dataclass, field
from functools import cache

import numpy as np
from scipy.stats import qmc

from editrules import error_mechanisms
from editrules.error_mechanisms import ErrorPattern
from editrules.kernels.structures.parameters import NOISE_CLASS_COUNT, PATTERN, ErrorParameters
from editrules.kernels.structures.state import ALTERNATIVE, HISTORY_CELL, AlternativeReports, create_neutral_cell_priors
from editrules.model.distributions import draw_dirichlet_by_field
from editrules.model.history_cells import compute_log_weights
from editrules.model.mixture import build_mixture
from editrules.model.parameters import ParameterDraw
from editrules.model.specification import ModelData, build_specification
from editrules.rules.batch import bind_rules
from editrules.rules.check import FAIL, PASS, check_clauses
from editrules.rules.load import load_rules
from editrules.tables.read import read_table
from tests.kernels import reference

DITHER_COUNT = 64


@dataclass(frozen=True)
class Case:
    rules: str
    record: dict
    value_range: range = range(7)  # covers the bounds of every free field
    median_magnitude: float = 3.0
    locked: tuple = ()
    alternatives: tuple = ()  # reports, each as a list of values
    patterns: tuple = ()
    group_odds: float = 1.0  # of the first field
    bounds: dict = field(default_factory=dict)  # (min, expected, max) magnitudes by field index
    history: dict = field(default_factory=dict)  # HISTORY_CELL members by field index
    first_record_error: int = 0  # of the alternatives
    unit_factor: float = 0.5
    valid_record: dict = field(default_factory=dict)  # a second record, where the first does not show each field's type


BALANCE_RULES = "0 <= a <= 6\n0 <= b <= 6\nt == a + b\n"
CATEGORY_RULES = 'x in ["p", "q", "r"]\ny in ["p", "q"]\nz in ["p", "q", "r"]\n'
STRUCTURAL_ZERO_RULES = 'if (x == "p") y == "p"\nif (x != "p") y == "q"\nif (x == "p") z == "p"\nif (x == "q") z != "p"'


def build_history(previous, softening=0.7, width=0.4, **members):
    """Return the history of a numeric cell whose previous value is not zero."""
    shape = {"center": np.arcsinh(1.1 * previous / softening), "softening": softening, "width": width}
    weights = {"tail_exponent": 1.2, "log_floor": -2.5, "log_zero": -1.5, "log_unchanged": 0.7, "has_atom": True}
    return {"previous": previous, "forecast": previous} | shape | weights | members


def build_atom(previous):
    """Return the history of a previous zero or category."""
    return {"previous": previous, "forecast": previous, "log_unchanged": 1.3, "has_atom": True}


SUM_HISTORY = {0: build_history(4), 1: build_atom(0), 2: build_history(4, has_atom=False, width=0.2)}
CASES = {
    "sum": Case(BALANCE_RULES, {"a": 2, "b": 3, "t": 7}),
    "zeros": Case(BALANCE_RULES, {"a": 0, "b": 4, "t": 0}),
    "negatives": Case("-4 <= a <= 4\n-4 <= b <= 4\nt == a - b\nt >= -3", {"a": -2, "b": 3, "t": -1}, range(-4, 5), 2),
    "nested": Case(
        "0 <= a <= 4\n0 <= b <= 4\n1 <= c <= 4\ns == a + b\nt == s + c",
        {"a": 1, "b": 3, "s": 4, "c": 2, "t": 4},
        median_magnitude=2,
    ),
    "two subtotals": Case(
        "0 <= a <= 3\n0 <= b <= 1\n0 <= c <= 3\n0 <= d <= 1\nr == a + b\ns == c + d\nt == r + s",
        {"a": 3, "b": 1, "r": None, "c": 1, "d": 0, "s": 2, "t": 3},
        range(4),
        median_magnitude=1.5,
    ),
    "no tree": Case(
        "0 <= a <= 4\n0 <= b <= 4\n0 <= c <= 4\nt == a + b\nt == c + d",
        {"a": 1, "b": 2, "t": 4, "c": 3, "d": 1},
        range(-4, 9),
        median_magnitude=2,
    ),
    "missing": Case(BALANCE_RULES + "t <= 9", {"a": None, "b": None, "t": 11}),
    "missing part": Case(BALANCE_RULES + "a <= 2 * b", {"a": None, "b": 1, "t": 6}),
    "small counts": Case("1 <= a <= 6\n1 <= b <= 6\na <= b", {"a": 2, "b": 1}, median_magnitude=1.2),
    "locked total": Case(BALANCE_RULES, {"a": 2, "b": 1, "t": 6}, locked=("t",)),
    "constant total": Case(
        "0 <= a <= 6\n0 <= b <= 6\n0 <= c <= 6\na + b + c == 6", {"a": 2, "b": 1, "c": 5}, median_magnitude=2
    ),
    "ratio": Case(BALANCE_RULES + "0 <= c <= 6\nt <= 2 * c", {"a": 4, "b": 3, "t": 7, "c": 2}),
    "if-rule": Case("0 <= a <= 6\n0 <= b <= 6\nif (a > 2) b <= 1\nif (a == 0) b == 0", {"a": 4, "b": 3}),
    "zero together": Case(
        "0 <= a <= 6\n0 <= b <= 6\n0 <= c <= 2\na <= 2 * b\nb <= 2 * a",
        {"a": None, "b": None, "c": 3},
        valid_record={"a": 0, "b": 0, "c": 0},
    ),
    "if-rule in a sum": Case(BALANCE_RULES + "if (a > 2) b <= 1", {"a": 4, "b": 3, "t": 5}),
    "if-rule on missing": Case(BALANCE_RULES + "if (a > 2) b <= 1", {"a": None, "b": 3, "t": None}),
    "equality in an if-rule": Case(
        "0 <= a <= 4\n0 <= b <= 4\n0 <= t <= 6\n0 <= n <= 1\nif (n > 0) t == a + b",
        {"a": 1, "b": 2, "t": 5, "n": 1},
        locked=("n",),
        median_magnitude=2,
    ),
    "unconstrained missing": Case(BALANCE_RULES + "0 <= c <= 6\nt <= 2 * c", {"a": None, "b": None, "t": None, "c": 7}),
    "fixed total": Case(BALANCE_RULES + "t == 6", {"a": 2, "b": 3, "t": 5}),
    "tolerance": Case(
        "0 <= a <= 5\n0 <= b <= 5\nabs(a + b - t) <= 1",
        {"a": 2, "b": 3, "t": 8},
        range(-1, 6),
        valid_record={"a": 50, "b": 50, "t": 100},
    ),
    "fractions": Case("0 <= a <= 6\n0 <= b <= 6\nt == 0.4 * a + 0.6 * b", {"a": 1, "b": 2, "t": 4}),
    "swap": Case(BALANCE_RULES + "a <= b", {"a": 5, "b": 1, "t": 6}),
    "passing": Case(BALANCE_RULES, {"a": 6, "b": 1, "t": 7}),
    "passing with missing": Case(BALANCE_RULES + "0 <= c <= 6", {"a": 5, "b": None, "t": None, "c": 1}),
    "digits": Case("1 <= a <= 400", {"a": 412}, range(1, 401), 130),
    "factors": Case("0 <= a <= 400", {"a": 3000}, range(401), 20),
    "too small": Case("4 <= a <= 3600", {"a": 3}, range(3601), 400),
    "sign": Case("0 <= a <= 150", {"a": -42}, range(151), 40),
    "unit": Case(
        BALANCE_RULES + "1 <= c <= 3\nt <= 4 * c",
        {"a": 6, "b": 4, "t": 10, "c": 2},
        alternatives=([3, 2, 5, 2],),
    ),
    "coarse unit": Case(BALANCE_RULES + "t >= 4", {"a": 1, "b": 2, "t": 3}, alternatives=([2, 4, 6],), unit_factor=2.0),
    "two alternatives": Case(
        BALANCE_RULES, {"a": 5, "b": 2, "t": 3}, alternatives=([3, 2, 5], [np.nan, np.nan, 3]), unit_factor=1.0
    ),
    "passing with alternative": Case(BALANCE_RULES, {"a": 4, "b": 2, "t": 6}, alternatives=([2, 1, 3],)),
    "bounds": Case(BALANCE_RULES, {"a": 5, "b": None, "t": 3}, bounds={0: (0, 2, 3), 1: (2, 3, 4), 2: (0, 4, 6)}),
    "bounded missing": Case(
        BALANCE_RULES + "0 <= c <= 3", {"a": None, "b": None, "t": None, "c": 2}, bounds={0: (3, 4, 5), 2: (0, 6, 8)}
    ),
    "oversized": Case(BALANCE_RULES, {"a": 2, "b": None, "t": 4123}, bounds={2: (0, 5, 12)}),
    "patterns": Case(
        BALANCE_RULES,
        {"a": 6, "b": 3, "t": 4},
        patterns=(
            ErrorPattern(0, scale=2.0, tolerance=0.3),
            ErrorPattern(0, source_field=1, source_coefficient=1.0),
            ErrorPattern(2, source_field=1, source_coefficient=-1.0),
        ),
    ),
    "placeholder": Case(
        "0 <= a <= 6\n0 <= b <= 6", {"a": 6, "b": 2}, patterns=(ErrorPattern(0, scale=0.0, constant=6.0),)
    ),
    "history": Case(BALANCE_RULES, {"a": 2, "b": 3, "t": 7}, history=SUM_HISTORY),
    "swap refuted by history": Case(
        BALANCE_RULES + "a <= b", {"a": 5, "b": 1, "t": 6}, history={0: build_history(5), 1: build_history(1)}
    ),
    "history across zero": Case(
        "-4 <= a <= 4\n-4 <= b <= 4\nt == a - b",
        {"a": -2, "b": 3, "t": -1},
        range(-4, 5),
        2,
        history={0: build_history(2, softening=3.0), 2: build_history(-1, softening=2.0)},
    ),
    "history of large value": Case(
        "1 <= a <= 900",
        {"a": None},
        range(1, 901),
        400,
        history={0: build_history(600, log_unchanged=3.0)},
        valid_record={"a": 5},
    ),
    "nonrespondent": Case(
        BALANCE_RULES, {"a": None, "b": None, "t": None}, history=SUM_HISTORY, valid_record={"a": 1, "b": 1, "t": 2}
    ),
    "copied forward": Case(
        BALANCE_RULES,
        {"a": 4, "b": 3, "t": 5},
        history=SUM_HISTORY,
        patterns=(ErrorPattern(0, 0.0, 0.0, error_mechanisms.PREVIOUS_PERIOD, 1.0),),
    ),
    "unit with history": Case(BALANCE_RULES, {"a": 6, "b": 2, "t": 8}, alternatives=([3, 1, 4],), history=SUM_HISTORY),
    "history in an if-rule": Case(
        "0 <= a <= 6\n0 <= b <= 6\nif (a > 2) b <= 1\nif (a == 0) b == 0",
        {"a": 4, "b": 3},
        history={0: build_history(2), 1: build_atom(0)},
    ),
    "codes with history": Case(
        CATEGORY_RULES + STRUCTURAL_ZERO_RULES,
        {"x": "p", "y": "q", "z": None},
        history={0: build_atom(0), 1: build_atom(0), 2: build_atom(2)},
    ),
    "mixed with history": Case(
        'y in ["p", "q"]\n0 <= a <= 6\nif (y == "p") a == 0\nif (y == "q") a >= 2',
        {"y": "p", "a": 3},
        history={0: build_atom(1), 1: build_history(5)},
    ),
    "carried pattern": Case(
        BALANCE_RULES + "t <= 7",
        {"a": 6, "b": 3, "t": 9},
        patterns=(ErrorPattern(0, scale=3.0, margin=1.0), ErrorPattern(1, step=3.0)),
        group_odds=0.3,
    ),
    "pattern or swap": Case(
        "0 <= a <= 6\n0 <= b <= 6\na < b", {"a": 6, "b": 2}, patterns=(ErrorPattern(0, scale=3.0),)
    ),
    "passing pattern": Case(
        BALANCE_RULES, {"a": 6, "b": 3, "t": 9}, patterns=(ErrorPattern(0, scale=2.0),), group_odds=2.5
    ),
    "zero breakdown": Case(
        BALANCE_RULES,
        {"a": 0, "b": 0, "t": 5},
        alternatives=([np.nan, np.nan, 5],),
        unit_factor=1,
        first_record_error=2,
    ),
    "confused categories": Case(
        CATEGORY_RULES + STRUCTURAL_ZERO_RULES,
        {"x": "p", "y": "q", "z": "r"},
        patterns=(ErrorPattern(0, scale=0.0, constant=0.0, true_category=2),),
    ),
    "codes": Case(CATEGORY_RULES + STRUCTURAL_ZERO_RULES, {"x": "p", "y": "q", "z": "r"}),
    "missing categories": Case(CATEGORY_RULES + STRUCTURAL_ZERO_RULES, {"x": None, "y": None, "z": "p"}),
    "mixed": Case(
        CATEGORY_RULES.split("z")[0]
        + '0 <= a <= 6\nif (x == "p") y == "p"\nif (y == "p") a == 0\nif (y == "q") a >= 2',
        {"x": "p", "y": "q", "a": 1},
    ),
    "mixed blanks": Case(
        'y in ["p", "q"]\n0 <= a <= 6\n0 <= b <= 6\nif (y == "p") a == 0\nif (y == "q") a >= 2',
        {"y": None, "a": None, "b": 7},
    ),
}


def build_parameters(specification, median_magnitude, patterns=(), group_odds=1.0):
    """Return two distinct components, and error rates high enough that every error pattern has some probability."""
    rng, layout = np.random.default_rng(5), specification.layout
    dimension_count = len(layout.dimension_fields)
    category_counts = layout.fields["category_count"][layout.categorical_fields]
    loadings = rng.normal(0.25, 0.25, (2, dimension_count, 1))
    cholesky_factor = np.linalg.cholesky(loadings @ loadings.mT + 0.12 * np.eye(dimension_count))
    sign = rng.dirichlet([3, 3, 9], (2, dimension_count)) * layout.allowed_signs + 1e-30
    mixture = build_mixture(
        weight=np.array([0.6, 0.4]),
        mean=np.log(median_magnitude) + np.array([[-0.3], [0.3]]) + rng.normal(0, 0.2, (2, dimension_count)),
        cholesky_factor=cholesky_factor,
        sign_probability=sign / sign.sum(2, keepdims=True),
        category_probability=draw_dirichlet_by_field(rng, np.full((2, category_counts.sum()), 3.0), category_counts),
        category_effect=rng.normal(0, 0.4, (category_counts.sum(), dimension_count)),
        noise_probability=np.tile(
            np.array([7.0] + [1] * (NOISE_CLASS_COUNT - 1)) / (6 + NOISE_CLASS_COUNT), (dimension_count, 1)
        ),
        zero_digit_probability=np.full((dimension_count, 4), 0.3),
        noise_variance=np.tile([0, 0.01, 0.25, 4], (dimension_count, 1)),
        structural_zeros=specification.prior.structural_zeros,
    )
    patterns = np.array(list(patterns), PATTERN)
    errors = ErrorParameters(
        rate=rng.uniform(0.15, 0.35, len(layout.fields)),
        mechanism_weights=np.random.default_rng(6).dirichlet(
            200 * error_mechanisms.PRIOR_MECHANISM_WEIGHTS, len(layout.fields)
        ),
        independent_tables=specification.error_prior.independent_error_tables,
        category_weights=draw_dirichlet_by_field(rng, np.full(category_counts.sum(), 5.0), category_counts),
        computed_total_probability=0.2,
        computed_total_error_rate=0.05,
        swap_probability=0.01,
        clean_odds=0.6,
        record_error_odds=np.array([0.05, 0.02, 0.1]),
        patterns=patterns,
        pattern_offsets=np.searchsorted(patterns["field"], np.arange(len(layout.fields) + 1)),
        pattern_weights=np.outer([0.05, 0.2], 1 + np.arange(len(patterns))),
        group_odds=np.tile(np.where(np.arange(len(layout.fields)), 1.0, group_odds), (2, 1, 1)),
        undetected_odds_factor=0.8,
    )
    return ParameterDraw(mixture, errors)


class ExactPosterior:
    """The posterior over a case's true records, components, noise classes and dithers."""

    def __init__(self, case, jacobian=True):
        batch = bind_rules(read_table([case.record, case.valid_record or case.record]), load_rules(case.rules))
        names = [field_info.name for field_info in batch.system.fields]
        locked = np.tile(np.isin(names, case.locked), (2, 1))
        failing = (batch.check_hard_rules() == FAIL).any(1)
        self.specification = build_specification(
            ModelData(batch.system, batch.units, failing, locked, np.ones(2, bool))
        )
        self.draw = self._build_draw(case)
        self.states = self._create_states(case)
        self.dithers = (
            qmc.Sobol(max(len(self.specification.layout.dimension_fields), 1), seed=1).random(DITHER_COUNT) - 0.5
        )
        allowed = reference.compute_allowed_probability(self.specification, self.draw.mixture)
        self.records, self.latent, weights = [], [], []
        for alternative in range(-1, len(case.alternatives)):
            for true_values in self._list_true_records(case):
                if likelihood := self._compute_likelihood(true_values, alternative):
                    for component, noise, density in reference.enumerate_latent_states(
                        self.specification.layout, self.draw.mixture, allowed, true_values, self.dithers, jacobian
                    ):
                        self.latent.append((len(self.records), component, noise))
                        weights.append(likelihood * density * self._compute_density_factor(true_values, component))
                    self.records.append((*true_values, alternative))
        self.records = np.array(self.records)
        total = sum(part.sum() for part in weights)
        self.weights = [part / total for part in weights]
        self.by_component = np.array([part.sum() for part in self.weights]).reshape(-1, 2)

    def _build_draw(self, case):
        return build_parameters(self.specification, case.median_magnitude, case.patterns, case.group_odds)

    def _compute_density_factor(self, true_values, component):
        return 1.0

    def _create_states(self, case):
        states, count = self.specification.create_states(np.arange(1)), len(case.alternatives)
        cell_priors = create_neutral_cell_priors(states.reported.shape)
        for index, bounds in case.bounds.items():
            cell_priors[0, index] = bounds
        info = np.array(
            [(case.first_record_error + index, -0.7, case.unit_factor, False) for index in range(count)], ALTERNATIVE
        )
        reported = np.array(case.alternatives, float).reshape(count, states.reported.shape[1])
        states.status[["first_alternative", "alternative_count"]] = 0, count
        history = np.zeros((1 + count, reported.shape[1] * bool(case.history)), HISTORY_CELL)
        history["previous"] = history["forecast"] = np.nan
        for index, members in case.history.items():
            for name, value in members.items():
                history[name][:, index] = value
        if case.history:
            history["log_reported"] = compute_log_weights(history, np.vstack([states.reported, reported]))
            states.status["has_history"] = True
        alternatives = AlternativeReports(info, reported, cell_priors[[0] * count], history[1:])
        return states._replace(cell_priors=cell_priors, history=history[:1], alternatives=alternatives)

    def _list_true_records(self, case):
        layout, basis, system = self.specification.layout, self.specification.basis, self.specification.data.system
        free = [index for index in range(len(layout.fields)) if index not in basis.derived]
        value_ranges = [
            range(category_count) if category_count else case.value_range
            for category_count in layout.fields["category_count"][free]
        ]
        records = np.zeros((np.prod([len(value_range) for value_range in value_ranges]), len(layout.fields)))
        records[:, free] = list(itertools.product(*value_ranges))
        for total, (parts, constant, denominator, _) in basis.derived.items():
            records[:, total] = np.floor(
                (records[:, list(parts)] @ list(parts.values()) + constant) / denominator + 0.5
            )
        return records[(check_clauses(system, records[:, : len(system.fields)]) == PASS).all(1)]

    def _compute_likelihood(self, true_values, alternative):
        errors, passes, reported = self.draw.errors, self.states.status["passes"][0], self.states.reported[0]
        weights, factor = errors.mechanism_weights, 1.0
        if alternative >= 0:
            info, reported = self.states.alternatives.info[alternative], self.states.alternatives.reported[alternative]
            weights = weights * (error_mechanisms.COARSE_MECHANISM_MASK if info["factor"] > 1 else 1)
            factor = errors.record_error_odds[info["record_error"]] * np.exp(info["log_probability"])
        factor *= reference.compute_cell_weights(self.states.cell_priors[0], reported, true_values)
        factor *= reference.compute_history_weight(self.states.history[0], reported, true_values)
        if (passes or alternative >= 0) and not (np.abs(true_values - reported) > 0).any():
            return factor * (1.0 if passes else errors.clean_odds)
        likelihood = reference.compute_record_likelihood(
            self.specification,
            errors,
            reported,
            self.states.locked[0],
            true_values,
            weights,
            passes,
            self.states.history[0],
        )
        if alternative >= 0 and info["record_error"] >= error_mechanisms.RECORD_ERROR_COUNT:
            likelihood *= reference.compute_further_error_factor(errors, passes)
        recurring = likelihood and reference.compute_recurring_likelihood(
            self.specification, errors, reported, true_values, passes, self.states.history[0]
        )
        return factor * (likelihood * (errors.undetected_odds_factor if passes else 1) + recurring)

    def draw_states(self, rng, count):
        """Return `count` copies of the record, in independent draws from the posterior."""
        states = self.states.take_rows(np.zeros(count, int))
        dimension_fields = self.specification.layout.dimension_fields
        states.status["stream"] = np.arange(count)
        parts = rng.choice(len(self.weights), count, p=self.by_component.ravel())
        for part in np.unique(parts):
            (record, component, noise), weights = self.latent[part], self.weights[part]
            rows = np.flatnonzero(parts == part)
            noise_index, dither = np.divmod(
                rng.choice(weights.size, len(rows), p=weights.ravel() / weights.sum()), DITHER_COUNT
            )
            states.value[rows], states.status["alternative"][rows] = self.records[record, :-1], self.records[record, -1]
            states.status["component"][rows] = component
            states.noise[np.ix_(rows, dimension_fields)] = noise[noise_index]
            states.dither[np.ix_(rows, dimension_fields)] = self.dithers[dither, : len(dimension_fields)]
        return states

    def count_states(self, states):
        """Count each pair of true record and component. A state outside the posterior's support raises KeyError."""
        record_indices = {tuple(record): record_index for record_index, record in enumerate(self.records)}
        distinct_states, row = np.unique(
            np.column_stack([states.value, states.status["alternative"]]), axis=0, return_inverse=True
        )
        record_index = np.array([record_indices[tuple(record)] for record in distinct_states])[row]
        return np.bincount(2 * record_index + states.status["component"], minlength=self.by_component.size)


@cache
def get_exact_posterior(name):
    return ExactPosterior(CASES[name])
