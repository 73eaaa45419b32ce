"""What the service adds to a job, how fast it scores, answers and cancels, and what a second worker gains.

uv run python -m benchmarks.service [MEASURE ...] [--embedded] [--records 200000] [--data FILE --rules FILE]

The measures are overhead, scoring, status, upload and workers. `scoring` and `workers` use the simulated survey unless
given a CSV file and its rules.
"""

import argparse
import asyncio
import io
import re
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import polars as pl
import psutil

import editrules
from editrules import Options
from tests.batches import RULES, build_batch
from tests.servers import Postgres, Redis, ServiceUnderTest, wait_until

CLIENT_COUNT, LOAD_SECONDS = 50, 8
SCORED_RECORD_COUNT = 1000


def measure_seconds(function):
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_overhead(service, args):
    survey, data = editrules.example_survey(200), service.directory / "survey.csv"
    survey.reported.write_csv(data)
    options = {"effort": 0.1}  # The sampler's time is the same on both sides, and would only add noise.

    def run_library():
        editrules.edit(data, survey.rules, **options).write(service.directory / "library")

    def run_service():
        service.client.download(
            service.run_job(data, survey.rules, options=Options(**options)), service.directory / "service"
        )

    run_library()
    run_service()
    pairs = [(measure_seconds(run_library), measure_seconds(run_service)) for _ in range(7)]
    library_seconds, overhead_seconds = (
        statistics.median(baseline for baseline, _ in pairs),
        statistics.median(total - baseline for baseline, total in pairs),
    )
    print(f"A job: {library_seconds:.2f} s in the library; HTTP adds {overhead_seconds:.2f} s (median of 7 pairs)")


async def _poll_status(service, job, pause, delay):
    """A bare client, since a full one would take more processor time than the server."""
    await asyncio.sleep(delay)
    reader, writer = await asyncio.open_connection("127.0.0.1", service.http.base_url.port)
    request = f"GET /v1/jobs/{job.id} HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {service.key}\r\n\r\n".encode()
    latencies, end = [], time.perf_counter() + LOAD_SECONDS
    while (start_time := time.perf_counter()) < end:
        writer.write(request)
        head = await reader.readuntil(b"\r\n\r\n")
        assert b'"running"' in await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
        latencies.append(time.perf_counter() - start_time)
        await asyncio.sleep(pause)
    writer.close()
    return latencies


async def _generate_load(service, job, pause):
    clients = await asyncio.gather(
        *(_poll_status(service, job, pause, pause * index / CLIENT_COUNT) for index in range(CLIENT_COUNT))
    )
    return [latency for latencies in clients for latency in latencies]


def measure_status(service, args):
    job = service.client.submit(build_batch(20_000), RULES, options=Options(effort=100))
    wait_until(lambda: service.client.job(job.id).stage == "fitting")
    for pause in (0.2, 0):
        latencies = asyncio.run(_generate_load(service, job, pause))
        percentiles = [1000 * percentile for percentile in statistics.quantiles(latencies, n=100)]
        rate = len(latencies) / LOAD_SECONDS
        print(f"Status, {CLIENT_COUNT} clients pausing {pause} s: {rate:.0f} a second", end=", ")
        print(f"median {percentiles[49]:.0f} ms, 99th percentile {percentiles[98]:.0f} ms")
    runner = (service.workers or [service.api])[0]
    sandbox = max(runner.list_process_tree()[1:], key=lambda process: process.cpu_times().user)
    seconds = measure_seconds(lambda: (service.client.cancel(job.id), wait_until(lambda: not sandbox.is_running())))
    print(f"From cancelling to the end of the sampler's process: {seconds:.2f} s")


def measure_upload(service, args):
    upload_path, api = service.directory / "large", psutil.Process(service.api.process.pid)
    with upload_path.open("wb") as file:
        file.write(b"%PDF-")  # The job refuses it at once. Only the upload is measured.
        file.truncate(2**30)
    peak = before = api.memory_info().rss
    with ThreadPoolExecutor(1) as sender:
        upload_future = sender.submit(service.client.submit, upload_path, RULES)
        while not upload_future.done():
            peak = max(peak, api.memory_info().rss)
            time.sleep(0.01)
    assert upload_future.result().inputs[0].size == 2**30
    print(f"A 1 GiB upload adds {(peak - before) / 2**20:.0f} MiB to the API's memory")


def _get_survey_inputs(service, args, records):
    if args.data:
        return args.data, args.rules
    survey, data = editrules.example_survey(records), service.directory / f"survey-{records}.csv"
    survey.reported.write_csv(data)
    return data, survey.rules


def measure_scoring(service, args):
    data, rules = _get_survey_inputs(service, args, 5000)
    model = service.client.wait(service.client.fit(data, rules).id).model
    records = pl.read_csv(data, n_rows=SCORED_RECORD_COUNT).to_dicts()
    first_seconds = measure_seconds(lambda: service.client.score(model, records[:1]))
    latencies = {True: [], False: []}
    for record in records:
        start_time = time.perf_counter()
        (score,) = service.client.score(model, [record]).records
        latencies[any(not rule.soft for rule in score.failed_rules)].append(1000 * (time.perf_counter() - start_time))
    for fails, group_latencies in latencies.items():
        percentiles = statistics.quantiles(group_latencies, n=100)
        print(
            f"Scoring one {'failing' if fails else 'passing'} record over HTTP, {len(group_latencies)} times", end=": "
        )
        print(f"median {percentiles[49]:.1f} ms, 95th percentile {percentiles[94]:.1f} ms")
    print(f"The first score, which starts the process and loads the model: {first_seconds:.1f} s")


def measure_workers(service, args):
    """From the job's acceptance to its end, as the service records them."""
    if args.embedded:
        return
    data, rules = _get_survey_inputs(service, args, args.records)
    options, seconds, hashes = {"threads": 1, "format": "parquet"}, [], []
    for count in 1, 2:
        if count > len(service.workers):
            service.add_worker()
        while not all(
            any(entry.get("ending") for entry in worker.read_log_events()) for worker in service.workers
        ):  # warm
            for job in [service.client.submit(build_batch(), RULES) for _ in range(2 * count)]:
                service.client.wait(job.id)
        job = service.run_job(data, rules, options=Options(**options))
        seconds.append((job.finished - job.created).total_seconds())
        hashes.append({file.name: file.sha256 for file in job.results if file.name != "summary.json"})
        service.client.delete(job.id)
    assert hashes[0] and hashes[0] == hashes[1]
    print(f"One worker of one thread: {seconds[0]:.1f} s. Two: {seconds[1]:.1f} s. Ratio {seconds[0] / seconds[1]:.2f}")
    editrules.edit(pl.read_csv(io.StringIO(build_batch())), RULES)
    library_seconds = measure_seconds(
        lambda: editrules.edit(data, rules, **options).write(service.directory / "library")
    )
    print(
        f"The library on one thread: {library_seconds:.1f} s, so one worker adds {seconds[0] / library_seconds - 1:.1%}"
    )


MEASURES = {
    "overhead": measure_overhead,
    "scoring": measure_scoring,
    "status": measure_status,
    "upload": measure_upload,
    "workers": measure_workers,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", default=list(MEASURES))
    parser.add_argument("--embedded", action="store_true")
    parser.add_argument("--records", type=int, default=200_000)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--rules", type=Path)
    args = parser.parse_args()
    with ExitStack() as stack:
        directory, settings = Path(stack.enter_context(tempfile.TemporaryDirectory())), {"log_level": "info"}
        if not args.embedded:
            postgres, redis = stack.enter_context(closing(Postgres())), stack.enter_context(closing(Redis(directory)))
            settings |= {"workers": 1, "database_url": postgres.create_database(), "broker_url": redis.url}
        service = stack.enter_context(ServiceUnderTest(directory, **settings))
        for name in args.measures:
            MEASURES[name](service, args)
