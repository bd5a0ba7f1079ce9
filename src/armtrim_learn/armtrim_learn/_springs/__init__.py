"""Fits elastic joints, on top of an identified arm."""
