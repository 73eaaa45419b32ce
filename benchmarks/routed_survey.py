"""Time, peak memory and accuracy of `editrules run` on a simulated routed survey with 150 questions.

uv run python -m benchmarks.routed_survey [RECORDS]

Six questions are always asked. Twelve sections have a filter, and eleven questions each: three amounts, two scales and
six categorical questions. Every other section is nested in the one before it.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from editrules.sampler.warm_up import warm_up

SECTION_COUNT, SKIPPED, MISSING = 12, -8, -9
NONRESPONSE_RATE, FILTER_ERROR_RATE = 0.03, 0.005


def simulate_survey(record_count, seed=1):
    """Return the true table, the reported table and the rules."""
    rng = np.random.default_rng(seed)
    traits = rng.normal(size=(record_count, 4))
    columns, rules = {}, []

    def draw_score():
        return traits @ rng.normal(0, 0.35, 4) + rng.normal(0, 0.7, record_count)

    def add_codes(name, level_count, applies, is_scale=False):
        levels = np.digitize(draw_score(), np.sort(rng.normal(0, 0.8, level_count - 1)))
        columns[name] = np.where(applies, 1 + (levels if is_scale else rng.permutation(level_count)[levels]), SKIPPED)
        rules.append(
            f"is_ordinal({name}, 1:{level_count})" if is_scale else f"is_code({name}); {name} in 1:{level_count}"
        )

    for index in range(6):
        add_codes(f"background{index}", 2 + index, True)
    for section in range(SECTION_COUNT):
        name, parent = f"filter{section}", f"filter{section - 1}"
        is_asked = columns[parent] == 1 if section % 2 else True
        columns[name] = np.where(is_asked, 1 + (draw_score() > 0.5), SKIPPED)
        rules += [f"{name} in [1, 2]", *[f"applies {name} if {parent} == 1"] * (section % 2)]
        applies, first_column = columns[name] == 1, len(columns)
        for index in range(3):
            columns[f"amount{section}_{index}"] = np.where(
                applies, np.ceil(np.exp(6 + 0.7 * draw_score())).astype(int), SKIPPED
            )
            rules.append(f"amount{section}_{index} > 0")
        for index in range(8):
            add_codes(f"question{section}_{index}", 5 if index < 2 else 2 + index % 4, applies, is_scale=index < 2)
        rules.append(f"applies {', '.join(list(columns)[first_column:])} if {name} == 1")
    reported = {}
    for name, values in columns.items():
        is_wrong = name.startswith("filter") & (values > 0) & (rng.random(record_count) < FILTER_ERROR_RATE)
        is_missing = (values > 0) & (rng.random(record_count) < NONRESPONSE_RATE)
        reported[name] = np.where(is_missing, MISSING, np.where(is_wrong, 3 - values, values))
    return pl.DataFrame(columns), pl.DataFrame(reported), "\n".join(rules)


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `editrules run`.")
    parser.add_argument("records", type=int, nargs="?", default=50_000)
    args, flags = parser.parse_known_args()
    warm_up()
    truth, reported, rules = simulate_survey(args.records)
    with tempfile.TemporaryDirectory() as directory:
        reported.write_csv(Path(directory, "survey.csv"))
        Path(directory, "survey.rules").write_text(rules)
        command = [shutil.which("editrules"), "run", "survey.csv", "--rules", "survey.rules", "--out", "result"]
        start_time = time.perf_counter()
        child = subprocess.Popen(
            [*command, f"--missing={MISSING}", f"--not-applicable={SKIPPED}", *flags],
            cwd=directory,
            stdout=subprocess.DEVNULL,
        )
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - start_time
        if status:
            raise SystemExit(f"The run failed with status {os.waitstatus_to_exitcode(status)}.")
        edited = pl.read_csv(Path(directory, "result", "edited.csv"))
    filters, amounts = (pl.col(f"^{prefix}.*$") for prefix in ("filter", "amount"))
    wrong_counts = [(table.select(filters) != truth.select(filters)).to_numpy().sum() for table in (reported, edited)]
    totals = [table.select(amounts.clip(0)).to_numpy().sum(0) for table in (edited, truth)]
    cpu_seconds = usage.ru_utime + usage.ru_stime
    print(f"{args.records:,} records: {seconds:.0f} s, {cpu_seconds:.0f} s of CPU, {usage.ru_maxrss / 1024:,.0f} MiB")
    print(f"Wrong or missing filters: {wrong_counts[0]:,} reported, {wrong_counts[1]:,} edited")
    print(f"Largest relative error of a total: {np.abs(totals[0] / totals[1] - 1).max():.4f}")


if __name__ == "__main__":
    main()
