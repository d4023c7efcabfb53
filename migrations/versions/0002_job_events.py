"""Add each job's log of events and each worker's queues, and give a sweep's `course` the name `plan`."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "job_events",
        sa.Column("job", sa.Text(), nullable=False),
        sa.Column("number", sa.Integer(), nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("worker", sa.Text(), nullable=True),
        sa.Column("attempt", sa.Integer(), nullable=True),
        sa.Column("code", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["job"], ["jobs.id"], ondelete="CASCADE"),
        sa.PrimaryKeyConstraint("job", "number"),
    )
    op.add_column("jobs", sa.Column("last_event", sa.Integer(), nullable=False, server_default="0"))
    op.add_column("workers", sa.Column("queues", sa.JSON(), nullable=False, server_default='["quick", "fit"]'))
    op.alter_column("sweeps", "course", new_column_name="plan")
    _log_stored_times()
    _add_error_codes()


def _log_stored_times() -> None:
    """Give existing jobs the events that their times prove: the submission, the first start and the end."""
    for time, kind, code in [
        ("created_at", "'submitted'", "NULL"),
        ("started_at", "'started'", "NULL"),
        ("finished_at", "status", "stop_reason"),  # A final status and its event have the same name.
    ]:
        op.execute(f"UPDATE jobs SET last_event = last_event + 1 WHERE {time} IS NOT NULL")
        op.execute(
            "INSERT INTO job_events (job, number, at, kind, code) "
            f"SELECT id, last_event, {time}, {kind}, {code} FROM jobs WHERE {time} IS NOT NULL"
        )


def _add_error_codes() -> None:
    """Read the errors in Python, because PostgreSQL cannot look into JSON that holds a NUL."""
    connection = op.get_bind()
    failed = sa.text("SELECT id, error FROM jobs WHERE status = 'failed'").columns(error=sa.JSON())
    if codes := [{"job": job, "code": error["code"]} for job, error in connection.execute(failed) if error]:
        connection.execute(sa.text("UPDATE job_events SET code = :code WHERE job = :job AND kind = 'failed'"), codes)
