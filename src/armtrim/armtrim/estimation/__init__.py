"""The logic of the estimator node, which follows an arm's physical parameters while it works.

Read `estimator.py` first. Its `Estimator` passes each sample through these steps:

1. `collision.py` looks for external torque, with a momentum observer.
2. `blocks.py` cuts the samples into smoothed blocks of half a second.
3. `model_error.py` finds the torque in a block that the present model does not explain.
4. `parameters.py` updates friction and payload from it, with the filter of `kalman.py` and the
   priors of `priors.py`, and updates backlash and delay with `backlash_delay.py`.
5. `events.py` records collisions and changes, and `wear.py` compares the arm with its new state.
"""
