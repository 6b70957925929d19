"""The wiring of an open memory, the worker, and the table of job handlers."""
