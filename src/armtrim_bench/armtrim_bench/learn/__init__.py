"""Measures the learners on the arms that they are for."""
