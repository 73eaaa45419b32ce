from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from sqlalchemy.exc import OperationalError

from editrules import InputError
from tests.batches import create_job, override_settings
from tests.servers import wait_until
from workers.running.housekeeping import Housekeeper
from workers.schemas import Actor, Failure
from workers.scratch import ScratchSpace
from workers.store import job_queue, jobs, leases, pending_deletions


def list_stored_prefixes(service_context):
    return {path.name for path in service_context.storage.root.iterdir()}


def test_concurrent_idempotent_submissions_create_one_job(service_context):
    with ThreadPoolExecutor(6) as pool:
        ids = set(pool.map(lambda _: create_job(service_context, idempotency_key="k").id, range(6)))
    assert len(ids) == 1
    assert list_stored_prefixes(service_context) == ids


def test_idempotency_key_is_scoped_to_organisation_and_request(service_context):
    first = create_job(service_context, idempotency_key="k")
    assert create_job(service_context, "prices", idempotency_key="k").id != first.id
    with pytest.raises(InputError, match="another request"):
        create_job(service_context, idempotency_key="k", options={"seed": 2})


def test_only_scheduled_directories_are_deleted(service_context):
    job = create_job(service_context)
    for name in ("orphan", "unknown-to-this-database"):
        (service_context.storage.root / name / "inputs").mkdir(parents=True)
    with service_context.database.begin_transaction() as connection:
        pending_deletions.schedule_deletion(connection, "orphan/inputs")
    pending_deletions.run_due_deletions(service_context)
    assert list_stored_prefixes(service_context) == {job.id, "unknown-to-this-database"}


def test_worker_cannot_store_results_of_deleted_job(service_context, tmp_path):
    job = create_job(service_context)
    lease = job_queue.claim_next_job(service_context)
    jobs.delete_job(service_context, Actor("census", "key"), job.id)
    (tmp_path / "late").mkdir()
    (tmp_path / "late" / "edited.csv").write_text("id\n")
    late_write = pending_deletions.stage_directory(
        service_context, tmp_path / "late", jobs.get_results_prefix(job.id, 1)
    )
    with pytest.raises(leases.LeaseLostError), late_write:
        job_queue.commit_results(lease, [], {})
    assert not list_stored_prefixes(service_context)


def test_retention_deletes_only_finished_jobs_when_enabled(service_context):
    finished, waiting = create_job(service_context), create_job(service_context)
    jobs.cancel_job(service_context.database, Actor("census", "key"), finished.id)
    Housekeeper(service_context).delete_expired_jobs()
    assert list_stored_prefixes(service_context) == {finished.id, waiting.id}
    housekeeper = Housekeeper(override_settings(service_context, retention_days=1e-9))
    wait_until(lambda: housekeeper.delete_expired_jobs() or list_stored_prefixes(service_context) == {waiting.id}, 10)
    assert jobs.find_job(service_context.database, "census", finished.id) is None


def test_only_abandoned_scratch_space_is_removed(service_context):
    root = service_context.scratch.path.parent
    live_scratch = ScratchSpace(root)
    (root / "dead").mkdir()
    (root / "dead" / "data").write_text("id\n")
    assert service_context.scratch.remove_abandoned() == ["dead"]
    assert set(filter(lambda path: path.is_dir(), root.iterdir())) == {live_scratch.path, service_context.scratch.path}
    live_scratch.close()


def test_refused_deletions_do_not_block_others(service_context, monkeypatch):
    delete_directory = service_context.storage.delete_directory

    def refuse_protected(prefix):
        if prefix.startswith("a-protected"):
            raise PermissionError
        delete_directory(prefix)

    monkeypatch.setattr(service_context.storage, "delete_directory", refuse_protected)
    (service_context.storage.root / "orphan").mkdir()
    with service_context.database.begin_transaction() as connection:
        for prefix in [*(f"a-protected-{index}" for index in range(120)), "orphan"]:  # More than one pass takes.
            pending_deletions.schedule_deletion(connection, prefix)
    wait_until(
        lambda: pending_deletions.run_due_deletions(service_context) or not list_stored_prefixes(service_context), 60
    )


def test_retry_resets_failed_job_of_own_organisation(service_context):
    context = override_settings(service_context, max_attempts=2)
    job = create_job(context)
    for _ in range(2):  # The second failure schedules the same checkpoint for deletion again.
        job_queue.claim_next_job(context).record_crash()
        lease = job_queue.claim_next_job(context)
        with context.database.begin_transaction() as connection:
            job_queue.register_checkpoint(connection, lease)
        lease.record_crash()
        jobs.retry_job(context.database, Actor("prices", "key"), job.id)
        assert jobs.find_job(context.database, "census", job.id).status == "failed"

        jobs.retry_job(context.database, Actor("census", "key"), job.id)
        retried = jobs.find_job(context.database, "census", job.id)
        assert (retried.status, retried.error, retried.finished) == ("accepted", None, None)
        with pytest.raises(leases.LeaseLostError):
            lease.record_failure(Failure(cause="input", detail=""))


def test_files_are_deleted_first_if_row_deletion_needs_space(service_context, monkeypatch):
    job, begin_transaction = create_job(service_context), service_context.database.begin_transaction

    def begin_unless_disk_is_full():
        if list_stored_prefixes(service_context):
            raise OperationalError(None, None, psycopg.errors.DiskFull())
        return begin_transaction()

    monkeypatch.setattr(service_context.database, "begin_transaction", begin_unless_disk_is_full)
    with pytest.raises(OperationalError):
        jobs.delete_job(service_context, Actor("prices", "key"), job.id)
    assert list_stored_prefixes(service_context) == {job.id}
    jobs.delete_job(service_context, Actor("census", "key"), job.id)
    assert jobs.find_job(service_context.database, "census", job.id) is None
