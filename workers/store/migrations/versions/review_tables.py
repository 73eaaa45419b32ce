"""Sessions of the web page, and clerks' decisions."""

import sqlalchemy as sa
from alembic import op

revision = "review"
down_revision = "1"


def upgrade() -> None:
    op.create_table(
        "sessions",
        sa.Column("digest", sa.String(), primary_key=True),
        sa.Column("key_id", sa.String(), nullable=True),
        sa.Column("expires", sa.Double(), nullable=False),
    )
    op.create_table(
        "reviews",
        sa.Column("job_id", sa.String(), primary_key=True),
        sa.Column("key_folder", sa.String(), nullable=False),
        sa.Column("earlier_job_id", sa.String(), nullable=True),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="reviews_job", ondelete="CASCADE"),
    )
    op.create_index("reviews_earlier", "reviews", ["earlier_job_id"])
    op.create_table(
        "revisions",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("job_id", sa.String(), nullable=False),
        sa.Column("record", sa.Integer(), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("reviewed", sa.Boolean(), nullable=False),
        sa.Column("inherited", sa.Boolean(), nullable=False),
        sa.Column("score", sa.Double(), nullable=True),
        sa.Column("sealed", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="revisions_job", ondelete="CASCADE"),
        sa.UniqueConstraint("job_id", "record", "version", name="revisions_version"),
    )
