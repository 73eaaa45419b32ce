"""Write a simulated census of persons in households: python examples/make_census.py DIRECTORY [HOUSEHOLDS]"""

import sys
from pathlib import Path

from editrules.simulation.census import example_census

output_directory = Path(sys.argv[1])
census = example_census(household_count=int(sys.argv[2]) if len(sys.argv) > 2 else 1000)

output_directory.mkdir(parents=True, exist_ok=True)
census.data.write_csv(output_directory / "persons.csv")
census.truth.write_csv(output_directory / "truth.csv")
(output_directory / "census.rules").write_text(census.rules, encoding="utf-8")
