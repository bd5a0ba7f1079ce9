"""Measures tracking in a log."""
