"""Format 3. Its steps, in `migrations/format_3`, commit together."""

from alembic import context

from amem.storage.migrations.format_3 import conversations, facts, forgetting, projects, renames, secrets

revision = "3"
down_revision = "2"


def upgrade() -> None:
    if context.config.attributes["mask_secrets"]:
        secrets.upgrade()
    renames.upgrade()
    projects.upgrade()
    facts.upgrade()
    conversations.upgrade()
    forgetting.upgrade()
