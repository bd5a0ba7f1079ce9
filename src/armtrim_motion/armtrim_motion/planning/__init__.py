"""Collision-free motions within the torque limits, and inverse kinematics."""
