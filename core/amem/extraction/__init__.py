"""Stores notes and facts, and derives from notes their keywords, links, facts, rules, profile and gists."""
