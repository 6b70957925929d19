"""One file for each kind of derived text: what its sources are, and what it falls back on. See `withdraw.KINDS`."""
