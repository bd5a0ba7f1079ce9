"""The logic of the reference node, which turns a user's trajectories into the motion to follow.

Start with `generator.py`, which holds the present trajectory (`trajectory.py`) and issues it in
windows, scaled in speed (`speed_scaling.py`) or brought to rest (`stopping.py`). `waypoints.py`
makes a trajectory from a user's points, with `smoothing.py` and `blending.py`, and `validation.py`
checks it against the limits. `executor.py` queues the requests, and watches each goal with the
tolerances of `goals.py`. `streams.py` makes the trajectory for a stream of set-points, with
`prediction.py` and `pursuit.py`.

`playback.py` and `random_motions.py` prepare motions for the tools that send them to the node.
"""
