"""Carry 3 kg around a wall, within 80 % of the torque limits. Needs the `motion` extra."""

import numpy as np

from armtrim import load_robot
from armtrim_motion import Planner, Scene

scene = Scene().with_box("wall", (0.5, 0.04, 0.5), (0.65, 0, 0.2))
planner = Planner(load_robot("ur5e"), scene, payload_kg=3, tool="tool0", torque_share=0.8)
start = [-0.9, -1.0, 1.5, -2.07, -1.57, 0]
goal = [0.9, -1.0, 1.5, -2.07, -1.57, 0]

plan = planner.plan(start, goal)  # `Loop.follow` takes the plan's arrays.
# The start and the goal differ only in the first joint, so any other motion is a detour.
detour_rad = np.abs(plan.position - start)[:, 1:].max()
print(f"It takes {plan.time[-1]:.2f} s, with a detour of {detour_rad:.2f} rad")
print(f"The largest torque is {np.abs(plan.torque).max():.0f} N m")
