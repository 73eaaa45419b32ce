"""Bayesian linear regression, with missing predictors and outcomes sampled along with the coefficients."""

import time
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from editrules.array_types import FloatArray
from editrules.inference import weighted_glm
from editrules.inference.options import RegressOptions
from editrules.inference.regression_data import RegressionData
from editrules.inference.regression_result import CoefficientEstimates, Regression
from editrules.inference.regression_sampler import GibbsSampler, SequentialRegressions, compute_moments
from editrules.inference.rubin_rules import compute_t_critical_value, pool_estimates
from editrules.options import validate_options
from editrules.parallel import StageProgressCallback, single_threaded_blas
from editrules.tables.read import read_table

_PROGRESS_INTERVAL_SECONDS = 0.2


class _SamplerOutput(NamedTuple):
    parameters: SequentialRegressions  # leading axes (chain, draw); the equations up to the outcome's
    imputation_fits: list[weighted_glm.GlmFit]  # least squares on each of the selected completed data sets
    missing_means: FloatArray  # of each missing cell, minus its column's `to_data[0]` to avoid cancellation
    missing_sds: FloatArray


def regress(
    table: object, formula: str, *, progress: StageProgressCallback | None = None, **options: Any
) -> Regression:
    """Fit a Bayesian linear regression to data with missing values.

    Parameters
    ----------
    table : data frame, path or list of dicts
    formula : str
        Such as ``"read ~ parents + iq"``.
    progress : callable, optional
        Called as ``progress(stage, fraction)``. An exception that it raises stops the run.
    **options
        The fields of `RegressOptions`.

    Returns
    -------
    Regression
    """
    settings = validate_options(RegressOptions, options | {"formula": formula})
    data = RegressionData(read_table(table, settings), settings)
    start_time = time.perf_counter()
    with single_threaded_blas:  # The matrices are small, and results must not depend on the number of cores.
        output = _run_sampler(data, settings, progress or (lambda _stage, _fraction: None))
    seconds = time.perf_counter() - start_time
    comparisons = {
        "complete_case": _fit_complete_cases(data, settings.level),
        "multiple_imputation": _pool_fits(output.imputation_fits, settings.level),
    }
    draws = _convert_draws_to_data_units(data, output.parameters)
    return Regression(table, data, settings, draws, comparisons, _tabulate_missing_values(data, output), seconds)


def _run_sampler(data: RegressionData, options: RegressOptions, progress: StageProgressCallback) -> _SamplerOutput:
    chain_count, draw_count, outcome_index = options.chains, options.draws, data.outcome_index
    sampler = GibbsSampler(data.standardized, data.prior, chain_count, np.random.default_rng(options.seed))
    parameters = SequentialRegressions(
        coefficients=np.empty((chain_count, draw_count, outcome_index, outcome_index + 1)),
        variances=np.empty((chain_count, draw_count, outcome_index)),
    )
    missing_indices = np.flatnonzero(data.is_missing[sampler.is_incomplete])
    sums, square_sums = np.zeros((2, chain_count, len(missing_indices)))
    # The imputations are evenly spaced over the draws of all chains, so that they are nearly independent.
    imputation_chains: dict[int, list[int]] = {}
    for index in range(options.imputations):
        chain, draw = divmod((index + 1) * chain_count * draw_count // options.imputations - 1, draw_count)
        imputation_chains.setdefault(draw, []).append(chain)
    fits, imputed_values, next_report_time = [], data.standardized.copy(), 0.0
    for draw in range(-options.warmup, draw_count):
        if time.monotonic() >= next_report_time:
            progress("sampling", (draw + options.warmup) / (draw_count + options.warmup))
            next_report_time = time.monotonic() + _PROGRESS_INTERVAL_SECONDS
        completed = sampler.run_iteration()
        if draw < 0:
            continue
        parameters.coefficients[:, draw] = sampler.state.coefficients[:, :outcome_index, : outcome_index + 1]
        parameters.variances[:, draw] = sampler.state.variances[:, :outcome_index]
        missing_values = (completed[..., 1:] @ data.to_data[1:]).reshape(chain_count, -1)[:, missing_indices]
        sums += missing_values
        square_sums += missing_values**2
        for chain in imputation_chains.get(draw, ()):
            imputed_values[sampler.is_incomplete] = completed[chain]
            with suppress(weighted_glm.NoFitError):
                fits.append(_fit_least_squares(data, imputed_values))
    means = sums.mean(0) / draw_count
    return _SamplerOutput(parameters, fits, means, np.sqrt(np.maximum(square_sums.mean(0) / draw_count - means**2, 0)))


def _fit_least_squares(data: RegressionData, standardized: FloatArray) -> weighted_glm.GlmFit:
    """Fit in the standardised basis, which is well conditioned, and return the fit in the data's units."""
    count = data.outcome_index
    fit = weighted_glm.fit_linear(standardized[:, :count], standardized[:, count], np.ones(len(standardized)))
    matrix, offset = data.build_coefficient_transform()
    return fit._replace(
        coefficients=matrix @ fit.coefficients + offset, inverse_information=matrix @ fit.inverse_information @ matrix.T
    )


def _convert_draws_to_data_units(data: RegressionData, parameters: SequentialRegressions) -> dict[str, FloatArray]:
    """Return the reported parameters. R-squared is 1 - sigma**2 / Var(y), with the model's variance of y."""
    outcome_index = data.outcome_index
    matrix, offset = data.build_coefficient_transform()
    means, covariance = compute_moments(parameters)
    to_predictors = data.to_data[1:outcome_index, 1:outcome_index]
    residual_variance = parameters.variances[..., -1]
    return {
        "coefficient": parameters.coefficients[..., -1, :outcome_index] @ matrix.T + offset,
        "sigma": np.sqrt(residual_variance) * data.to_data[outcome_index, outcome_index],
        "r_squared": 1 - residual_variance / covariance[..., -1, -1],
        "mean": means[..., :-1] @ to_predictors + data.to_data[0, 1:outcome_index],
        "covariance": to_predictors.T @ covariance[..., :-1, :-1] @ to_predictors,
    }


def _fit_complete_cases(data: RegressionData, confidence_level: float) -> CoefficientEstimates | None:
    try:
        fit = _fit_least_squares(data, data.standardized[data.is_complete_case])
    except weighted_glm.NoFitError:
        return None
    std_errors = np.sqrt(fit.variances)
    half_width = compute_t_critical_value(fit.df, confidence_level) * std_errors
    return CoefficientEstimates(
        fit.coefficients, std_errors, fit.coefficients - half_width, fit.coefficients + half_width
    )


def _pool_fits(fits: list[weighted_glm.GlmFit], confidence_level: float) -> CoefficientEstimates | None:
    if len(fits) < 2:
        return None
    estimates, variances = np.array([(fit.coefficients, fit.variances) for fit in fits]).swapaxes(0, 1)
    pooled = pool_estimates(estimates, variances, fits[0].df, confidence_level)
    return CoefficientEstimates(pooled.estimate, pooled.std_error, pooled.lower, pooled.upper)


def _tabulate_missing_values(data: RegressionData, output: _SamplerOutput) -> pl.DataFrame:
    row_indices, column_indices = np.nonzero(data.is_missing)
    columns = {
        "column": pl.Series(data.names).gather(column_indices),
        "mean": output.missing_means + data.to_data[0, column_indices],
        "sd": output.missing_sds,
    }
    id_name = "id" if data.ids.name in columns else data.ids.name
    return pl.DataFrame({id_name: data.ids.gather(row_indices)} | columns)
