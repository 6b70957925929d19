"""Getting a scope's contents in and out of files."""
