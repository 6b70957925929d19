"""The steps of the migration to format 3."""
