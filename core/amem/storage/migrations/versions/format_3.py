"""Format 3. Its steps, in `migrations/format_3`, commit together."""

from amem.storage.migrations.format_3 import facts, projects

revision = "3"
down_revision = "2"


def upgrade() -> None:
    projects.upgrade()
    facts.upgrade()
