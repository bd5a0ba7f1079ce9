"""Drafting a profile, and checking it against a running system."""
