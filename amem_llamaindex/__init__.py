"""amem for LlamaIndex."""
