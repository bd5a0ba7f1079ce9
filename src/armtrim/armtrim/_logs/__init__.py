"""Recordings of an arm."""
