"""The result of `regress`: tables, a summary, and posterior draws in ArviZ's format."""

from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from editrules import __version__
from editrules.array_types import FloatArray
from editrules.diagnostics import compute_rhat_and_ess
from editrules.inference.estimates_result import convert_to_records, format_table
from editrules.inference.options import RegressOptions
from editrules.inference.regression_data import RegressionData
from editrules.tables.frames import convert_to_input_type
from editrules.tables.output_directory import replace_result_directory, write_summary
from editrules.tables.write import write_table

# The thresholds that Vehtari et al. (2021) recommend.
MAX_RHAT = 1.01
MIN_EFFECTIVE_SAMPLE_SIZE = 400
_DIMENSIONS = {
    "coefficient": ("term",),
    "sigma": (),
    "r_squared": (),
    "mean": ("predictor",),
    "covariance": ("predictor", "other_predictor"),
}


class CoefficientEstimates(NamedTuple):
    """One method's estimates. The field names are columns of the table `coefficients`."""

    estimate: FloatArray
    std_error: FloatArray
    lower: FloatArray
    upper: FloatArray


class Regression:
    """A fitted regression. Its tables are pandas frames if the input was one, and polars frames otherwise.

    Attributes
    ----------
    parameters : DataFrame
        The posterior summary and convergence diagnostics of each parameter.
    coefficients : DataFrame
        The Bayesian, complete-case and multiple-imputation estimates.
    missing_values : DataFrame
        The posterior mean and standard deviation of each missing cell.
    terms : list of str
        The coefficient names. The predictors are ``terms[1:]``.
    draws : dict of str to ndarray
        Arrays of shape (chain_count, draw_count, ...), with further axes for terms or predictors.
    warnings : list of str
    summary : dict
    """

    def __init__(
        self,
        source: object,
        data: RegressionData,
        options: RegressOptions,
        draws: dict[str, FloatArray],
        comparisons: dict[str, CoefficientEstimates | None],
        missing_values: pl.DataFrame,
        seconds: float,
    ) -> None:
        self.draws = draws
        self.terms = data.names[: data.outcome_index]
        self._coordinates = {"term": self.terms, "predictor": self.terms[1:], "other_predictor": self.terms[1:]}
        parameters = self._summarize_draws(options.level)
        coefficients = self._stack_methods(parameters, comparisons)
        self._tables = {"parameters": parameters, "coefficients": coefficients, "missing_values": missing_values}
        self.parameters = convert_to_input_type(source, parameters)
        self.coefficients = convert_to_input_type(source, coefficients)
        self.missing_values = convert_to_input_type(source, missing_values)
        max_rhat, min_ess = float(parameters["rhat"].to_numpy().max()), float(parameters["ess"].to_numpy().min())
        has_converged = max_rhat <= MAX_RHAT and min_ess >= MIN_EFFECTIVE_SAMPLE_SIZE
        self.warnings = list(data.warnings)
        if not has_converged:
            self.warnings.append(
                f"The chains are too short (largest R-hat {max_rhat:.3f}, smallest effective size {min_ess:.0f}). "
                f"Try the options draws={4 * options.draws} and warmup={4 * max(options.warmup, 200)}."
            )
        if comparisons["complete_case"] is None:
            self.warnings.append("The complete cases alone cannot be fitted.")
        self.summary: dict[str, Any] = {
            "formula": options.formula,
            "records": len(data.values),
            "complete_cases": int(data.is_complete_case.sum()),
            "missing": dict(zip(data.names[1:], data.is_missing.sum(0)[1:].tolist(), strict=True)),
            "warnings": self.warnings,
            "diagnostics": {"converged": has_converged, "max_rhat": max_rhat, "min_ess": min_ess},
            "parameters": convert_to_records(parameters),
            "coefficients": convert_to_records(coefficients),
            "options": options.model_dump(mode="json"),
            "version": __version__,
            "timings": {"sampling": round(seconds, 3)},
        }

    def describe(self) -> str:
        """Return the posterior summary, the three methods' coefficients and the warnings as text."""
        summary, parameters = self.summary, self._tables["parameters"]
        by_method = self._tables["coefficients"].pivot("method", index="term", values=["estimate", "std_error"])
        methods = self._tables["coefficients"]["method"].unique(maintain_order=True)
        comparison = by_method.select(
            "term",
            *(
                pl.col(f"{column}_{method}").alias(heading)
                for index, method in enumerate(methods)
                # Leading spaces make the repeated heading "se" unique.
                for column, heading in (("estimate", method.replace("_", " ")), ("std_error", " " * index + "se"))
            ),
        )
        posterior = parameters.with_columns(
            pl.col("rhat").map_elements("{:.3f}".format, pl.String), pl.col("ess").round().cast(pl.Int64)
        )
        lines = [
            summary["formula"],
            f"{summary['records']:,} records, of which {summary['complete_cases']:,} are complete. "
            f"{100 * summary['options']['level']:g}% intervals.",
            f"\n{format_table(posterior)}\n\n{format_table(comparison)}",
            *(f"Warning: {warning}" for warning in self.warnings),
        ]
        return "\n".join(lines)

    __repr__ = describe

    def write(self, output_directory: str | PathLike[str]) -> None:
        """Write the tables, `draws.nc` and `summary.json` to `output_directory`, replacing an earlier regression."""
        with replace_result_directory(Path(output_directory)) as staging_directory:
            for name, table in self._tables.items():
                write_table(table, staging_directory / f"{name}.csv")
            self._write_draws(staging_directory / "draws.nc")
            write_summary(self.summary, staging_directory)

    def _write_draws(self, path: Path) -> None:
        """Write a netCDF file with ArviZ's layout."""
        import h5netcdf  # type: ignore[import-untyped]

        chain_count, draw_count = self.draws["sigma"].shape
        with h5netcdf.File(path, "w") as file:
            group = file.create_group("posterior")
            group.attrs.update(inference_library="editrules", inference_library_version=__version__)
            for name, size in ("chain", chain_count), ("draw", draw_count):
                group.dimensions[name] = size
                group.create_variable(name, (name,), data=np.arange(size))
            for name, labels in self._coordinates.items():
                group.dimensions[name] = len(labels)
                group.create_variable(name, (name,), np.dtype(object, metadata={"vlen": str}))[:] = labels
            for name, values in self.draws.items():
                group.create_variable(name, ("chain", "draw", *_DIMENSIONS[name]), data=values)

    def _summarize_draws(self, level: float) -> pl.DataFrame:
        rows = []
        for name, dimensions in _DIMENSIONS.items():
            for indices in np.ndindex(self.draws[name].shape[2:]):
                if list(indices) != sorted(indices):  # the lower triangle of the covariance
                    continue
                draws = self.draws[name][(..., *indices)]
                term = ", ".join(
                    self._coordinates[dimension][index] for dimension, index in zip(dimensions, indices, strict=True)
                )
                interval = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2])
                rows.append(
                    (name, term or None, draws.mean(), draws.std(ddof=1), *interval, *compute_rhat_and_ess(draws))
                )
        return pl.DataFrame(rows, ["parameter", "term", "mean", "sd", "lower", "upper", "rhat", "ess"], orient="row")

    def _stack_methods(
        self, parameters: pl.DataFrame, comparisons: dict[str, CoefficientEstimates | None]
    ) -> pl.DataFrame:
        posterior = parameters.head(len(self.terms)).select("mean", "sd", "lower", "upper").to_numpy().T
        return pl.concat(
            pl.DataFrame({"method": method, "term": self.terms} | estimates._asdict())
            for method, estimates in ({"bayes": CoefficientEstimates(*posterior)} | comparisons).items()
            if estimates is not None
        )
