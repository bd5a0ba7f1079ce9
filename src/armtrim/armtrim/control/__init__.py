"""The logic of the controller and guard nodes, and the feedforward that runs ahead of them.

    command = feedback + inverse dynamics + actuator model + learned residual

Start with `controller.py`, whose `compute_command` is one control cycle. It checks the joint state
(`monitors.py`), looks up the setpoint (`setpoints.py`) and turns that into a command (`output.py`,
`pid.py`). `supervisor.py` decides whether armtrim commands the arm at all. The dynamics and policy
nodes run `feedforward.py`.
"""
