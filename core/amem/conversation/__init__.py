"""MemGPT's tiers: the transcript, the window, the rolling summary, core blocks, and tools to page with."""
