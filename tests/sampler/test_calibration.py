"""Simulation-based calibration: draw parameters from the prior, simulate a batch, fit it, and rank the truth."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy import stats

from editrules import error_mechanisms
from editrules.kernels.structures.workspace import create_workspace
from editrules.kernels.target.independent_errors import BIN_EDGES
from editrules.model.priors import NOISE_PSEUDOCOUNTS
from editrules.model.size_model import create_neutral_size_model
from editrules.model.specification import ModelData, build_specification
from editrules.rules.batch import bind_rules
from editrules.rules.load import load_rules
from editrules.sampler.chain_initialization import create_initial_chain
from editrules.sampler.gibbs import run_gibbs_iteration
from editrules.sampler.record_initialization import RecordInitializer
from editrules.tables.read import read_table
from tests.kernels.reference import enumerate_reported_values

RULES = "a >= 0\nb >= 1\nt == a + b\na <= 1.5 * b"  # the last rule truncates most mixtures substantially
RECORD_COUNT, FAILING_COUNT, COMPONENT_COUNT = 24, 8, 3
REPLICATION_COUNT, BURN_IN, THINNING, DRAW_COUNT = 90, 20, 8, 9
MAX_REJECTED_PER_RECORD = 200
STATISTICS = ["mean log a", "deviation of log b", "zero fraction", "error rate", "true value", "missing value"]


@cache
def build_template():
    """Priors are scaled by a batch, so they are computed once, from a batch that is never fitted."""
    records = [{"a": a, "b": b, "t": a + b} for a in (0, 150, 300, 400, 900) for b in (200, 300, 450, 800)]
    batch = bind_rules(read_table(records), load_rules(RULES))
    failing, locked = np.zeros(len(records), bool), np.zeros(batch.units.shape, bool)
    specification = build_specification(ModelData(batch.system, batch.units, failing, locked, ~failing))
    return replace(
        specification,
        prior=replace(
            specification.prior, zero_digit_probability=np.full((2, 4), 0.1), size_tail_direction=np.zeros(2)
        ),
        size_model=create_neutral_size_model(3),
        unit_groups=replace(specification.unit_groups, membership=specification.unit_groups.membership[:0]),
    )


def draw_prior_mixture(rng, prior, allowed_signs):
    excess_df = 8 * np.exp(rng.normal())
    scale = stats.wishart.rvs(3, np.diag(excess_df * prior.variance / 6), random_state=rng)
    covariances = stats.invwishart.rvs(2 + excess_df, scale, COMPONENT_COUNT, random_state=rng)
    mean_precision = rng.gamma(2, 1 / 8)
    means = np.array([rng.multivariate_normal(prior.mean, covariance / mean_precision) for covariance in covariances])
    sticks = np.append(rng.beta(1, rng.gamma(0.25, 4) + 1e-3, COMPONENT_COUNT - 1), 1)
    sign_gammas = rng.gamma(prior.sign_pseudocounts * allowed_signs, size=(COMPONENT_COUNT, 2, 3)) + 1e-300
    sign_probability = sign_gammas / sign_gammas.sum(2, keepdims=True)
    weights = sticks * np.cumprod([1, *(1 - sticks[:-1])])
    return weights, means, covariances, sign_probability, rng.dirichlet(NOISE_PSEUDOCOUNTS, 2)


def draw_true_records(rng, mixture, count):
    """Return those of `count` draws from `mixture` that satisfy the rules."""
    weights, means, covariances, sign_probability, noise_probability = mixture
    fields, noise_variance = build_template().layout.dimension_fields, build_template().prior.noise_variance
    component = rng.choice(len(weights), count, p=weights / weights.sum())
    deviations = (np.linalg.cholesky(covariances)[component] @ rng.normal(size=(count, 2, 1)))[..., 0]
    noise_class = (rng.random((count, 2, 1)) > noise_probability.cumsum(1)[:, :-1]).sum(2)
    signs = (rng.random((count, 2, 1)) > sign_probability[component].cumsum(2)[..., :-1]).sum(2) - 1
    noise = np.sqrt(noise_variance[range(2), noise_class]) * rng.normal(size=(count, 2))
    values = np.zeros((count, 3))
    values[:, fields] = signs * np.rint(np.exp(means[component] + deviations + noise))
    values[:, 2] = values.sum(1)
    return values[satisfies_rules(values) & ((values[:, fields] != 0) == (signs != 0)).all(1)]


def satisfies_rules(values):
    a, b, t = values.T
    return (a >= 0) & (b >= 1) & (t == a + b) & (a <= 1.5 * b)


def draw_erroneous_value(rng, table, mechanism, true_value):
    if mechanism >= error_mechanisms.MULTIPLIED:
        outcomes = enumerate_reported_values(mechanism, int(true_value))
        return rng.choice(list(outcomes), p=list(outcomes.values()))
    if mechanism >= error_mechanisms.LOG_T:
        scale = error_mechanisms.LOG_T_SCALES[mechanism - error_mechanisms.LOG_T]
        return np.rint(true_value * np.exp(min(scale * rng.standard_t(4), 12)))
    index = rng.choice(table.shape[1], p=table[mechanism])
    if mechanism == error_mechanisms.FALSE_NONZERO and true_value:
        return true_value
    return BIN_EDGES[index] + np.floor(rng.random() * (BIN_EDGES[index + 1] - BIN_EDGES[index]))


def draw_failing_report(rng, true_values, errors, tables):
    rates, mechanism_weights, computed_probability, computed_error_rate, swap_probability = errors
    while True:
        report, is_swapped, has_ineffective_error = true_values.copy(), np.zeros(3, bool), False
        is_total_computed = rng.random() < computed_probability
        for field in range(3):
            if field < 2 and not is_swapped[field] and rng.random() < swap_probability:
                pair = slice(field, field + 2)
                report[pair], is_swapped[pair] = true_values[pair][::-1], True
            rate = rates[field]
            if field == 2 and is_total_computed:
                report[2], rate = report[0] + report[1], computed_error_rate
            if not is_swapped[field] and rng.random() < rate:
                mechanism, value = rng.choice(error_mechanisms.MECHANISM_COUNT, p=mechanism_weights), report[field]
                report[field] = draw_erroneous_value(rng, tables[field], mechanism, value)
                has_ineffective_error |= report[field] == value
        if not has_ineffective_error and not satisfies_rules(report):
            return report


def compute_statistics(rng, mixture, rates, values):
    population = draw_true_records(rng, mixture, 600)
    population = population if len(population) else np.ones((1, 3))
    logs = np.log1p(population)
    return [logs[:, 0].mean(), logs[:, 1].std(), (population[:, 0] == 0).mean(), rates[0], values[0, 0], values[-1, 1]]


def simulate_ranks(seed):
    """Return the rank of each true statistic among its posterior draws, with ties broken at random."""
    rng, template, true_values = np.random.default_rng(seed), build_template(), []
    while len(true_values) < RECORD_COUNT:  # only a few mixtures in a thousand need a second attempt
        true_mixture = draw_prior_mixture(rng, template.prior, template.layout.allowed_signs)
        true_values = draw_true_records(rng, true_mixture, 60 * RECORD_COUNT)[:RECORD_COUNT]
    true_rates = rng.beta(*template.error_prior.rate_pseudocounts[:, ::-1].T)
    mechanism_weights = rng.dirichlet(20 * error_mechanisms.PRIOR_MECHANISM_WEIGHTS)
    true_errors = true_rates, mechanism_weights, rng.beta(1, 4), *rng.beta(1, 60, 2)
    reported, tables = true_values.copy(), template.error_prior.independent_error_tables
    for row in range(FAILING_COUNT):
        reported[row] = draw_failing_report(rng, true_values[row], true_errors, tables)
    reported[-2:, 1:] = np.nan
    rows = np.arange(RECORD_COUNT)
    failing = rows < FAILING_COUNT
    data = replace(template.data, grid_values=reported, failing=failing, locked=np.tile(~failing[:, None], 3))
    specification = replace(template, data=data)

    chain = create_initial_chain(specification, specification.create_states(rows), rng)
    workspace = create_workspace(specification.layout)
    chain.states = RecordInitializer(specification).initialize_states(rows, chain.draw, workspace, seed)
    draws = []
    for iteration in range(1, BURN_IN + THINNING * DRAW_COUNT + 1):
        run_gibbs_iteration(specification, chain, rows, MAX_REJECTED_PER_RECORD, True, COMPONENT_COUNT)
        if iteration % 4 == 0:
            run_gibbs_iteration(specification, chain, rows, MAX_REJECTED_PER_RECORD, False, COMPONENT_COUNT)
        if iteration > BURN_IN and (iteration - BURN_IN) % THINNING == 0:
            mixture, errors = chain.draw
            covariances = mixture.cholesky_factor.mT @ mixture.cholesky_factor
            parameters = mixture.weight, mixture.mean, covariances, mixture.sign_probability, mixture.noise_probability
            draws.append(compute_statistics(rng, parameters, errors.rate, chain.states.value))
    truth = compute_statistics(rng, true_mixture, true_rates, true_values)
    return (np.array(draws) < truth).sum(0) + rng.integers((np.array(draws) == truth).sum(0) + 1)


@cache
def simulate_all_ranks():
    return np.array([simulate_ranks(seed) for seed in range(REPLICATION_COUNT)])


@pytest.mark.parametrize("statistic", STATISTICS)
def test_rank_of_true_statistic_is_uniform(statistic):
    ranks = simulate_all_ranks()[:, STATISTICS.index(statistic)]
    assert stats.chisquare(np.bincount(ranks // 2, minlength=(DRAW_COUNT + 1) // 2)).pvalue > 0.002
    assert abs(ranks.mean() - DRAW_COUNT / 2) < 3.2 * np.arange(DRAW_COUNT + 1).std() / np.sqrt(REPLICATION_COUNT)
