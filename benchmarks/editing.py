"""Time and peak memory of `editrules run` on the simulated survey, as a whole process with the kernels compiled.

uv run python -m benchmarks.editing [RECORDS ...]
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import editrules
from editrules.sampler.warm_up import warm_up


def measure_run(record_count, directory, flags):
    _, reported, rules = editrules.example_survey(record_count, 1)
    reported.write_csv(directory / "survey.csv")
    (directory / "survey.rules").write_text(rules)
    command = [shutil.which("editrules"), "run", "survey.csv", "--rules", "survey.rules", "--out", "result", *flags]
    start_time = time.perf_counter()
    child = subprocess.Popen(command, cwd=directory, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    seconds = time.perf_counter() - start_time
    if status:
        raise SystemExit(f"The run failed with status {os.waitstatus_to_exitcode(status)}.")
    failing_count = json.loads((directory / "result" / "summary.json").read_text())["records"]["failing"]
    print(
        f"{record_count:,} records, {failing_count:,} failing: {seconds:.1f} s, {usage.ru_maxrss / 1024:,.0f} MiB",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to `editrules run`.")
    parser.add_argument("records", type=int, nargs="*", default=[500, 5_000, 50_000])
    args, flags = parser.parse_known_args()
    warm_up()
    for record_count in args.records:
        with tempfile.TemporaryDirectory() as directory:
            measure_run(record_count, Path(directory), flags)


if __name__ == "__main__":
    main()
