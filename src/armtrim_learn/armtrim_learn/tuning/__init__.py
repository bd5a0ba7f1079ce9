"""Optimises the feedback gains on an identified arm, within a delay margin."""
