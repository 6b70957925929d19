"""Recall, as one pipeline: query, pool, features, model, candidates, packing, rendering. `retriever` runs it."""
