from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import update

from tests.batches import create_job, override_settings
from workers.running.housekeeping import Housekeeper
from workers.schemas import Actor, Failure
from workers.store import job_queue, jobs, leases, pending_deletions, schema


def get_job(service_context, job):
    return jobs.find_job(service_context.database, "census", job.id)


def expire_due_times(service_context):
    with service_context.database.begin_transaction() as connection:
        connection.execute(update(schema.jobs).values(due=0))


def test_each_job_is_claimed_once(service_context):
    job_ids = {create_job(service_context).id for _ in range(12)}
    with ThreadPoolExecutor(6) as pool:
        claimed = list(pool.map(lambda _: job_queue.claim_next_job(service_context), range(18)))
    assert sorted(lease.row["id"] for lease in claimed if lease) == sorted(job_ids)


def test_renewed_lease_is_not_reaped(service_context):
    job = create_job(service_context)
    lease = job_queue.claim_next_job(service_context)
    expire_due_times(service_context)
    lease.renew_expiry("fitting", 0.5)
    leases.reap_expired_leases(service_context, [])
    assert (get_job(service_context, job).status, get_job(service_context, job).progress) == ("running", 0.5)


def test_reaped_lease_cannot_write(service_context):
    job = create_job(service_context)
    stale = job_queue.claim_next_job(service_context)
    expire_due_times(service_context)
    leases.reap_expired_leases(service_context, [])
    job_queue.claim_next_job(service_context)
    before = get_job(service_context, job)
    writes = [
        lambda: stale.renew_expiry("fitting", 0.9),
        lambda: job_queue.commit_results(stale, [], {}),
        lambda: stale.record_failure(Failure(cause="input", detail="")),
        lambda: job_queue.commit_checkpoint(stale, "anywhere"),
        stale.release_rows,
        stale.record_outage,
        stale.record_crash,
        stale.record_interruption,
    ]
    for write in writes:
        with pytest.raises(leases.LeaseLostError):
            write()
    assert get_job(service_context, job) == before
    assert (before.status, before.attempt) == ("running", 2)


def test_job_fails_at_max_attempts_excluding_releases(service_context):
    job = create_job(service_context)
    for _ in range(5):
        job_queue.claim_next_job(service_context).release_rows()
    for _ in range(3):
        job_queue.claim_next_job(service_context).record_crash()
    assert (get_job(service_context, job).status, get_job(service_context, job).error.cause) == ("failed", "crashes")


def kill_worker_repeatedly(context, kill_count):
    for _ in range(kill_count):
        expire_due_times(context)
        job_queue.claim_next_job(context)
        leases.reap_expired_leases(context, [context.scratch.name])


def test_killed_workers_back_off_until_max_interruptions(service_context):
    job = create_job(service_context)
    kill_worker_repeatedly(override_settings(service_context, max_attempts=1), leases.MAX_INTERRUPTIONS - 1)
    assert get_job(service_context, job).status == "accepted"
    assert job_queue.claim_next_job(service_context) is None
    kill_worker_repeatedly(service_context, 1)
    assert "was killed" in get_job(service_context, job).error.detail


def test_checkpoint_resets_interruption_count(service_context, tmp_path):
    job = create_job(service_context)
    kill_worker_repeatedly(service_context, leases.MAX_INTERRUPTIONS - 1)
    expire_due_times(service_context)
    lease, prefix = job_queue.claim_next_job(service_context), f"{job.id}/checkpoint/1"
    (tmp_path / "checkpoint").mkdir()
    with pending_deletions.stage_directory(service_context, tmp_path / "checkpoint", prefix):
        job_queue.commit_checkpoint(lease, prefix)
    lease.record_interruption()
    assert job_queue.claim_next_job(service_context).job_id == job.id


def test_new_process_reaps_only_dead_workers_during_grace_period(service_context):
    job = create_job(service_context)
    job_queue.claim_next_job(service_context)
    expire_due_times(service_context)
    Housekeeper(override_settings(service_context, lease_seconds=3600)).reap_leases()
    assert get_job(service_context, job).status == "running"
    Housekeeper(override_settings(service_context, lease_seconds=0)).reap_leases()
    assert get_job(service_context, job).status == "accepted"


def test_outages_back_off_until_max_outages(service_context):
    job = create_job(service_context)
    for _ in range(leases.MAX_OUTAGES - 1):
        expire_due_times(service_context)
        job_queue.claim_next_job(override_settings(service_context, max_attempts=1)).record_outage()
    assert get_job(service_context, job).status == "accepted"
    assert job_queue.claim_next_job(service_context) is None
    expire_due_times(service_context)
    job_queue.claim_next_job(service_context).record_outage()
    assert get_job(service_context, job).error.cause == "outages"


def test_cancellation_ends_lease(service_context):
    job = create_job(service_context)
    lease = job_queue.claim_next_job(service_context)
    jobs.cancel_job(service_context.database, Actor("another", "key"), job.id)
    lease.renew_expiry("fitting", 0)
    jobs.cancel_job(service_context.database, Actor("census", "key"), job.id)
    with pytest.raises(leases.LeaseLostError):
        job_queue.commit_results(lease, [], {})


@pytest.mark.parametrize("new_actor", [("prices", "their-key"), ("census", "colleague")])
def test_long_queue_does_not_starve_other_actor(service_context, new_actor):
    create_job(service_context)
    row = dict(service_context.database.read_rows(schema.jobs.select())[0])
    del row["number"]
    with service_context.database.begin_transaction() as connection:
        connection.execute(schema.jobs.insert(), [row | {"id": f"copy{number}"} for number in range(999)])
    job_queue.claim_next_job(service_context).record_failure(Failure(cause="input", detail=""))
    new_job = create_job(service_context, *new_actor)
    assert job_queue.claim_next_job(service_context).row["id"] == new_job.id
