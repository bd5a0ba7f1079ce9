"""The model of an arm, which the dynamics and policy nodes evaluate.

    feedforward = rigid-body torque + actuator torque + the policy's residual

Read `dynamics.py` first. Its `Physics` holds every physical parameter, and its `TorqueModel` gives
the first two terms, from `rigid_body.py` and `friction.py`. `servo.py` adds what an arm that takes
positions, or has flexible joints, needs. `policy.py` runs the third term, a small network that
`onnx_graph.py` builds. It may have a basis layer (`basis.py`), and sees the reference's past and
future (`context.py`).
`version.py` joins one `Physics` and one `Policy` into the `Version` that is
stored and promoted. `bench_actuator.py` stands apart: it describes one servo on a test bench.
"""
