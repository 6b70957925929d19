"""Background work: the worker, its handlers and leases, and the engine that wires an open memory together."""
