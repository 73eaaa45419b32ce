"""Time a simulated census of a given size: python -m benchmarks.groups DIRECTORY [PERSONS]"""

import resource
import subprocess
import sys
import time
from pathlib import Path

import polars as pl

from editrules.simulation.census import example_census

_DISTINCT_HOUSEHOLDS = 20_000  # a larger census repeats these under new ids


def write_census(directory: Path, person_count: int) -> int:
    """Write about `person_count` persons and their rules to `directory`, and return their exact number."""
    census = example_census(min(_DISTINCT_HOUSEHOLDS, person_count // 2))
    copies = (
        census.data.drop("id").with_columns(pl.col("household") + copy * _DISTINCT_HOUSEHOLDS)
        for copy in range(person_count // len(census.data) + 1)
    )
    persons = pl.concat(copies)
    persons = persons.filter(pl.col("household") < persons["household"][person_count])
    directory.mkdir(parents=True, exist_ok=True)
    persons.with_row_index("id", 1).write_csv(directory / "persons.csv")
    (directory / "census.rules").write_text(census.rules, "utf-8")
    return len(persons)


def main() -> None:
    directory = Path(sys.argv[1])
    person_count = write_census(directory, int(sys.argv[2]) if len(sys.argv) > 2 else 1_000_000)
    command = [Path(sys.executable).with_name("editrules"), "run", "persons.csv", "--rules", "census.rules"]
    start_time = time.perf_counter()
    subprocess.run([*command, "--household", "household", "--out", "result"], cwd=directory, check=True)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(
        f"{person_count:,} persons: {time.perf_counter() - start_time:.1f} s, "
        f"{usage.ru_utime + usage.ru_stime:.1f} processor s, {usage.ru_maxrss / 1024:,.0f} MiB"
    )


if __name__ == "__main__":
    main()
