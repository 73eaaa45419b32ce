import logging
import threading
from contextlib import closing

import pytest
from pydantic import ByteSize

from tests.batches import RULES, build_batch, compute_expected_result, create_job, override_settings
from tests.servers import read_result_files, wait_until
from workers.running.worker import Worker
from workers.schemas import Actor
from workers.service_context import open_service_context
from workers.settings import Settings
from workers.store import job_queue, jobs, leases, models, subtasks
from workers.store.subtasks import CHAIN

OPTIONS = {"effort": 0.2, "threads": 1}


def create_split_job(context):
    job = create_job(context)
    job_lease = job_queue.claim_next_job(context)
    subtasks.publish_subtasks(job_lease, CHAIN, 3)
    return job, job_lease


def list_statuses(context, job):
    rows = [
        row for kind in (CHAIN, subtasks.PARTITION) for row in subtasks.list_subtasks(context.database, job.id, kind)
    ]
    return [row["status"] for row in rows]


def test_subtasks_are_leased_separately(service_context):
    job, job_lease = create_split_job(service_context)
    live = subtasks.claim_subtasks(service_context, job.id, 2)
    expired = subtasks.claim_subtasks(override_settings(service_context, lease_seconds=-1), job.id, 2)
    assert [[row["number"] for row in lease.rows] for lease in (live, expired)] == [[0, 1], [2]]
    assert subtasks.claim_subtasks(service_context, job.id, 1) is None

    leases.reap_expired_leases(service_context)
    subtasks.publish_subtasks(job_lease, CHAIN, 3)
    assert list_statuses(service_context, job) == ["running", "running", "accepted"]
    assert subtasks.find_job_with_waiting_subtasks(service_context.database)["id"] == job.id
    subtasks.claim_subtasks(service_context, job.id, 1)
    with pytest.raises(leases.LeaseLostError):
        expired.renew_expiry("fitting", 0.5)


@pytest.mark.parametrize(("crash_count", "expected_status"), [(2, "accepted"), (3, "failed")])
def test_subtask_fails_at_max_attempts(service_context, crash_count, expected_status):
    job, _ = create_split_job(service_context)
    for _ in range(crash_count):
        subtasks.claim_subtasks(override_settings(service_context, max_attempts=3), job.id, 1).record_crash()
    assert list_statuses(service_context, job) == [expected_status, "accepted", "accepted"]


@pytest.mark.parametrize("operation", ["cancel", "delete"])
def test_subtasks_are_deleted_when_job_ends(service_context, operation):
    job, _ = create_split_job(service_context)
    lease = subtasks.claim_subtasks(service_context, job.id, 1)
    if operation == "cancel":
        jobs.cancel_job(service_context.database, Actor("census", "key"), job.id)
    else:
        jobs.delete_job(service_context, Actor("census", "key"), job.id)
    with pytest.raises(leases.LeaseLostError):
        lease.renew_expiry("fitting", 0.5)
    assert list_statuses(service_context, job) == []
    assert subtasks.find_job_with_waiting_subtasks(service_context.database) is None


def test_split_job_on_two_workers_matches_library(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    data, stop_event = build_batch(1500), threading.Event()

    def run_worker(worker):
        while not stop_event.wait(0.02):
            worker.drain_queue()

    def wait_for_job(job):
        return wait_until(
            lambda: (current_job := jobs.find_job(context.database, "census", job.id)).finished and current_job
        )

    def read_result(job):
        return read_result_files(context.storage.root / jobs.get_results_prefix(job.id, job.attempt))

    settings = Settings(data_dir=tmp_path, split_from=ByteSize(1))
    with (
        open_service_context(settings) as context,
        closing(Worker(context)) as first_worker,
        closing(Worker(context)) as second_worker,
    ):
        threads = [threading.Thread(target=run_worker, args=(worker,)) for worker in (first_worker, second_worker)]
        for thread in threads:
            thread.start()
        try:
            edit_job = wait_for_job(create_job(context, data=data, options=OPTIONS))
            subtask_threads = {record.thread for record in caplog.records if record.msg == "parts ended"}
            fit_job = wait_for_job(create_job(context, data=data, options=OPTIONS, kind="fit"))
            stored_model_job = wait_for_job(
                create_job(context, data=data, options=OPTIONS, model_file=read_result(fit_job)["model.editrules"])
            )
            invalid_job = wait_for_job(create_job(context, data=data + "r,1,much,2\n", options=OPTIONS))
        finally:
            stop_event.set()
            for thread in threads:
                thread.join()
        assert len(subtask_threads) == 2
        assert read_result(edit_job) == compute_expected_result(data, RULES, **OPTIONS)
        assert read_result(fit_job)["model.editrules"] == read_result(edit_job)["model.editrules"]
        assert models.find_model(context.database, "census", fit_job.id).records == 1500
        assert (stored_model_job.status, stored_model_job.unresolved) == ("successful", 0)
        assert (invalid_job.error.cause, invalid_job.attempt) == ("input", 1) and "row 1502" in invalid_job.error.detail
        assert list_statuses(context, edit_job) == list_statuses(context, invalid_job) == []
