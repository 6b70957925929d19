"""Format 2. Its steps, in `migrations/format_2`, commit together."""

from amem.storage.migrations.format_2 import calls, debts, facts, saved_indexes, turns

revision = "2"
down_revision = "1"


def upgrade() -> None:
    debts.upgrade()
    turns.upgrade()
    calls.upgrade()
    facts.upgrade()
    saved_indexes.upgrade()
