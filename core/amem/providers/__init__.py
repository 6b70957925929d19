"""The embedding models and LLM endpoints that amem can reach by name."""
