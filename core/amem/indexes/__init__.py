"""Caches of one scope's notes, which catch up from SQL by its change counter."""
