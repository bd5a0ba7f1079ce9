"""The estimator node's logic: friction, backlash, delay, payload and collisions."""
