"""Forgetting: what goes, what was derived from it, and clearing the bytes."""
