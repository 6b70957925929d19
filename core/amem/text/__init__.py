"""Tokens, words, dates and safe rendering: pure functions on text."""
