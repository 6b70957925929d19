"""A-MEM's notes: storing, analyzing, linking and evolving them."""
