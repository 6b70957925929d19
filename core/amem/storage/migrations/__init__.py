"""Alembic migrations, which run when a store is opened."""
