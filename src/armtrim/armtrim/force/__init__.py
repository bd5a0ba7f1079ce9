"""Force control, which runs inside the controller node and inside `Loop`.

During a force task the joint feedback stays as it is, and its reference yields to the wrench on
the tool.

Start with `control.py` for the requests, and then `task.py`, whose `advance` is one control cycle.
That measures the wrench (`wrench.py`), finds the tool's Cartesian motion (`admittance.py`), turns
it into a setpoint (`joint_reference.py`, `tool.py`), and checks for faults (`monitor.py`).
`policy.py` adds an optional learned force.
"""
