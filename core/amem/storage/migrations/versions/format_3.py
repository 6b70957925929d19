"""Format 3. Its steps, in `migrations/format_3`, commit together."""

from alembic import context

from amem.storage.migrations.format_3 import conversations, facts, forgetting, old_notes, operations, projects, secrets

revision = "3"
down_revision = "2"


def upgrade() -> None:
    if context.config.attributes["mask_secrets"]:
        secrets.upgrade()
    operations.upgrade()
    projects.upgrade()
    facts.upgrade()
    conversations.upgrade()
    forgetting.upgrade()
    old_notes.upgrade()
