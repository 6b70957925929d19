"""Summaries of long text: three strategies that use a model, and an extract that needs none."""
