"""Plumbing that every layer may use: validation, concurrency, files, and the types of what callers pass in."""
