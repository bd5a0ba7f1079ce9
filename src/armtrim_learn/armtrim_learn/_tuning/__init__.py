"""Tunes the feedback gains on an identified arm."""
