"""Fits the ranker: `python -m benchmarks.fit FOLDER`."""
