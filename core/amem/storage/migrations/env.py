"""Alembic's entry point. The caller owns the transaction, so a migration and its record commit together."""

from alembic import context

from amem.storage.migrate import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
