"""Totals in skewed populations, against minimum change with ratio imputation. See docs/studies.md.

Each replication is a new census of firms with a Pareto tail of sizes. It has errors that break a rule and errors that
break none, missing cells, sections and records, and a rounding error or a missing section in each of its largest firms.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from replications import format_with_error, print_table, read_results

import editrules
from editrules.array_types import FloatArray
from editrules.inference.rubin_rules import pool_estimates
from editrules.model.basis import choose_basis, impute_deductively
from editrules.options import Options
from editrules.rules.batch import bind_rules
from editrules.rules.load import load_rules
from editrules.rules.minimum_change import locate
from editrules.rules.system import ConstraintSystem
from editrules.sampler.warm_up import warm_up
from editrules.simulation.error_injection import format_records, inject_errors
from editrules.simulation.options import ErrorInjectionOptions
from editrules.tables.read import read_table

RECORD_COUNT, IMPUTATION_COUNT = 300, 20
TAIL_FRACTION, PARETO_SHAPE, MAX_TAIL_FACTOR = 0.1, 1.0, 100  # the largest firms are multiplied by a Pareto variable
ERRORS = ErrorInjectionOptions(
    error_rate=0.15, blank_rate=0.02, silent_rate=0.03, record_blank_rate=0.05, section_blank_rate=0.05, giants=2
)


def simulate_population(rng: np.random.Generator) -> tuple[pl.DataFrame, str]:
    """Return true records and their rules. An integer multiple of a firm passes the rules if it pays wages."""
    truth, _, rules = editrules.example_survey(RECORD_COUNT, int(rng.integers(2**32)))
    is_large = (truth["staff"] > truth["staff"].quantile(1 - TAIL_FRACTION)).to_numpy()
    factors = np.where(is_large, np.minimum(1 + rng.pareto(PARETO_SHAPE, RECORD_COUNT), MAX_TAIL_FACTOR), 1)
    truth = truth.drop("size", "weight")
    return truth.with_columns((pl.exclude("id", "sector") * pl.Series(factors.astype(int))).round(1)), rules


def impute_by_ratio(system: ConstraintSystem, reported: FloatArray, register: pl.DataFrame) -> FloatArray:
    """Apply minimum change, deduce what the balances give, and impute the rest by each sector's median ratio.

    The median ratio to the register's turnover is used because gross errors that break no rule ruin a ratio of sums.
    """
    values = np.where(locate(system, reported).flagged, np.nan, reported)
    field_count = len(system.fields)
    values = impute_deductively(values, choose_basis(system, np.ones(field_count), np.zeros(field_count)))
    sizes, sectors = register["register_turnover"].to_numpy()[:, None], register["sector"].to_numpy()
    for sector in np.unique(sectors):
        rows = sectors == sector
        ratios = np.nanmedian(values[rows] / sizes[rows], 0)
        values[rows] = np.where(np.isnan(values[rows]), ratios * sizes[rows], values[rows])
    return values


def run_replication(replication: int, options: dict[str, Any]) -> dict[str, Any]:
    """Return each field's errors and standard error, relative to its true total of absolute values."""
    rng = np.random.default_rng([replication, 1])
    population, rules = simulate_population(rng)
    batch = bind_rules(read_table(population), load_rules(rules, Options()))
    fields, truth = batch.system.fields, batch.units
    reported = inject_errors(truth, batch.system, ERRORS, rng).reported
    register = population.select("id", "sector", "register_turnover")
    start = time.process_time()
    table = register.hstack(format_records(reported, fields))
    result = editrules.edit(table, rules, **{"imputations": IMPUTATION_COUNT, "seed": replication} | options)
    seconds = time.process_time() - start
    names, scales = [field.name for field in fields], [10.0**field.decimals for field in fields]

    def compute_errors(totals: FloatArray) -> FloatArray:
        return np.asarray((totals - truth.sum(0)) / np.abs(truth).sum(0))

    totals = result.imputations.group_by("imputation").agg(pl.col(names).sum()).select(names).to_numpy() * scales
    pooled = pool_estimates(compute_errors(totals), np.zeros(totals.shape), np.inf, 0.95, finite_population=True)
    return {
        "replication": replication,
        "seconds": seconds,
        "converged": result.summary["diagnostics"]["converged"],
        "error": pooled.estimate.tolist(),
        "std_error": pooled.std_error.tolist(),
        "covered": ((pooled.lower <= 0) & (pooled.upper >= 0)).tolist(),
        "edited": compute_errors(result.edited.select(names).sum().to_numpy()[0] * scales).tolist(),
        "ratio": compute_errors(impute_by_ratio(batch.system, reported, register).sum(0)).tolist(),
    }


def print_results(lines: list[dict[str, Any]]) -> None:
    columns = {key: np.array([line[key] for line in lines], float) for key in lines[0]}
    methods = {"imputations": "error", "edited file": "edited", "minimum change and ratio": "ratio"}
    print_table(
        [
            {
                "method": name,
                "RMSE %": format_with_error(lambda errors: np.sqrt(np.mean(errors**2)), 100 * columns[key], digits=2),
                "median error %": format_with_error(np.median, 100 * np.abs(columns[key]), digits=2),
                "largest error %": 100 * np.abs(columns[key]).max(),
            }
            for name, key in methods.items()
        ]
    )
    max_scores = (np.abs(columns["error"]) / np.maximum(columns["std_error"], 1e-12)).max(1)
    print(
        f"\n{len(lines)} replications, {np.median(columns['seconds']):.1f} processor seconds each, "
        f"{columns['converged'].mean():.0%} converged.\n"
        f"Coverage of 95% intervals: {format_with_error(np.mean, 100 * columns['covered'], digits=1)}%, "
        f"and at least {columns['covered'].mean(0).min():.1%} in each field.\n"
        f"Largest error: {max_scores.max():.1f} standard errors. "
        f"Replications above 5: {columns['replication'][max_scores > 5].astype(int).tolist()}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path, required=True, help="A file of JSON lines, to which results are added.")
    parser.add_argument("--replications", type=int, default=0, help="Run the missing ones up to this number.")
    parser.add_argument("--options", type=json.loads, default={}, help="Further options of editrules.edit, as JSON.")
    args = parser.parse_args()
    warm_up()
    completed = {line["replication"] for line in read_results(args.results)}
    for replication in sorted(set(range(1, args.replications + 1)) - completed):
        line = json.dumps(run_replication(replication, args.options))
        with args.results.open("a") as file:
            file.write("\n" + line)
    print_results(list(read_results(args.results)))


if __name__ == "__main__":
    main()
