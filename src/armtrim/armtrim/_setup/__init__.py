"""Drafts a profile and its gains for a new arm."""
