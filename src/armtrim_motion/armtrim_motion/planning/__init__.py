"""Collision-free motions within the torque limits, and inverse kinematics.

`planner.Planner.plan` shows the whole flow. `goals` turns a goal into joint positions, and `search`
finds a path to one of them. `initial_guess` lays a spline along that path, `optimisation` improves
it, and `retiming` times and checks the result. `lines` and `constrained_search` fix the path
first, and `path_timing` times it. `collision_model` has the last word on every contact.

In this package a "pose" of the arm is a vector of joint positions, (n,), and a "state" is its
position, velocity and acceleration, (3, n).
"""
