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

# After a pause, every joint moves smoothly through 0.3 rad in 1 s.
time = np.arange(0.0, 1.5, STEP_S)
phase = np.pi * np.clip(time[:, None] - 0.25, 0.0, 1.0) * np.ones(6)
targets = START + 0.3 * (phase - np.sin(2 * phase) / 2) / np.pi
target_velocities = 0.3 * (1 - np.cos(2 * phase))
target_accelerations = 0.6 * np.pi * np.sin(2 * phase)

for label, model in {"URDF alone": None, "Trimmed": "ur5e"}.items():
    loop = Loop(robot, model)
    loop.follow(time, targets, target_velocities, target_accelerations)
    position = START
    velocity = np.zeros(6)
    effort = np.zeros(6)
    errors = []
    for now, target in zip(time, targets, strict=True):
        errors.append(target - position)
        effort = loop.step(now, position, velocity, effort)

        # A driver would send this effort to the arm. Here it is simulated, as a batch of one.
        q = torch.tensor(position[None])
        v = torch.tensor(velocity[None])
        torque = torch.tensor(effort[None])
        acceleration = dynamics.forward(q, v, torque, parameters)[0].numpy()
        velocity = velocity + STEP_S * acceleration
        position = position + STEP_S * velocity
    rms_mrad = 1000 * np.sqrt(np.mean(np.square(errors)))
    print(f"{label}: {rms_mrad:.2f} mrad, fault: {loop.fault}")
