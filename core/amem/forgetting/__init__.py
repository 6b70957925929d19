"""Forgetting, erasing, pruning and merging: what goes, what was derived from it, and purging the bytes."""
