from datetime import UTC, datetime

import pytest
from sqlalchemy import select

from tests.batches import create_job
from workers.review.decisions import StoredRevision
from workers.review.revision_store import RevisionStore
from workers.schemas import Actor
from workers.store import jobs
from workers.store.schema import reviews, revisions

ACTOR = Actor("census", "key")


def build_revision(record, version):
    attribution = {"by": "Clerk 1", "key_id": "key", "time": datetime.now(UTC), "comment": "in confidence"}
    revision = {"action": "decide", "fields": [], "decided": {}, "reviewed": False, "undo_to": version - 1}
    return StoredRevision(record=record, id=f"r{record}", version=version, **attribution, **revision)


def test_revision_is_stored_once_and_encrypted(service_context):
    job = create_job(service_context)
    added_revisions = [build_revision(2, 1), build_revision(1, 1), build_revision(2, 2)]
    assert all(RevisionStore(service_context, job).add_revision(ACTOR, revision) for revision in added_revisions)
    store = RevisionStore(service_context, job)
    assert not store.add_revision(ACTOR, build_revision(2, 2))
    assert store.list_revisions() == added_revisions
    assert [row["record"] for row in store.list_review_statuses()] == [
        revision.record for revision in added_revisions[1:]
    ]
    assert "confidence" not in str(service_context.database.read_rows(select(revisions)))


def test_revisions_are_deleted_with_their_job(service_context):
    job = create_job(service_context)
    store = RevisionStore(service_context, job)
    assert store.add_revision(ACTOR, build_revision(1, 1))
    jobs.delete_job(service_context, ACTOR, job.id)
    assert not store.add_revision(ACTOR, build_revision(3, 1))
    with pytest.raises(LookupError):
        RevisionStore(service_context, job)
    assert [
        *service_context.database.read_rows(select(revisions)),
        *service_context.database.read_rows(select(reviews)),
    ] == []
    assert not list((service_context.settings.data_dir / "jobs").iterdir())
