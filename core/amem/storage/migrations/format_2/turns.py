"""Scopes take turns in the order of an index of the jobs, so that finding work costs the same among many scopes."""

from alembic import op


def upgrade() -> None:
    op.drop_index("amem_jobs_by_due", "amem_jobs")
    op.create_index("amem_jobs_by_turn", "amem_jobs", ["failed", "scope", "due_at"])
    # Format 1 names this column in each read and write of a scope. So a process of that release which is still
    # running gets an error, where it would otherwise forget only what format 1 knew of.
    op.drop_column("amem_scopes", "served_at")
