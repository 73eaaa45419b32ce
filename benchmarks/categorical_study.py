"""Latent classes against mice with main effects, on seven binary fields with interactions.

The layout is that of Reiter's talk: 5,000 records, a loglinear model for five fields, logistic regressions for two
more, three fields missing at random, and 5 imputations. The coefficients were fixed before any run.
"""

from itertools import combinations, product

import numpy as np
import polars as pl
import replications
from scipy.special import expit, softmax

from editrules.array_types import FloatArray
from editrules.inference import weighted_glm

RECORD_COUNT, IMPUTATION_COUNT = 5000, 5
NAMES = [f"x{number}" for number in range(1, 8)]
Model = dict[tuple[int, ...], float]
LOGLINEAR: Model = (
    {(field,): -1.0 for field in range(1, 6)}
    | dict.fromkeys(combinations(range(1, 6), 2), 0.5)
    | {(1, 2, 3): 1.0, (2, 3, 4): -1.5, (1, 4, 5): -1.0}
)
LOGISTIC: dict[int, Model] = {
    6: {(): -1.0, (1,): 1.0, (2,): 1.0, (3,): -0.5, (4,): 0.5, (5,): 0.5, (1, 2): -1.5, (2, 3): 1.0},
    7: {(): -0.5, (1,): 1.0, (2,): -1.0, (3,): 0.5, (4,): 1.0, (6,): -0.5, (1, 3): -1.5, (2, 4): 1.0, (4, 6): -1.0},
}
# For each incomplete field: two complete fields, and the probability of missingness at their four combinations.
MISSING = {1: (3, 4, (0.15, 0.3, 0.4, 0.55)), 2: (5, 6, (0.5, 0.2, 0.4, 0.3)), 7: (5, 6, (0.2, 0.5, 0.3, 0.4))}
TRUTH = np.array([value for model in (LOGLINEAR, *LOGISTIC.values()) for value in model.values()])
CELLS = np.array(list(product((0.0, 1.0), repeat=5)))


def build_design_matrix(values: FloatArray, model: Model) -> FloatArray:
    return np.column_stack([values[:, [field - 1 for field in term]].prod(1) for term in model])


def simulate_replication(replication: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    rng = np.random.default_rng([2, replication])
    values = rng.choice(
        CELLS, RECORD_COUNT, p=softmax(build_design_matrix(CELLS, LOGLINEAR) @ list(LOGLINEAR.values()))
    )
    for model in LOGISTIC.values():
        values = np.column_stack(
            [values, rng.random(RECORD_COUNT) < expit(build_design_matrix(values, model) @ list(model.values()))]
        )
    truth = reported = pl.DataFrame(np.where(values, "yes", "no"), NAMES, orient="row")
    for field, (first, second, probabilities) in MISSING.items():
        is_observed = (
            rng.random(RECORD_COUNT)
            >= np.array(probabilities)[(2 * values[:, first - 1] + values[:, second - 1]).astype(int)]
        )
        reported = reported.with_columns(pl.when(pl.Series(is_observed)).then(NAMES[field - 1]))
    return truth, reported


def fit_loglinear(values: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the coefficients and variances of a Poisson regression on the table of the first five fields."""
    counts = np.bincount((values[:, :5] @ 2 ** np.arange(4, -1, -1)).astype(int), minlength=len(CELLS))
    design = build_design_matrix(CELLS, {(): 0.0} | LOGLINEAR)
    expected = counts + 0.5
    for _ in range(25):
        fit = weighted_glm.fit_linear(design, np.log(expected) + counts / expected - 1, expected)
        expected = np.exp(design @ fit.coefficients)
    return fit.coefficients[1:], np.diag(fit.inverse_information)[1:]


def compute_estimates(table: pl.DataFrame) -> tuple[FloatArray, FloatArray]:
    values = (table.select(NAMES) == "yes").to_numpy().astype(float)
    distinct, counts = np.unique(values, axis=0, return_counts=True)
    fits = [
        weighted_glm.fit_logistic(build_design_matrix(distinct, model), distinct[:, field - 1], counts)
        for field, model in LOGISTIC.items()
    ]
    estimates, variances = np.hstack([fit_loglinear(values), *((fit.coefficients, fit.variances) for fit in fits)])
    return estimates, variances


def main() -> None:
    args = replications.build_parser(__doc__, ["editrules", "mice"]).parse_args()
    methods = {
        "editrules": replications.build_editrules_method(None, IMPUTATION_COUNT, args.options),
        "mice": replications.build_mice_method("default", IMPUTATION_COUNT),
    }
    replications.run_study(replications.Study(simulate_replication, compute_estimates, methods, np.inf), args)
    scores_by_method = replications.score_results(args.results, TRUTH)
    replications.print_overview(scores_by_method, {"all coefficients": slice(None)})
    if methods.keys() <= scores_by_method.keys():
        squares = (
            scores.errors**2
            for scores in replications.pair_scores(scores_by_method["editrules"], scores_by_method["mice"])
        )
        ratio = replications.format_with_error(lambda first, second: first.mean() / second.mean(), *squares)
        print(f"\nMean squared error, editrules over mice: {ratio}. The talk has 0.08 / 0.13 = 0.615.")


if __name__ == "__main__":
    main()
