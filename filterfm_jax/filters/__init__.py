"""Filters with no learning."""
