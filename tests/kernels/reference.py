"""A plain, slow implementation of the model from its definition, sharing no arithmetic with the kernels."""

import itertools
import math
from collections import Counter
from functools import cache

import numpy as np
from scipy import stats

from editrules import error_mechanisms
from editrules.kernels.target.independent_errors import BIN_EDGES
from editrules.rules.system import MembershipConstraint


@cache
def enumerate_reported_values(mechanism, true_value):
    """Return the probability of each reported value, for a mechanism with finitely many outcomes."""
    sign, magnitude, digits = -1 if true_value < 0 else 1, abs(true_value), str(abs(true_value))
    positions = range(len(digits))
    typed = {
        error_mechanisms.DIGIT_SUBSTITUTION: [
            digits[:index] + new + digits[index + 1 :]
            for index in positions
            for new in "0123456789"
            if new != digits[index]
        ],
        error_mechanisms.DIGIT_TRANSPOSITION: [
            digits[:index] + digits[index + 1] + digits[index] + digits[index + 2 :] for index in positions[:-1]
        ]
        or [digits],
        error_mechanisms.DIGIT_DELETION: [digits[:index] + digits[index + 1 :] for index in positions],
        error_mechanisms.DIGIT_DUPLICATION: [digits[: index + 1] + digits[index:] for index in positions],
        error_mechanisms.DIGIT_INSERTION: [
            digits[:index] + new + digits[index:] for index in range(len(digits) + 1) for new in "0123456789"
        ],
    }
    outcomes = {
        typing_mechanism: [sign * int(text or 0) for text in texts] for typing_mechanism, texts in typed.items()
    }
    outcomes |= {
        error_mechanisms.FALSE_ZERO: [0],
        error_mechanisms.SIGN_FLIP: [-true_value],
        error_mechanisms.ROUNDING: [true_value + difference for difference in [-2, 2] + [-1, 1] * 4],
    }
    outcomes[error_mechanisms.UNROUNDED_THOUSAND] = (
        [sign * (1000 * magnitude + difference) for difference in range(-500, 500)] if true_value else [0]
    )
    for step, factor in enumerate((10, 100, 1000)):
        outcomes[error_mechanisms.MULTIPLIED + step] = [true_value * factor]
        outcomes[error_mechanisms.DIVIDED + step] = [sign * ((magnitude + factor // 2) // factor)]
    return {value: count / len(outcomes[mechanism]) for value, count in Counter(outcomes[mechanism]).items()}


@cache
def compute_mechanism_pmf(mechanism, reported, true_value):
    if mechanism >= error_mechanisms.MULTIPLIED:
        return enumerate_reported_values(mechanism, true_value).get(reported, 0.0)
    if true_value == 0 or reported * true_value < 0:
        return float(reported == true_value)
    ends = [math.log(max(abs(reported) + half, 1e-300) / abs(true_value)) for half in (-0.5, 0.5)]
    return float(
        np.diff(stats.t.cdf(ends, 4, scale=error_mechanisms.LOG_T_SCALES[mechanism - error_mechanisms.LOG_T]))[0]
    )


def compute_error_probability(errors, field, reported, true_value, weights):
    bin_index = np.searchsorted(BIN_EDGES, reported, side="right") - 1
    independent = (
        errors.independent_tables[field, :, bin_index]
        / (BIN_EDGES[bin_index + 1] - BIN_EDGES[bin_index])
        * [1, 1, true_value == 0]
    )
    dependent = [
        compute_mechanism_pmf(mechanism, int(reported), int(true_value))
        for mechanism in range(error_mechanisms.LOG_T, error_mechanisms.MECHANISM_COUNT)
    ]
    return weights @ [*independent, *dependent]


def compute_cell_weights(cell_priors, reported, true_values):
    weight = 1.0
    for (lower, _, upper), reported_value, magnitude in zip(cell_priors.tolist(), reported, true_values, strict=True):
        if magnitude not in (reported_value, 0):
            weight *= min(upper / abs(magnitude), 1) ** 16 * (abs(magnitude) / max(lower, abs(magnitude))) ** 4
    return weight


def compute_history_weight(history, reported, true_values):
    def compute_weight(cell, value):
        if cell["has_atom"] and value == cell["previous"]:
            return math.exp(cell["log_unchanged"])
        if np.isnan(value) or not cell["width"]:
            return 1.0
        deviation = (math.asinh(value / cell["softening"]) - cell["center"]) / cell["width"]
        slab = max((1 + deviation**2) ** -cell["tail_exponent"], math.exp(cell["log_floor"]))
        return slab if value else math.exp(cell["log_zero"])

    cells = zip(history, reported, true_values, strict=False)
    return math.prod(compute_weight(cell, value) / compute_weight(cell, report) for cell, report, value in cells)


def compute_pattern_mass(errors, field, reported, true_value, passes, history):
    mass = 0.0
    for pattern, weight in zip(errors.patterns, errors.pattern_weights[int(passes)], strict=True):
        center = pattern["scale"] * true_value + pattern["constant"]
        if pattern["source_field"] == error_mechanisms.PREVIOUS_PERIOD:
            center += history["previous"][field]
        elif pattern["source_field"] >= 0:
            center += pattern["source_coefficient"] * reported[pattern["source_field"]]
        width = pattern["step"] + 2 * pattern["margin"] + 2 * pattern["tolerance"] * abs(pattern["scale"] * true_value)
        applies = pattern["field"] == field and pattern["true_category"] in (-1, true_value)
        if applies and abs(reported[field] - center) <= width / 2 and reported[field] % pattern["step"] == 0:
            mass += weight * pattern["step"] / width
    return mass


def compute_further_error_factor(errors, passes):
    return 1.0 if passes else np.clip(errors.undetected_odds_factor * errors.clean_odds, 0.1, 1)


def compute_recurring_likelihood(specification, errors, reported, true_values, passes, history):
    """Return the likelihood that patterns are the record's only errors."""

    def multiply_masses(expected):
        fields = np.flatnonzero(np.abs(expected - reported) > 0)
        masses = [compute_pattern_mass(errors, field, reported, expected[field], passes, history) for field in fields]
        return bool(masses) * math.prod(masses * errors.group_odds[int(passes), 0, fields])

    computed = true_values.copy()
    for field, [(parts, constant, denominator, _), *_] in specification.basis.total_definitions.items():
        part_values = np.where(np.isnan(reported), computed, reported)
        computed[field] = (constant + sum(factor * part_values[part] for part, factor in parts.items())) / denominator
    if not len(errors.patterns):
        return 0.0
    computed_odds = 1 if passes else errors.computed_total_probability
    likelihood = multiply_masses(true_values) or computed_odds * multiply_masses(computed)
    return likelihood * (1 if passes else errors.clean_odds)


def compute_record_likelihood(specification, errors, reported, locked, true_values, weights, passes, history):
    """Return the likelihood, summed over computed totals and swaps."""
    fields, further_factor = specification.layout.fields, compute_further_error_factor(errors, passes)

    def compute_cell_likelihood(field, value, rate=None):
        rate = rate or errors.rate[field]
        if np.isnan(reported[field]) or (locked[field] and value == reported[field]):
            return 1.0
        if locked[field] or value == reported[field]:
            return 0.0 if locked[field] else 1 - rate
        if fields["category_count"][field]:
            probability = errors.category_weights[fields["offset"][field] + int(reported[field])]
        else:
            probability = compute_error_probability(errors, field, reported[field], value, weights[field])
        pattern_mass = compute_pattern_mass(errors, field, reported, value, passes, history)
        return errors.group_odds[int(passes), 0, field] * (rate * probability + further_factor * pattern_mass)

    if any(locked & (true_values != reported)):
        return 0.0
    total = 0.0
    for totals_computed, probability in (
        (False, 1 - errors.computed_total_probability),
        (True, errors.computed_total_probability),
    ):
        expected = true_values.copy()
        factors = [
            1.0 if locked[field] else compute_cell_likelihood(field, value) for field, value in enumerate(true_values)
        ]
        for field, definitions in specification.basis.total_definitions.items() if totals_computed else ():
            part_values, sums = np.where(np.isnan(reported), expected, reported), []
            for parts, constant, denominator, slack in definitions:
                exact = (constant + sum(factor * part_values[part] for part, factor in parts.items())) / denominator
                sums.append(reported[field] if abs(reported[field] - exact) <= slack else math.floor(exact + 0.5))
            expected[field] = sums[0]
            factors[field] = (
                1.0
                if locked[field]
                else np.mean(
                    [
                        compute_cell_likelihood(field, computed_total, errors.computed_total_error_rate)
                        for computed_total in sums
                    ]
                )
            )
        probability *= math.prod(factors)
        for left in np.flatnonzero(fields["swaps_next"]):
            right = left + 1
            involves_total = totals_computed and fields["is_total"][[left, right]].any()
            if any(
                compute_pattern_mass(errors, side, reported, true_values[side], passes, history)
                for side in (left, right)
            ):
                continue
            if len(history) and all(
                compute_history_weight(history[[side]], reported[[side]], true_values[[side]]) < math.exp(-0.5)
                for side in (left, right)
            ):
                continue
            if true_values[left] == reported[right] != reported[left] == true_values[right] and not involves_total:
                no_error_probability = (1 - errors.rate[left]) * (1 - errors.rate[right])
                probability *= 1 + errors.swap_probability * no_error_probability / (factors[left] * factors[right])
        total += probability
    return total


def compute_heaping_factor(probabilities, value):
    factor = 1.0
    for probability, digit in zip(probabilities, str(abs(int(value)))[:1:-1], strict=False):
        if digit != "0":
            return factor * (1 - probability) / 0.9
        factor *= probability / 0.1
    return factor


def compute_allowed_probability(specification, mixture):
    """Return each component's probability that no rule on categorical fields alone is violated."""
    layout, system = specification.layout, specification.data.system
    categorical_clauses = [
        clause.any_of
        for clause in system.clauses
        if len(clause.any_of) > 1 and all(isinstance(condition, MembershipConstraint) for condition in clause.any_of)
    ]
    probabilities = np.zeros(len(mixture.weight))
    for categories in itertools.product(*map(range, layout.fields["category_count"][layout.categorical_fields])):
        category_by_field = dict(zip(layout.categorical_fields, categories, strict=True))
        if all(
            any(category_by_field[condition.field] in condition.categories for condition in conditions)
            for conditions in categorical_clauses
        ):
            probabilities += mixture.category_probability[
                :, (layout.fields["offset"][layout.categorical_fields] + categories).astype(int)
            ].prod(1)
    return probabilities


def enumerate_latent_states(layout, mixture, allowed, true_values, dithers, jacobian=True):
    """Yield (component, noise classes, density at each noise class and dither) for one true record."""
    values = true_values[layout.dimension_fields]
    nonzero = np.flatnonzero(values)
    magnitudes = np.abs(values[nonzero]) + dithers[:, nonzero]
    categories = (true_values[layout.categorical_fields] + layout.fields["offset"][layout.categorical_fields]).astype(
        int
    )
    noise_classes = np.array(
        list(itertools.product(range(mixture.noise_probability.shape[1]), repeat=len(nonzero))), int
    )
    noise = np.zeros((len(noise_classes), len(values)), int)
    noise[:, nonzero] = noise_classes
    for component, weight in enumerate(mixture.weight / allowed):
        weight *= (
            mixture.category_probability[component, categories].prod()
            * mixture.sign_probability[component, range(len(values)), np.sign(values).astype(int) + 1].prod()
        )
        covariance = (mixture.cholesky_factor[component].T @ mixture.cholesky_factor[component])[
            np.ix_(nonzero, nonzero)
        ]
        covariance = covariance + mixture.noise_variance[nonzero, noise_classes][:, :, None] * np.eye(len(nonzero))
        residual = np.log(magnitudes) - (mixture.mean[component] + mixture.category_effect[categories].sum(0))[nonzero]
        distance = np.einsum("ri,dij,rj->dr", residual, np.linalg.inv(covariance), residual)
        density = np.exp(-distance / 2) / np.sqrt(np.linalg.det(2 * np.pi * covariance))[:, None]
        density *= (
            weight
            * mixture.noise_probability[nonzero, noise_classes].prod(1)[:, None]
            / (magnitudes.prod(1) if jacobian else 1)
        )
        yield (
            component,
            noise,
            density * math.prod(map(compute_heaping_factor, mixture.zero_digit_probability, values, strict=False)),
        )
