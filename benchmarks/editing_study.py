"""Bayesian editing against minimum change, on nine fields with two balances, ratio rules and ranges.

The layout is that of Reiter's talk. The parameters were fixed before any run. The free fields follow a mixture of three
lognormals, truncated to the rules. A record with errors has log-uniform values from the field's range, and fails a
rule. Estimands are of the logarithms.
"""

from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
import polars as pl
import replications
from numpy.random import Generator

from editrules.array_types import BoolArray, FloatArray
from editrules.inference import weighted_glm

RECORD_COUNT, IMPUTATION_COUNT, POPULATION_SIZE = 1000, 10, 2_000_000
RECORD_ERROR_RATE, CELL_ERROR_RATE = 0.4, 0.2
NAMES = [f"x{number}" for number in range(1, 10)]
BALANCES = {0: [1, 2, 3], 4: [5, 6]}
FREE_FIELDS = [1, 2, 3, 5, 6, 7, 8]
RATIOS = {(0, 4): (0.3, 30), (0, 7): (0.5, 150), (0, 8): (0.2, 60), (4, 7): (0.2, 50), (7, 8): (0.02, 8)}
MIN_VALUE, MAX_VALUE = 10, 1_000_000
MIXTURE_WEIGHTS = (0.5, 0.3, 0.2)
MEANS = np.array(
    [[7.0, 6.5, 6.0, 6.2, 5.6, 5.5, 6.4], [8.6, 7.2, 7.6, 7.0, 7.2, 6.0, 8.0], [8.0, 9.0, 7.0, 8.6, 7.0, 7.8, 7.6]]
)
STANDARD_DEVIATIONS = np.array([0.6, 0.5, 0.7])
CORRELATIONS = np.array([0.7, 0.5, 0.8])
PAIRS = list(combinations(range(9), 2))
GROUPS = {"means": slice(0, 9), "correlations": slice(9, -4), "coefficients of x9 ~ x1 + x5 + x8": slice(-4, None)}
RULES = "\n".join(
    [f"{NAMES[total]} == {' + '.join(NAMES[part] for part in parts)}" for total, parts in BALANCES.items()]
    + [f"{low} <= {NAMES[above]} / {NAMES[below]} <= {high}" for (above, below), (low, high) in RATIOS.items()]
    + [f"{MIN_VALUE} <= {name} <= {MAX_VALUE}" for name in NAMES]
)


def check_rules(values: FloatArray) -> BoolArray:
    fields = values.T
    checks = [fields[total] == fields[parts].sum(0) for total, parts in BALANCES.items()]
    checks += [
        (low * fields[denominator] <= fields[numerator]) & (fields[numerator] <= high * fields[denominator])
        for (numerator, denominator), (low, high) in RATIOS.items()
    ]
    return np.all([*checks, *(fields >= MIN_VALUE), *(fields <= MAX_VALUE)], axis=0)


def draw_true_values(record_count: int, rng: Generator) -> FloatArray:
    draw_count = record_count + record_count // 4
    component = rng.choice(len(MIXTURE_WEIGHTS), draw_count, p=MIXTURE_WEIGHTS)
    correlation = CORRELATIONS[component, None]
    noise = np.sqrt(correlation) * rng.normal(size=(draw_count, 1)) + np.sqrt(1 - correlation) * rng.normal(
        size=(draw_count, 7)
    )
    values = np.zeros((draw_count, 9))
    values[:, FREE_FIELDS] = np.rint(np.exp(MEANS[component] + STANDARD_DEVIATIONS[component, None] * noise))
    for total, parts in BALANCES.items():
        values[:, total] = values[:, parts].sum(1)
    return values[check_rules(values)][:record_count]


def build_table(values: FloatArray) -> pl.DataFrame:
    return pl.DataFrame(values.astype(int), NAMES, orient="row")


def simulate_replication(replication: int, record_count: int = RECORD_COUNT) -> tuple[pl.DataFrame, pl.DataFrame]:
    rng = np.random.default_rng([1, replication])
    truth = draw_true_values(record_count, rng)
    reported = truth.copy()
    has_errors = rng.random(record_count) < RECORD_ERROR_RATE
    while (pending := has_errors & check_rules(reported)).any():
        shape = (pending.sum(), 9)
        wrong = np.rint(np.exp(rng.uniform(np.log(MIN_VALUE), np.log(MAX_VALUE), shape)))
        reported[pending] = np.where(rng.random(shape) < CELL_ERROR_RATE, wrong, truth[pending])
    return build_table(truth), build_table(reported)


def compute_estimates(table: pl.DataFrame) -> tuple[FloatArray, FloatArray]:
    """Return estimates and influence-function variances, which need no normality. Correlations are Fisher's z."""
    logs = np.log(table.select(NAMES).to_numpy())
    record_count = len(logs)
    scores = ((logs - logs.mean(0)) / logs.std(0)).T
    estimates = list(logs.mean(0))
    variances = list(logs.var(0, ddof=1) / record_count)
    for first, second in (scores[list(pair)] for pair in PAIRS):
        correlation = (first * second).mean()
        influence = (first * second - correlation * (first**2 + second**2) / 2) / (1 - correlation**2)
        estimates.append(np.arctanh(correlation))
        variances.append(influence.var(ddof=1) / record_count)
    predictors = np.column_stack([np.ones(record_count), logs[:, [0, 4, 7]]])
    fit = weighted_glm.fit_linear(predictors, logs[:, 8], np.ones(record_count))
    return np.r_[estimates, fit.coefficients], np.r_[
        variances, (fit.compute_influence(predictors) ** 2).sum(0) * record_count / fit.df
    ]


def plot_replication(methods: dict[str, replications.Method], path: Path) -> None:
    """Plot the first replication to `path`: true values, reported values, and one imputation by each method."""
    from matplotlib.figure import Figure

    truth, reported = simulate_replication(1)
    has_errors = ~check_rules(reported.to_numpy())
    tables = {"true": truth, "reported": reported}
    tables |= {name: method(reported, 1).filter(imputation=1) for name, method in methods.items()}
    figure = Figure((3 * len(tables), 6), layout="constrained")
    grid = figure.subplots(2, len(tables), sharex="row", sharey="row")
    for row, (x_field, y_field) in zip(grid, (("x1", "x9"), ("x2", "x3")), strict=True):
        for axes, (name, table) in zip(row, tables.items(), strict=True):
            for mask, colour, label in (~has_errors, "0.7", "passed"), (has_errors, "C0", "failed a rule"):
                axes.scatter(*table.filter(mask).select(x_field, y_field), s=5, color=colour, linewidths=0, label=label)
            axes.set(title=name, xscale="log", yscale="log", xlabel=x_field, ylabel=y_field)
    grid[0, 0].legend(markerscale=3, frameon=False)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = replications.build_parser(__doc__, ["minimum-change", "bayes"])
    parser.add_argument("--plot", type=Path, help="Also draw the first replication's scatter plots to this file.")
    parser.add_argument(
        "--records", type=int, default=RECORD_COUNT, help="Above 8,000, the model is fitted on a sample."
    )
    args = parser.parse_args()
    methods = {
        name: replications.build_editrules_method(RULES, IMPUTATION_COUNT, args.options | {"method": name})
        for name in args.methods
    }
    study = replications.Study(
        partial(simulate_replication, record_count=args.records), compute_estimates, methods, args.records - 1
    )
    replications.run_study(study, args)
    truth, _ = compute_estimates(build_table(draw_true_values(POPULATION_SIZE, np.random.default_rng(0))))
    replications.print_overview(replications.score_results(args.results, truth), GROUPS)
    if args.plot:
        plot_replication(methods, args.plot)


if __name__ == "__main__":
    main()
