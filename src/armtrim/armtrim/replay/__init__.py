"""Runs the control loop over a log, and compares two such runs."""
