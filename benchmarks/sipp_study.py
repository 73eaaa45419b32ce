"""Murray and Reiter's study on the 2008 SIPP: editrules against default mice and mice's CART.

The population is the table `sipp08` of the R package MixedDataImpute, as a CSV file with a column `id`. Each
replication is a simple random sample of 6,000, of which 180 stay complete, with 10 imputations.
"""

from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import replications
from numpy.random import Generator
from scipy.special import expit

from editrules.array_types import FloatArray
from editrules.inference import weighted_glm

RECORD_COUNT, COMPLETE_RECORD_COUNT, IMPUTATION_COUNT = 6000, 180, 10
PERSONAL_FIELDS = ["race", "marital_status", "born_us"]
EMPLOYMENT_FIELDS = ["edu_level", "occ", "worker_class", "union", "hourly", "hrs"]
MAIN_EFFECTS = ["sex", "own_kid", *PERSONAL_FIELDS, *EMPLOYMENT_FIELDS[:-1]]
POSITIVE_EARNINGS_RULE = "total_earnings > 0"  # the peers get this constraint from the log scale
MIN_EXPECTED_COUNT = 30  # sampled records in a cell, below which a normal interval is not meant to hold
_HOURS_LOWER_BOUND = pl.col("hrs").str.extract(r"(\d+),").cast(pl.Int64)
_AGE_GROUP = (pl.col("age") // 10).clip(2, 5).alias("age")


def draw_correlated_normals(count: int, rng: Generator) -> FloatArray:
    return np.sqrt(0.3) * rng.normal(size=RECORD_COUNT) + np.sqrt(0.7) * rng.normal(size=(count, RECORD_COUNT))


def simulate_replication(population: pl.DataFrame, replication: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    rng = np.random.default_rng([3, replication])
    truth = population[rng.choice(len(population), RECORD_COUNT, replace=False)]
    age = truth["age"].to_numpy()
    male = (truth["sex"] == "Male").to_numpy()

    def draw_missing_mask(log_odds: FloatArray) -> FloatArray:
        return (rng.random(log_odds.shape) < expit(log_odds)) & (np.arange(RECORD_COUNT) >= COMPLETE_RECORD_COUNT)

    earnings = draw_missing_mask(-0.25 + 0.5 * male - ((age - 25 - 25 * male) / 25) ** 2)
    children = draw_missing_mask(-1.5 * male - ((age - 40 + 10 * male) / (30 + 10 * male)) ** 2)
    missing = {"total_earnings": earnings, "own_kid": children}
    for names, cause in (PERSONAL_FIELDS, children), (EMPLOYMENT_FIELDS, earnings):
        missing |= dict(
            zip(
                names,
                draw_missing_mask(-1 + 0.7 * cause + 1.25 * draw_correlated_normals(len(names), rng)),
                strict=True,
            )
        )
    return truth, truth.with_columns(pl.when(pl.Series(~is_missing)).then(name) for name, is_missing in missing.items())


class Estimands:
    """The study's estimands.

    These are a main-effects regression of log earnings; the proportion with a child by age, race and sex; and the cell
    proportions of education by hourly pay by union membership. The first is the coefficient of over 60 hours.
    Its reference category is 30 to 40 hours.
    """

    def __init__(self, population: pl.DataFrame) -> None:
        self._finite_population_correction = 1 - RECORD_COUNT / len(population)
        self._columns = [_HOURS_LOWER_BOUND >= 60, _HOURS_LOWER_BOUND.is_in([40, 50]), _HOURS_LOWER_BOUND < 30]
        self._columns += [pl.lit(1), pl.col("age") / 10, (pl.col("age") / 10) ** 2]
        self._columns += [
            pl.col(name) == category for name in MAIN_EFFECTS for category in population[name].unique().sort()[1:]
        ]
        is_parent = pl.col("own_kid") != "0"
        self._proportions = [
            (is_parent, cell)
            for cell in self._select_large_cells(population, _AGE_GROUP, pl.col("race"), pl.col("sex"))
        ]
        employment_cells = self._select_large_cells(population, *map(pl.col, ("edu_level", "hourly", "union")))
        self._proportions += [(cell, pl.col("age").is_not_null()) for cell in employment_cells]
        self.groups = {
            "over 60 hours": slice(0, 1),
            "coefficients": slice(0, len(self._columns)),
            "shares with a child": slice(len(self._columns), -len(employment_cells)),
            "cell shares": slice(-len(employment_cells), None),
            "all": slice(None),
        }

    @staticmethod
    def _select_large_cells(population: pl.DataFrame, *keys: pl.Expr) -> list[pl.Expr]:
        large = (
            population.group_by(keys).len().filter(pl.col("len") * RECORD_COUNT >= MIN_EXPECTED_COUNT * len(population))
        )
        rows = sorted(large.drop("len").rows())
        return [pl.all_horizontal(key == value for key, value in zip(keys, row, strict=True)) for row in rows]

    def __call__(self, table: pl.DataFrame) -> tuple[FloatArray, FloatArray]:
        def build_matrix(columns: list[pl.Expr]) -> FloatArray:
            return table.select(
                column.cast(pl.Float64).alias(str(index)) for index, column in enumerate(columns)
            ).to_numpy()

        predictors = build_matrix(self._columns)
        fit = weighted_glm.fit_linear(predictors, np.log(table["total_earnings"].to_numpy()), np.ones(len(table)))
        events, domains = (build_matrix(list(part)) for part in zip(*self._proportions, strict=True))
        proportions = (events * domains).sum(0) / domains.sum(0)
        variances = np.r_[
            (fit.compute_influence(predictors) ** 2).sum(0), proportions * (1 - proportions) / (domains.sum(0) - 1)
        ]
        return np.r_[fit.coefficients, proportions], self._finite_population_correction * variances


def wrap_with_log_earnings(method: replications.Method) -> replications.Method:
    """Return `method` applied to log earnings, the scale of the analysis."""
    earnings = pl.col("total_earnings")
    return lambda table, seed: method(table.with_columns(earnings.log()), seed).with_columns(earnings.exp())


def compute_median_ratio(first: FloatArray, second: FloatArray) -> float:
    return float(np.median(first.mean(0) / second.mean(0)))


def main() -> None:
    parser = replications.build_parser(__doc__, ["editrules", "mice", "cart"])
    parser.add_argument("population", type=Path)
    args = parser.parse_args()
    population = pl.read_csv(args.population, infer_schema_length=None).drop("id", strict=False)
    estimands = Estimands(population)
    methods = {
        "editrules": replications.build_editrules_method(
            POSITIVE_EARNINGS_RULE, IMPUTATION_COUNT, {"impute": population.columns} | args.options
        ),
        "mice": wrap_with_log_earnings(replications.build_mice_method("default", IMPUTATION_COUNT)),
        "cart": wrap_with_log_earnings(replications.build_mice_method("cart", IMPUTATION_COUNT)),
    }
    replications.run_study(
        replications.Study(partial(simulate_replication, population), estimands, methods, np.inf), args
    )
    truth, _ = estimands(population)
    scores_by_method = replications.score_results(args.results, truth)
    replications.print_overview(scores_by_method, estimands.groups)
    print(f"\nThe coefficient of over 60 hours is {truth[0]:.3f} in the population. Mean estimates:")
    for name, method_scores in scores_by_method.items():
        print(f"  {name}: {replications.format_with_error(np.mean, truth[0] + method_scores.errors[:, 0])}")
    replications.print_table(
        [
            {
                "editrules over": peer,
                "estimands": group,
                "replications": len(scores.replications),
                "median ratio of mean squared errors": replications.format_with_error(
                    compute_median_ratio, scores.errors[:, selection] ** 2, peer_scores.errors[:, selection] ** 2
                ),
                "ratio of processor time": float(np.median(scores.seconds) / np.median(peer_scores.seconds)),
            }
            for peer in replications.PEERS
            if {"editrules", peer} <= scores_by_method.keys()
            for scores, peer_scores in [replications.pair_scores(scores_by_method["editrules"], scores_by_method[peer])]
            for group, selection in estimands.groups.items()
        ]
    )


if __name__ == "__main__":
    main()
