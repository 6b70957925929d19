"""Summaries of long text: three strategies that use a model, and an extractive digest that needs none."""
