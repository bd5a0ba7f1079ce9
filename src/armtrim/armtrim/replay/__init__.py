"""Runs the control loop over a log, and compares the result with a stored run.

Start with `run.py`, whose `replay` serves `armtrim replay` and `armtrim.testing`. `segments.py`
turns a log into joint states and a reference, for that function and for the player node.
`compare.py` finds where two runs differ.
"""
