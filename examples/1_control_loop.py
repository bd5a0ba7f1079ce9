"""Drive an arm with `Loop`, on the URDF alone and then with a model. Needs the `dynamics` extra.

The arm here is made from that same model's inertias and friction, which flatters it. `armtrim demo`
uses an independent one.
"""

import numpy as np
import torch

from armtrim import Loop, load_robot
from armtrim_dynamics import Dynamics

STEP_S = 0.002
START = np.array([0.0, -1.57, 1.57, -1.57, -1.57, 0.0])
robot = load_robot("ur5e_reference")
dynamics = Dynamics(robot)
parameters = dynamics.parameters("ur5e")

time = np.arange(0.0, 1.5, STEP_S)
phase = np.pi * np.clip(time[:, None] - 0.25, 0.0, 1.0) * np.ones(6)  # 0.3 rad in 1 s
target = START + 0.3 * (phase - np.sin(2 * phase) / 2) / np.pi
speed, acceleration = 0.3 * (1 - np.cos(2 * phase)), 0.6 * np.pi * np.sin(2 * phase)

for model in (None, "ur5e"):
    loop = Loop(robot, model)
    loop.follow(time, target, speed, acceleration)
    position, velocity, effort, errors = START, np.zeros(6), np.zeros(6), []
    for now, wanted in zip(time, target, strict=True):
        errors.append(wanted - position)
        effort = loop.step(now, position, velocity, effort)  # a driver would send this
        q, v, tau = torch.tensor(np.array([[position], [velocity], [effort]]))
        velocity = velocity + STEP_S * dynamics.forward(q, v, tau, parameters)[0].numpy()
        position = position + STEP_S * velocity
    rms_mrad = 1000 * np.sqrt(np.mean(np.square(errors)))
    print(f"{'Trimmed' if model else 'URDF alone'}: {rms_mrad:.2f} mrad, fault: {loop.fault}")
