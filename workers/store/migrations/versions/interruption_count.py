"""Count a job's interruptions separately from its crashes."""

import sqlalchemy as sa
from alembic import op

revision = "interruptions"
down_revision = "models"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("interruptions", sa.Integer(), nullable=False, server_default="0"))
