"""Jobs under faults: none may be lost or finished twice, and each result must be byte-identical to the library's.

uv run python -m benchmarks.faults [--embedded] [--jobs 200] [--faults 56] [--split-records 2000]

The service has its default settings. The data file of every other job is padded with spaces to the size from which jobs
are split into subtasks. The exit status is 1 if any job is lost, fails, finishes twice or differs.
"""

import argparse
import itertools
import json
import random
import resource
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import psutil

from editrules import Options
from tests.batches import RULES, build_batch, compute_expected_result
from tests.servers import Postgres, Redis, ServiceUnderTest, fill_disk, mount_small_disk, wait_until
from workers.settings import Settings

DEFAULT_LEASE_SECONDS = Settings.model_fields["lease_seconds"].default
DEFAULT_SPLIT_BYTES = Settings.model_fields["split_from"].default
SEED_COUNT = 4
OPTIONS = {"threads": 1, "effort": 0.5}


class FaultInjector:
    def __init__(self, service, postgres, redis, is_disk_mounted, lease_seconds):
        self.service, self.postgres, self.redis, self.is_disk_mounted = service, postgres, redis, is_disk_mounted
        self.lease_seconds = lease_seconds

    def list_faults(self):
        common_faults = [self.kill_api, self.fill_disk, self.kill_sandbox]
        if not self.service.workers:
            return [self.kill_api, *common_faults]
        return [self.kill_worker, self.wipe_redis, self.freeze_worker, self.crash_postgres, *common_faults]

    def kill_worker(self):
        worker = self.select_busy_runner()
        worker.kill()
        worker.start()

    def freeze_worker(self):
        worker = self.select_busy_runner()
        worker.signal_group(signal.SIGSTOP)
        time.sleep(self.lease_seconds + 2)
        worker.signal_group(signal.SIGCONT)

    def kill_sandbox(self):
        for child in self.select_busy_runner().list_process_tree()[1:]:
            with suppress(psutil.NoSuchProcess):
                child.kill()

    def kill_api(self):
        self.service.api.stop(signal.SIGKILL)
        self.service.api.start()

    def wipe_redis(self):
        self.redis.kill()
        self.redis.start()

    def crash_postgres(self):
        self.postgres.crash()
        self.postgres.start()

    def fill_disk(self):
        if self.is_disk_mounted:
            filler = fill_disk(self.service.data_dir)
            time.sleep(1.5)
            filler.unlink()
        else:  # A limit on file size substitutes for a full disk.
            self._limit_file_size(0)
            time.sleep(1.5)
            self._limit_file_size(resource.RLIM_INFINITY)

    def _limit_file_size(self, size):
        for runner in (self.service.api, *self.service.workers):
            for process in runner.list_process_tree():
                with suppress(psutil.NoSuchProcess):
                    process.rlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    def select_busy_runner(self):
        runners = self.service.workers or [self.service.api]
        return random.choice([runner for runner in runners if _is_busy(runner)] or runners)


def _is_busy(runner):
    events = [entry["event"] for entry in runner.read_log_events()]
    kinds = ([event for event in events if event.startswith(kind)][-1:] for kind in ("attempt", "parts"))
    return any(last in (["attempt began"], ["parts began"]) for last in kinds)


def _is_computing_or_idle(service, submissions):
    """Return True if a fault would now hit a computation, or if there is no job left for it to hit."""
    is_submitted = all(future.done() for future in submissions)
    running_jobs = list(service.client.jobs("running"))
    if any(job.stage != "starting" for job in running_jobs):
        return True
    return is_submitted and not running_jobs and next(iter(service.client.jobs("accepted")), None) is None


def build_padded_batch(record_count):
    """Return a batch with enough trailing spaces on each record to be split under the default settings."""
    header, *lines = build_batch(record_count).splitlines()
    padding = " " * (DEFAULT_SPLIT_BYTES // record_count)
    return f"{header}\n" + "".join(f"{line}{padding}\n" for line in lines)


def run_fault_trial(directory, job_count, fault_count, embedded, split_records=300, **settings):
    """Submit `job_count` jobs while injecting `fault_count` faults, and return the counts of what happened."""
    batches = [build_padded_batch(split_records) if seed % 2 else build_batch(30) for seed in range(SEED_COUNT)]
    expected = [compute_expected_result(data, seed=seed, **OPTIONS) for seed, data in enumerate(batches)]
    lease_seconds = settings.get("lease_seconds", DEFAULT_LEASE_SECONDS)
    with ExitStack() as stack:
        mounted = stack.enter_context(
            mount_small_disk(directory / "data", 64 * 2**20 + job_count * DEFAULT_SPLIT_BYTES)
        )
        settings["log_level"] = "info"
        postgres = redis = None
        if not embedded:
            postgres, redis = stack.enter_context(closing(Postgres())), stack.enter_context(closing(Redis(directory)))
            settings |= {"workers": 2, "database_url": postgres.create_database(), "broker_url": redis.url}
        service = stack.enter_context(ServiceUnderTest(directory, **settings))
        senders = stack.enter_context(ThreadPoolExecutor(4))
        injector, submissions, fault_counts = (
            FaultInjector(service, postgres, redis, mounted, lease_seconds),
            [],
            Counter(),
        )
        for number, fault in enumerate(itertools.islice(itertools.cycle(injector.list_faults()), fault_count), 1):
            if submissions:  # Faults that came faster than the API can start would leave nothing accepted to lose.
                submissions[max(len(submissions) - 3 * job_count // fault_count, 0)].result()
            while len(submissions) < job_count * number // fault_count:
                options = Options(seed=len(submissions) % SEED_COUNT, **OPTIONS)
                submissions.append(senders.submit(service.client.submit, batches[options.seed], RULES, options=options))
            wait_until(lambda: _is_computing_or_idle(service, submissions))
            fault()
            fault_counts[fault.__name__] += 1
        finished = [service.client.wait(future.result().id) for future in submissions]
        successful = [job for job in finished if job.status == "successful"]
        success_counts = Counter(
            entry["subject"] for entry in _iterate_audit_log(service) if entry["action"] == "successful"
        )
        events = [entry for process in (service.api, *service.workers) for entry in process.read_log_events()]
        claims = sum(entry["event"] == "parts began" for entry in events)
        completed_claims = sum(entry["event"] == "parts ended" and entry["ending"] == "successful" for entry in events)
        return {
            "subtask claims": claims,
            "interrupted claims": claims - completed_claims,
            "faults": dict(fault_counts),
            "disk really full": mounted,
            "split jobs": len({entry["job"] for entry in events if entry["event"] == "parts began"}),
            "crashes": sum(entry.get("ending") == "crashed" for entry in events),
            "accepted": len(finished),
            "stored": len(list(service.client.jobs())),
            "successful": len(successful),
            "finished twice": sum(count > 1 for count in success_counts.values()),
            "same bytes": sum(service.download_result(job) == expected[job.options["seed"]] for job in successful),
            "repeated attempts": sum(job.attempt - 1 for job in finished),
            "most attempts": max(job.attempt for job in finished),
        }


def _iterate_audit_log(service):
    query = {"limit": 500}
    while query.get("before", True):
        page = service.http.get("/v1/audit", params=query).json()
        yield from page["items"]
        query["before"] = page["next"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--embedded", action="store_true")
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--faults", type=int, default=56)
    parser.add_argument("--split-records", type=int, default=2000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        report = run_fault_trial(Path(name), args.jobs, args.faults, args.embedded, args.split_records)
    print(json.dumps(report, indent=1))
    sys.exit(report["finished twice"] > 0 or not report["stored"] == report["same bytes"] == args.jobs)
