import itertools
import logging
import os
import signal
import threading
from contextlib import closing

import pytest
from pydantic import ByteSize

from editrules import Options
from tests.batches import RULES, build_batch, create_job, override_settings
from tests.servers import ServiceUnderTest, read_result_files, wait_until
from workers.running.attempt import Attempt
from workers.running.worker import Worker
from workers.sandbox import parent
from workers.service_context import open_service_context
from workers.settings import Settings
from workers.store import job_queue, jobs
from workers.task_names import SandboxProfile, TaskName


@pytest.fixture
def context(tmp_path):
    with open_service_context(Settings(data_dir=tmp_path)) as sqlite_context:
        yield sqlite_context


@pytest.mark.parametrize(
    ("limit", "cause"), [({"job_seconds": 0.2}, "time-limit"), ({"job_memory": ByteSize(2**25)}, "memory-limit")]
)
def test_job_over_limit_fails_without_retry(context, limit, cause):
    job = create_job(context, options={"effort": 100})
    with closing(Worker(override_settings(context, **limit))) as worker:
        worker.drain_queue()
    job = jobs.find_job(context.database, "census", job.id)
    assert (job.status, job.error.cause, job.attempt) == ("failed", cause, 1)


@pytest.mark.parametrize(
    ("signal_number", "is_oom_kill", "expected_outcome"),
    [
        (signal.SIGKILL, False, "interrupted"),
        (signal.SIGSTOP, False, "interrupted"),
        (signal.SIGKILL, True, "crashed"),
        (signal.SIGSEGV, False, "crashed"),
    ],
)
def test_only_crash_caused_by_job_counts(context, monkeypatch, signal_number, is_oom_kill, expected_outcome):
    monkeypatch.setattr(parent, "_count_oom_kills", itertools.count(step=is_oom_kill).__next__)
    context = override_settings(context, max_attempts=1, lease_seconds=0.1)
    job = create_job(context)
    with closing(parent.Sandbox(context, SandboxProfile.CHECKS, 60)) as sandbox:
        process = sandbox._process

        def run_signalled_task(_attempt):
            sandbox.run_task(TaskName.EDIT, context.scratch.path, {}, poll=lambda: process.send_signal(signal_number))

        outcome = Attempt(job_queue.claim_next_job(context), threading.Event()).run_task(run_signalled_task)
    assert outcome == expected_outcome
    expected_status = "failed" if expected_outcome == "crashed" else "accepted"
    assert jobs.find_job(context.database, "census", job.id).status == expected_status


def test_hung_task_is_crash(context, tmp_path):
    (tmp_path / "inputs").mkdir()
    os.mkfifo(tmp_path / "inputs" / "rules.txt")  # Opening it blocks for ever.
    sandbox = parent.Sandbox(override_settings(context, lease_seconds=0.25), SandboxProfile.CHECKS, 600)
    with closing(sandbox), pytest.raises(parent.CrashError) as raised:
        sandbox.run_task(TaskName.CHECK, tmp_path, {})
    assert raised.type is parent.CrashError
    assert "hung" in raised.value.trace[0]


@pytest.mark.parametrize("split_from", [2**20, 1], ids=["whole", "split"])
def test_work_finished_during_database_outage_is_kept(postgres, tmp_path, monkeypatch, caplog, split_from):
    caplog.set_level(logging.INFO)
    url, run_task, task_names, timers = postgres.create_database(), parent.Sandbox.run_task, [], []

    def run_task_then_start_outage(sandbox, task, *arguments):
        result = run_task(sandbox, task, *arguments)
        if task not in task_names:
            task_names.append(task)
            postgres.set_read_only(url, True)
            timers.append(threading.Timer(1, postgres.set_read_only, [url, False]))
            timers[-1].start()
        return result

    monkeypatch.setattr(parent.Sandbox, "run_task", run_task_then_start_outage)
    with open_service_context(Settings(data_dir=tmp_path, database_url=url, split_from=split_from)) as context:
        job = create_job(context)
        with closing(Worker(context)) as worker:
            worker.drain_queue()
        job = jobs.find_job(context.database, "census", job.id)
    for timer in timers:
        timer.join()
    assert (job.status, job.attempt) == ("successful", 1)
    assert {record.ending for record in caplog.records if hasattr(record, "ending")} == {"successful"}
    assert len(task_names) == (3 if split_from == 1 else 1)


def test_job_resumes_from_checkpoint_after_sigterm_and_sigkill(tmp_path, service):
    data, options = build_batch(80_000), Options(effort=3, threads=1)
    reference_job = service.client.submit(data, RULES, options=options)
    with ServiceUnderTest(tmp_path) as restarted:
        job = restarted.client.submit(data, RULES, options=options)
        checkpoint_directory = restarted.data_dir / "jobs" / job.id / "checkpoint"
        wait_until(lambda: any(checkpoint_directory.glob("1-*/*")) or restarted.client.job(job.id).finished)
        assert restarted.api.stop(signal.SIGTERM) == 0
        assert not any((restarted.data_dir / "scratch").iterdir())
        restarted.api.start()
        wait_until(lambda: restarted.client.job(job.id).stage == "editing" or restarted.client.job(job.id).finished)
        restarted.api.stop(signal.SIGKILL)
        restarted.api.start()
        restarted.client.download(restarted.client.wait(job.id), tmp_path / "result")
        assert [entry["resumed"] for entry in restarted.api.read_log_events() if "resumed" in entry] == [
            False,
            True,
            True,
        ]
        wait_until(lambda: not checkpoint_directory.exists(), 30)
    assert read_result_files(tmp_path / "result") == service.download_result(service.client.wait(reference_job.id))
