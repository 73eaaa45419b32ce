"""Edit a data frame from Python, and compare a weighted total with the truth."""

from pathlib import Path

import polars as pl

import editrules

examples_directory = Path(__file__).parent
reported = pl.read_csv(examples_directory / "survey.csv")
result = editrules.edit(reported, examples_directory / "survey.rules", weight="weight")

print(result.describe())
print(result.changes.select("id", "field", "reported", "edited", "probability", "reason").head(10))

tables = {"reported": reported, "edited": result.edited, "true": pl.read_csv(examples_directory / "survey_truth.csv")}
for name, table in tables.items():
    print(f"Weighted turnover, {name}: {(table['weight'] * table['turnover']).sum():,.0f}")
