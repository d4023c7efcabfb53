"""Add each evaluation's warnings."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("evaluations", sa.Column("warnings", sa.JSON(), nullable=False, server_default="[]"))
