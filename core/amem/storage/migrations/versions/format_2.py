"""Format 2. Its steps, in `migrations/format_2`, commit together."""

revision = "2"
down_revision = "1"


def upgrade() -> None:
    pass
