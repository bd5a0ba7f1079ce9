"""Fits an arm's inertias, actuators and servos to its logs, and designs motions to record."""
