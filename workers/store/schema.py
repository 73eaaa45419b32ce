"""The tables. None contains a readable cell value. Times are Unix times on the database's clock."""

from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    UniqueConstraint,
)

metadata = MetaData()
Serial = BigInteger().with_variant(Integer, "sqlite")

jobs = Table(
    "jobs",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("id", String, nullable=False),
    Column("organisation", String, nullable=False),
    Column("key_id", String, nullable=False),
    Column("idempotency_key", String),
    Column("fingerprint", String, nullable=False),
    Column("kind", String, nullable=False),
    Column("options", JSON, nullable=False),
    Column("rule_set", String),
    Column("inputs", JSON, nullable=False),
    Column("status", String, nullable=False),
    Column("stage", String),
    Column("progress", Double, nullable=False),
    # The fencing token of the job's lease: incremented by every claim.
    Column("attempt", Integer, nullable=False),
    Column("crashes", Integer, nullable=False),
    Column("outages", Integer, nullable=False),
    # Attempts ended from outside the job, since it last added to its checkpoint.
    Column("interruptions", Integer, nullable=False, server_default="0"),
    Column("worker", String),
    # While running, the lease's expiry time. While waiting, the earliest time of the next attempt.
    Column("due", Double, nullable=False),
    Column("checkpoint", String),
    Column("results", JSON, nullable=False),
    Column("outcome", JSON, nullable=False),
    Column("error", JSON(none_as_null=True)),
    Column("created", Double, nullable=False),
    Column("started", Double),
    Column("finished", Double),
    UniqueConstraint("id", name="jobs_id"),
    UniqueConstraint("organisation", "idempotency_key", name="jobs_idempotency"),
    Index("jobs_status", "status", "organisation"),
    Index("jobs_listing", "organisation", "number"),
    Index("jobs_organisation_turn", "organisation", "started"),
    Index("jobs_key_turn", "key_id", "started"),
    Index("jobs_finished", "finished"),
)

# The subtasks of split jobs.
parts = Table(
    "parts",
    metadata,
    Column("job_id", String, ForeignKey("jobs.id", name="parts_job", ondelete="CASCADE"), primary_key=True),
    Column("kind", String, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("status", String, nullable=False),
    Column("progress", Double, nullable=False),
    # The fencing token of the subtask's lease: random for each claim. It also names the directory of the output.
    Column("claim", String),
    Column("crashes", Integer, nullable=False),
    Column("worker", String),
    Column("due", Double, nullable=False),  # While running, the lease's expiry time.
    Column("error", JSON(none_as_null=True)),
)

models = Table(
    "models",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("id", String, nullable=False),
    Column("organisation", String, nullable=False),
    Column("key_id", String, nullable=False),
    Column("job", String),
    Column("folder", String, nullable=False),
    Column("file", JSON, nullable=False),
    Column("summary", JSON, nullable=False),
    Column("created", Double, nullable=False),
    UniqueConstraint("id", name="models_id"),
    Index("models_listing", "organisation", "number"),
)

# Pending deletions. In every table, a column named `folder` or `key_folder` is a storage prefix.
removals = Table(
    "removals",
    metadata,
    Column("folder", String, primary_key=True),
    Column("due", Double, nullable=False),
)

keys = Table(
    "keys",
    metadata,
    Column("id", String, primary_key=True),
    Column("digest", String, nullable=False),
    Column("organisation", String, nullable=False),
    Column("name", String, nullable=False),
    Column("role", String, nullable=False),
    Column("created", Double, nullable=False),
    Column("revoked", Double),
    UniqueConstraint("digest", name="keys_digest"),
)

rule_sets = Table(
    "rule_sets",
    metadata,
    Column("organisation", String, primary_key=True),
    Column("name", String, primary_key=True),
    Column("version", Integer, primary_key=True),
    Column("file_name", String, nullable=False),
    Column("content", LargeBinary, nullable=False),
    Column("sha256", String, nullable=False),
    Column("key_id", String, nullable=False),
    Column("created", Double, nullable=False),
)

audit_log = Table(
    "audit_log",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("time", Double, nullable=False),
    Column("organisation", String, nullable=False),
    Column("key_id", String, nullable=False),
    Column("action", String, nullable=False),
    Column("subject", String, nullable=False),
    Index("audit_log_listing", "organisation", "number"),
)

sessions = Table(
    "sessions",
    metadata,
    Column("digest", String, primary_key=True),
    Column("key_id", String),  # Null for the key in the environment.
    Column("expires", Double, nullable=False),
)

reviews = Table(
    "reviews",
    metadata,
    Column("job_id", String, ForeignKey("jobs.id", name="reviews_job", ondelete="CASCADE"), primary_key=True),
    Column("key_folder", String, nullable=False),
    Column("earlier_job_id", String),
    Index("reviews_earlier", "earlier_job_id"),
)

revisions = Table(
    "revisions",
    metadata,
    Column("number", Serial, primary_key=True),
    Column("job_id", String, ForeignKey("jobs.id", name="revisions_job", ondelete="CASCADE"), nullable=False),
    Column("record", Integer, nullable=False),
    Column("version", Integer, nullable=False),
    Column("reviewed", Boolean, nullable=False),
    Column("inherited", Boolean, nullable=False),
    Column("score", Double),  # Null if the run's score still applies.
    Column("sealed", LargeBinary, nullable=False),  # Encrypted, because decisions contain cell values.
    # Optimistic locking: of two clerks who start from one version, only one can insert the next.
    UniqueConstraint("job_id", "record", "version", name="revisions_version"),
)
