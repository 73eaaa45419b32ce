"""The store of a job's revisions.

Revisions contain cell values, which must not be readable in the database. Each is therefore encrypted with a key that
is stored among the job's files. Deleting the job deletes the key, which makes the copies in database logs and backups
unreadable.
"""

import secrets
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from cryptography.fernet import Fernet
from sqlalchemy import RowMapping, Select, exists, insert, select
from sqlalchemy.exc import IntegrityError

from workers.review.decisions import RevisionHistory, StoredRevision
from workers.schemas import Actor, Job
from workers.service_context import ServiceContext
from workers.store import audit, jobs, pending_deletions
from workers.store.schema import reviews, revisions

HISTORY_FILE = "decisions.json"
_KEY_FILE = "key"
_NEWER = revisions.alias()
_IS_LATEST = ~exists().where(
    _NEWER.c.job_id == revisions.c.job_id, _NEWER.c.record == revisions.c.record, _NEWER.c.version > revisions.c.version
)


class RevisionStore:
    def __init__(self, context: ServiceContext, job: Job) -> None:
        """Open the store. The first use creates the key and imports any history from an earlier job.

        Raises LookupError if `job` has been deleted.
        """
        self._database, self._job_id = context.database, job.id
        query = select(reviews).where(reviews.c.job_id == job.id)
        if not (rows := self._database.read_rows(query)):
            with suppress(IntegrityError):  # A concurrent request initialized it, or the job was deleted.
                _initialize_review(context, job)
            rows = self._database.read_rows(query)
        self.earlier_job_id: str | None = rows[0]["earlier_job_id"]
        self._cipher = Fernet(b"".join(context.storage.read_file(rows[0]["key_folder"], _KEY_FILE)))

    def add_revision(self, actor: Actor, revision: StoredRevision, inherited: bool = False) -> bool:
        """Insert `revision`, or return False if its version exists. `inherited` means that the run used it."""
        try:
            with self._database.begin_transaction() as connection:
                connection.execute(
                    insert(revisions), _build_row(self._job_id, self._cipher, revision, inherited=inherited)
                )
                audit.write_entry(connection, actor, revision.action, f"jobs/{self._job_id}/records/{revision.record}")
        except IntegrityError:
            return False
        return True

    def list_revisions(self, records: Collection[int] | None = None) -> list[StoredRevision]:
        """Return the revisions of `records`, or of all records, oldest first."""
        query = self._select_for_job(revisions.c.sealed).order_by(revisions.c.number)
        return self._read_revisions(query if records is None else query.where(revisions.c.record.in_(records)))

    def list_review_statuses(self) -> Sequence[RowMapping]:
        """Return the unencrypted columns of each record's newest revision."""
        columns = revisions.c.record, revisions.c.reviewed, revisions.c.score, revisions.c.inherited
        return self._database.read_rows(self._select_for_job(*columns).where(_IS_LATEST))

    def list_revision_rows(self, before: int, limit: int) -> Sequence[RowMapping]:
        """Return the newest `limit` encrypted rows whose number is less than `before`."""
        query = self._select_for_job(revisions.c.number, revisions.c.sealed).where(revisions.c.number < before)
        return self._database.read_rows(query.order_by(revisions.c.number.desc()).limit(limit))

    def decrypt_revision(self, row: RowMapping) -> StoredRevision:
        return StoredRevision.model_validate_json(self._cipher.decrypt(bytes(row["sealed"])))

    def list_later_job_ids(self) -> list[str]:
        """Return the ids of the reruns that inherited this job's history."""
        query = select(reviews.c.job_id).where(reviews.c.earlier_job_id == self._job_id).order_by(reviews.c.job_id)
        return [row["job_id"] for row in self._database.read_rows(query)]

    def export_history(self) -> RevisionHistory:
        """Return the history for a rerun, without proposals and scores, which are specific to this run."""
        run_state = dict.fromkeys(("proposal", "group_proposal", "score", "idempotency_key"))
        history = [revision.model_copy(update=run_state) for revision in self.list_revisions()]
        return RevisionHistory(earlier_job_id=self._job_id, revisions=history)

    def _select_for_job(self, *columns: Any) -> Select[Any]:
        return select(*columns).where(revisions.c.job_id == self._job_id)

    def _read_revisions(self, query: Select[Any]) -> list[StoredRevision]:
        return list(map(self.decrypt_revision, self._database.read_rows(query)))


def _initialize_review(context: ServiceContext, job: Job) -> None:
    inherited = None
    if any(file.name == HISTORY_FILE for file in job.inputs):
        content = b"".join(context.storage.read_file(jobs.get_inputs_prefix(job.id), HISTORY_FILE))
        inherited = RevisionHistory.model_validate_json(content)
    key, prefix = Fernet.generate_key(), f"{job.id}/review-{secrets.token_hex(8)}"
    rows = [
        _build_row(job.id, Fernet(key), revision, inherited=True)
        for revision in (inherited.revisions if inherited else ())
    ]
    review = {"job_id": job.id, "key_folder": prefix, "earlier_job_id": inherited and inherited.earlier_job_id}
    with context.scratch.create_directory() as key_directory:
        (key_directory / _KEY_FILE).write_bytes(key)
        with (
            pending_deletions.stage_directory(context, key_directory, prefix),
            context.database.begin_transaction() as connection,
        ):
            pending_deletions.commit_directory(connection, prefix)
            connection.execute(insert(reviews), review)
            if rows:
                connection.execute(insert(revisions), rows)


def _build_row(job_id: str, cipher: Fernet, revision: StoredRevision, *, inherited: bool) -> dict[str, Any]:
    plaintext_columns = revision.model_dump(include={"record", "version", "reviewed", "score"})
    ciphertext = cipher.encrypt(revision.model_dump_json().encode())
    return plaintext_columns | {"job_id": job_id, "inherited": inherited, "sealed": ciphertext}
