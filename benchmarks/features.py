"""Time and peak memory of every feature, through the library, the command and HTTP, at two sizes.

uv run python -m benchmarks.features [--records 2000] [FEATURE ...]

It prints the table of docs/speed.md, which gives the method.
"""

import argparse
import multiprocessing
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

import editrules
from editrules.inference.options import EstimateOptions, RegressOptions
from editrules.options import Options
from tests.servers import COMMAND, ServiceUnderTest

WARM_UP_RECORDS = 200
ONE_RULE = "staff >= 1"
FORMULA = "wages ~ staff + turnover + purchases"
EDITING = {"weight": "weight"}
MINIMUM_CHANGE = EDITING | {"method": "minimum-change"}


@dataclass
class Case:
    """The files of one size, and the results that later features start from."""

    directory: Path
    result: object = None
    job: object = None

    def __truediv__(self, name):
        return self.directory / name


def make_case(directory, record_count, copy_count):
    survey = editrules.example_survey(record_count, 1)
    directory.mkdir()
    survey.reported.write_csv(directory / "data.csv")
    (directory / "all.rules").write_text(survey.rules)
    (directory / "one.rules").write_text(ONE_RULE)
    names = rf"\b({'|'.join(survey.reported.columns)})\b|^(\w+)(?=:)"
    renamed = (re.sub(names, rf"\g<0>_{copy}", survey.rules, flags=re.MULTILINE) for copy in range(copy_count))
    (directory / "many.rules").write_text("\n".join(renamed))
    return Case(directory)


def run_edit(case, **options):
    result = editrules.edit(case / "data.csv", case / "all.rules", **options)
    case.result = result if options == EDITING else case.result


def wait_for_job(service, job):
    job = service.client.wait(job.id)
    if not job.results:
        raise SystemExit(f"A job did not succeed: {job.error}")
    return job


def submit_job(service, case, **options):
    job = wait_for_job(
        service, service.client.submit(case / "data.csv", case / "all.rules", options=Options(**options))
    )
    case.job = job if options == EDITING else case.job


class Feature(NamedTuple):
    library: Callable
    command: str | None  # its arguments, run in the case's directory
    http: Callable
    dependencies: tuple[str, ...] = ()


# The report comes before the download, which would otherwise make it.
FEATURES = {
    "reading": Feature(
        lambda case: editrules.check(ONE_RULE, case / "data.csv"),
        "check one.rules data.csv",
        lambda service, case: service.client.validate(case / "one.rules", case / "data.csv"),
    ),
    "checking": Feature(
        lambda case: editrules.check(case / "all.rules", case / "data.csv"),
        "check all.rules data.csv",
        lambda service, case: service.client.validate(case / "all.rules", case / "data.csv"),
    ),
    "analysis": Feature(
        lambda case: editrules.check(case / "many.rules"),
        "check many.rules",
        lambda service, case: service.client.validate(case / "many.rules"),
    ),
    "regression": Feature(
        lambda case: editrules.regress(case / "data.csv", FORMULA),
        f"regress data.csv {FORMULA.replace(' ', '')}",
        lambda service, case: wait_for_job(
            service, service.client.regress(case / "data.csv", RegressOptions(formula=FORMULA))
        ),
    ),
    "minimum-change": Feature(
        lambda case: run_edit(case, **MINIMUM_CHANGE),
        "run data.csv --rules all.rules --weight weight --method minimum-change --out minimum_change",
        lambda service, case: submit_job(service, case, **MINIMUM_CHANGE),
    ),
    "editing": Feature(
        lambda case: run_edit(case, **EDITING),
        "run data.csv --rules all.rules --weight weight --out result",
        lambda service, case: submit_job(service, case, **EDITING),
    ),
    "report": Feature(
        lambda case: case.result.report,
        None,
        lambda service, case: service.http.get(f"/v1/jobs/{case.job.id}/results/report.html").raise_for_status(),
        ("editing",),
    ),
    "download": Feature(
        lambda case: case.result.write(case / "written"),
        None,
        lambda service, case: service.client.download(case.job, case / "downloaded"),
        ("editing", "report"),
    ),
    "estimates": Feature(
        lambda case: editrules.estimate(case.result, by="sector"),
        "estimate result --by sector",
        lambda service, case: service.client.estimate(case.job.id, EstimateOptions(by=["sector"])),
        ("editing",),
    ),
}


def get_resident_memory(pid):
    """Return the resident bytes of process `pid` and its descendants."""
    with suppress(psutil.Error):
        parent = psutil.Process(pid)
        return sum(process.memory_info().rss for process in (parent, *parent.children(recursive=True)))
    return 0


def measure_seconds(function, *arguments):
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time


def monitor_memory(pid, future):
    """Return the result of `future`, and the peak resident bytes of process `pid` while waiting for it."""
    peak = get_resident_memory(pid)
    while True:
        with suppress(TimeoutError):
            return future.result(0.05), max(peak, get_resident_memory(pid))
        peak = max(peak, get_resident_memory(pid))


_cases = {}  # in the library's process


def _time_feature(name, directory):
    return measure_seconds(FEATURES[name].library, _cases.setdefault(directory, Case(directory)))


def measure_library(names, case, warm_up_case):
    """Measure each feature in a new process. Features that depend on the editing share its process."""
    groups = [[name] for name in names if not FEATURES[name].dependencies and name != "editing"]
    groups += [[name for name in names if FEATURES[name].dependencies or name == "editing"]]
    for group in filter(None, groups):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as child:
            pid = child.submit(os.getpid).result()
            for name in group:
                child.submit(_time_feature, name, warm_up_case.directory).result()
            for name in group:
                yield name, monitor_memory(pid, child.submit(_time_feature, name, case.directory))


def _wait_for_process(process, start_time):
    _, stderr = process.communicate()
    if process.returncode:
        raise SystemExit(f"{process.args} failed: {stderr}")
    return time.perf_counter() - start_time


def measure_command(names, case, warm_up_case):
    with ThreadPoolExecutor(1) as waiter:
        for name in (name for name in names if FEATURES[name].command):
            start_time = time.perf_counter()
            arguments = [COMMAND, *FEATURES[name].command.split()]
            process = subprocess.Popen(arguments, cwd=case.directory, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
            yield name, monitor_memory(process.pid, waiter.submit(_wait_for_process, process, start_time))


def measure_http(names, case, warm_up_case):
    with (
        ServiceUnderTest(Path(tempfile.mkdtemp(dir=case.directory)), log_level="info") as service,
        ThreadPoolExecutor(1) as caller,
    ):
        for name in names:
            FEATURES[name].http(service, warm_up_case)
        for name in names:
            time.sleep(2)  # The service replaces a sandbox that has been used, and that is not the next call's work.
            yield (
                name,
                monitor_memory(
                    service.api.process.pid, caller.submit(measure_seconds, FEATURES[name].http, service, case)
                ),
            )


INTERFACES = {"Library": measure_library, "Command": measure_command, "HTTP": measure_http}


def format_measurement(measurement):
    if measurement is None:
        return "in editing"
    seconds, peak = measurement
    return f"{seconds:.{2 if seconds < 1 else 1}f} s, {peak / 2**20:,.0f} MiB"


def describe_machine():
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) if sys.platform == "linux" else []
    return f"{psutil.cpu_count()} cores of {next(iter(models), platform.machine())}, Python {platform.python_version()}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("features", nargs="*", metavar="FEATURE", help=f"Any of {', '.join(FEATURES)}. Default: all.")
    parser.add_argument("--records", type=int, default=2_000, help="The usual size.")
    args = parser.parse_args()
    if unknown := set(args.features) - FEATURES.keys():
        parser.error(f"there is no feature '{min(unknown)}'")
    requested = {required for name in args.features or FEATURES for required in (name, *FEATURES[name].dependencies)}
    names = [name for name in FEATURES if name in requested]
    measurements = {}
    load = psutil.getloadavg()[0]
    # This compiles the kernels if need be. It also lets Python keep its bytecode, as an installed package does.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    subprocess.run([sys.executable, "-c", "from editrules.sampler.warm_up import warm_up; warm_up()"], check=True)
    with tempfile.TemporaryDirectory() as directory:
        warm_up_case = make_case(Path(directory, "small"), WARM_UP_RECORDS, 1)
        for multiplier in (1, 10):
            case = make_case(Path(directory, str(multiplier)), multiplier * args.records, multiplier)
            for interface, measure in INTERFACES.items():
                for name, measurement in measure(names, case, warm_up_case):
                    measurements[name, multiplier, interface] = measurement
                    print(
                        f"{name}, x{multiplier}, {interface}: {format_measurement(measurement)}",
                        file=sys.stderr,
                        flush=True,
                    )
        rule_count = len(editrules.load_rules(warm_up_case / "all.rules").rules)
    print(f"{describe_machine()}. Load average at the start: {load:.1f}.\n")
    print(f"| Feature | Size | {' | '.join(INTERFACES)} |\n{'|---' * (2 + len(INTERFACES))}|")
    for name in names:
        for multiplier in (1, 10):
            size = (
                f"{multiplier * rule_count} rules" if name == "analysis" else f"{multiplier * args.records:,} records"
            )
            cells = " | ".join(
                format_measurement(measurements.get((name, multiplier, interface))) for interface in INTERFACES
            )
            print(f"| {name.replace('-', ' ').capitalize() if multiplier == 1 else ''} | {size} | {cells} |")


if __name__ == "__main__":
    main()
