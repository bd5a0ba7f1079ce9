"""Runs controllers on motions that training never saw, and scores them."""
