"""Torque-limited motion planning and inverse kinematics."""
