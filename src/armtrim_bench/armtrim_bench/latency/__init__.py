"""Measures the time from a joint state to its command."""
