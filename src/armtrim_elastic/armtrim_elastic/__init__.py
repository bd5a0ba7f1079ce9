"""Soft-body simulation and its inverse."""
