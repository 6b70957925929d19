"""Background work: the worker, and the rules that every job follows."""
