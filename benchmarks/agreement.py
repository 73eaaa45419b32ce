"""Compare estimates with R's survey, mitools and mice on the same imputations, and the regression with lavaan."""

import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl
from replications import print_table, run_rscript

import editrules

EXAMPLES = Path(__file__).parents[1] / "examples"
FORMULA = "read ~ parents + iq + ses + treat"
MICE_FLOOR = 1e-4  # mice's lower bound on the fraction of variance due to imputation
DESIGNS = {
    "weights": {},
    "strata": {"strata": "stratum", "population": "firms"},
    "clusters": {"strata": "stratum", "cluster": "town", "population": "towns"},
}
STATISTICS = {
    "total": {"total": "turnover"},
    "mean": {"mean": "profit"},
    "ratio": {"ratio": "wages/staff"},
    "share": {"share": "sector"},
    "quantile": {"quantile": "turnover", "probabilities": [0.25, 0.5, 0.75]},
    "domains": {"total": "turnover", "by": "sector"},
    "domain_means": {"mean": "wages", "by": "sector"},
    "linear": {"linear": "log(turnover) ~ log(staff) * sector"},
    "logistic": {"logistic": "exporter ~ log(staff) + log(turnover)"},
}


def write_result(directory: Path) -> None:
    survey, row = editrules.example_survey(500), pl.int_range(pl.len())
    batch = survey.reported.with_columns(
        stratum=row % 4,
        town=row % 60,
        firms=300 * (1 + row % 4),
        towns=20 + 10 * (row % 4),
        exporter=(survey.truth["exports"] > 0).cast(pl.Int8),
    )
    editrules.edit(batch, survey.rules, weight="weight", imputations=10).write(directory)


def compute_max_relative_difference(actual: pl.Series, expected: pl.Series) -> float:
    return float(np.abs(actual.to_numpy() / expected.to_numpy() - 1).max())


def compare_with_survey(directory: Path) -> None:
    reference = pl.read_csv(directory / "survey.csv", schema_overrides={"large_sample_df": pl.Float64})
    rows = []
    for design, design_options in DESIGNS.items():
        actual = pl.concat(
            editrules.estimate(directory / "result", **design_options, **statistic_options).table.drop(
                "sector", strict=False
            )
            for statistic_options in STATISTICS.values()
        )
        expected = reference.filter(design=design)
        varies = actual["variance_from_imputation"] > 1e-12
        large_sample_df = 9 / actual["variance_from_imputation"] ** 2
        rows.append(
            {"survey and mitools": design, "figures": len(actual)}
            | {
                name: compute_max_relative_difference(actual[name], expected[name])
                for name in ("estimate", "std_error")
            }
            | {
                "large-sample df": compute_max_relative_difference(
                    large_sample_df.filter(varies), expected["large_sample_df"].filter(varies)
                )
            }
        )
    print_table(rows)


def compare_with_mice(directory: Path) -> None:
    tables = {
        kind: (editrules.estimate(directory / "result", weight=None, **STATISTICS[kind]).table, kind)
        for kind in ("linear", "logistic")
    } | {"pool of lm's tables": (editrules.pool(directory / "tidy.csv", df=490).table, "linear")}
    rows = []
    for name, (actual, kind) in tables.items():
        expected = pl.read_csv(directory / f"mice_{kind}.csv").with_columns(std_error=pl.col("t").sqrt())
        is_above_floor = actual["variance_from_imputation"] >= MICE_FLOOR
        column_pairs = {"df": "df", "missing_information": "fmi"}
        rows.append(
            {"mice": name}
            | {
                column: compute_max_relative_difference(actual[column], expected[column])
                for column in ("estimate", "std_error")
            }
            | {
                actual_column: compute_max_relative_difference(
                    actual[actual_column].filter(is_above_floor), expected[expected_column].filter(is_above_floor)
                )
                for actual_column, expected_column in column_pairs.items()
            }
            | {
                "under mice's floor": int((~is_above_floor).sum()),
                "df with those": compute_max_relative_difference(actual["df"], expected["df"]),
            }
        )
    print_table(rows)


def find_lavaan_estimate(table: pl.DataFrame, parameter: str, term: str | None) -> tuple[float, float]:
    names = (term or "").split(", ")
    operator, sides = {
        "coefficient": ("~1", ["read", ""]) if term == "(Intercept)" else ("~", ["read", term]),
        "sigma": ("~~", ["read", "read"]),
        "mean": ("~1", [term, ""]),
        "covariance": ("~~", names),
    }[parameter]
    [(value, error)] = [
        (row["est"], row["se"])
        for row in table.iter_rows(named=True)
        if row["op"] == operator and sorted([row["lhs"], row["rhs"] or ""]) == sorted(sides)
    ]
    return (value**0.5, error / (2 * value**0.5)) if parameter == "sigma" else (value, error)


def compare_with_lavaan(directory: Path) -> None:
    rows, speeds = [], []
    for name, auxiliary in ("without", []), ("with", ["absent"]):
        start_time = time.process_time()
        fit = editrules.regress(directory / "reading.csv", FORMULA, auxiliary=auxiliary)
        seconds = time.process_time() - start_time
        reference = pl.read_csv(directory / f"lavaan_{name}.csv")
        for (parameter,), actual in fit.parameters.partition_by("parameter", as_dict=True).items():
            if parameter != "r_squared":
                value, error = np.array([find_lavaan_estimate(reference, parameter, term) for term in actual["term"]]).T
                rows.append(
                    {
                        "lavaan": f"{name} an auxiliary",
                        "parameter": parameter,
                        "means, in standard errors": float(np.abs((actual["mean"].to_numpy() - value) / error).max()),
                        "standard deviations, %": 100 * compute_max_relative_difference(actual["sd"], pl.Series(error)),
                    }
                )
        speeds.append(
            {
                "speed": f"{name} an auxiliary",
                "min ESS of a coefficient": fit.parameters.filter(parameter="coefficient")["ess"].min(),
                "sampling, s": fit.summary["timings"]["sampling"],
                "whole call, CPU s": seconds,
            }
        )
    print_table(rows)
    print_table(speeds)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_result(directory / "result")
        shutil.copy(EXAMPLES / "reading.csv", directory)
        run_rscript("agreement.R", directory, EXAMPLES / "imputations.R")
        print("The largest differences. Those from survey, mitools and mice are relative.")
        for compare in compare_with_survey, compare_with_mice, compare_with_lavaan:
            compare(directory)


if __name__ == "__main__":
    main()
