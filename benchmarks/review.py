"""The latency of review on a large result, which is a small one repeated, or the fidelity of fast typing.

uv run python -m benchmarks.review [--records 1000000] [--format csv]
uv run python -m benchmarks.review --typing 100
"""

import argparse
import itertools
import statistics
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path

import polars as pl

import editrules
from editrules import Options
from editrules.inference.completed_datasets import read_result_table
from editrules.tables.write import write_table
from tests.review_client import ReviewClient
from tests.review_typing import open_chromium, run_typing_trial, start_second_api
from tests.servers import Postgres, ServiceUnderTest, find_program

BASE_RECORD_COUNT, REPEAT_COUNT = 1000, 9
QUERIES = {
    "A page of the review list": {"reviewed": False},
    "Sorted by a field's probability": {"sort": "probability", "sort_column": "wages", "descending": True},
    "Sorted by value, a page in the middle": {"sort": "value", "sort_column": "turnover", "offset": 0.5},
    "Sorted by id": {"sort": "id"},
    "Part of an id": {"id": "77-"},
    "A failed rule, and a test of a column": {
        "rule": "revenue_sum",
        "where": [{"column": "sector", "test": "is", "value": "wholesale"}],
    },
}


def tile_frame(frame, copies):
    repeated = pl.DataFrame({"copy": range(copies)}).join(frame, how="cross", maintain_order="left_right")
    return repeated.with_columns(id=pl.format("{}-{}", "copy", "id")).drop("copy")


def create_large_job(service, records, suffix):
    survey, copies = editrules.example_survey(BASE_RECORD_COUNT), records // BASE_RECORD_COUNT
    job = service.run_job(survey.reported.write_csv(), survey.rules, options=Options(format=suffix, weight="weight"))
    job_directory = service.data_dir / "jobs" / job.id
    tile_frame(survey.reported, copies).write_csv(job_directory / "inputs" / "data")
    for name in ("error_probabilities", "changes", "review"):
        path = job_directory / f"results-{job.attempt}" / f"{name}.{suffix}"
        frame = tile_frame(read_result_table(path).frame, copies)
        if name == "review":
            frame = frame.with_columns(pl.col("score").cast(pl.Float64) / copies).sort("score", descending=True)
        write_table(frame, path)
    return job


def measure_request(service, name, request, repeats=REPEAT_COUNT):
    """Print the median wall time of `request`, and the mean CPU time of the service and its sandboxes."""

    def get_cpu_seconds():
        return sum(sum(process.cpu_times()[:4]) for process in service.api.list_process_tree())

    before, wall_times = get_cpu_seconds(), []
    for _ in range(repeats):
        start_time = time.perf_counter()
        request()
        wall_times.append(time.perf_counter() - start_time)
    cpu_seconds = (get_cpu_seconds() - before) / repeats
    print(f"{name}: {statistics.median(wall_times):.3f} s elapsed, {cpu_seconds:.3f} s of CPU")


def run_typing_trials(record_count):
    """Check decisions.csv after one scripted clerk on SQLite, and after two on PostgreSQL with two API processes."""
    with open_chromium(find_program("chromium")) as browser:
        for clerk_count in 1, 2:
            with ExitStack() as stack:
                directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                postgres = stack.enter_context(closing(Postgres())) if clerk_count > 1 else None
                settings = {"database_url": postgres.create_database()} if postgres else {}
                service = stack.enter_context(ServiceUnderTest(directory, **settings))
                ports = [
                    service.http.base_url.port,
                    *([stack.enter_context(start_second_api(service))] if postgres else []),
                ]
                start_time = time.perf_counter()
                saved, typed = run_typing_trial(browser, service, ports, clerk_count, record_count)
                mismatch_count = sum(saved.get(cell) != typed.get(cell) for cell in saved.keys() | typed.keys())
                seconds = time.perf_counter() - start_time
                print(
                    f"Clerks: {clerk_count}. {len(typed)} decisions, {mismatch_count} mismatches, {seconds:.0f} s",
                    flush=True,
                )
                assert not mismatch_count


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--format", default="csv")
    parser.add_argument(
        "--typing", type=int, metavar="RECORDS", help="Run the typing trials with so many records each."
    )
    args = parser.parse_args()
    if args.typing:
        run_typing_trials(args.typing)
        return
    with tempfile.TemporaryDirectory() as directory, ServiceUnderTest(Path(directory)) as service:
        clerk = ReviewClient(service, create_large_job(service, args.records, args.format).id)

        def open_result():
            while (response := service.http.get(f"/v1/jobs/{clerk.job_id}/review")).status_code == 503:
                pass
            assert response.json()["layout"]["records"] == args.records

        measure_request(service, "The first opening", open_result, 1)
        on_disk = sum(path.stat().st_size for path in service.data_dir.glob("scratch/*/*/*"))
        print(f"The result index: {on_disk / 1e6:.0f} MB")
        clerk.search_ids(), clerk.get_record(1)  # Each starts a sandbox.
        for name, query in QUERIES.items():
            query = query | {"offset": int(query.get("offset", 0) * args.records)}
            measure_request(service, name, lambda query=query: clerk.search_ids(**query)[0])
        measure_request(service, "The error that remains", lambda: clerk.get("review"))
        listed = clerk.post("search", status="edited", limit=1).json()["items"][0]["record"]
        copies = itertools.count(listed % BASE_RECORD_COUNT or BASE_RECORD_COUNT, BASE_RECORD_COUNT)
        measure_request(service, "A record, with explanations", lambda: clerk.get_record(next(copies)))
        measure_request(
            service,
            "A typed value, with new probabilities",
            lambda: clerk.decide_record(next(copies), version=0, staff=12),
        )


if __name__ == "__main__":
    main()
