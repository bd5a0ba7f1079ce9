# Drafted by `armtrim init`. Replace each ???; docs/profile.md has every key.
format: 1
# Relative to this file.
urdf: robot.urdf
# In the order of the controller's own `joints`. Others stay locked, with their mass.
joints: [shoulder, elbow]
# Where the simulated arm starts.
home: [0.0, 0.0]
# The controller manager's update_rate.
rate_hz: 200.0
topics:
  # On hardware the URDF comes from here. Remove it to use the file above.
  description: robot_description
command:
  # trajectory is the safest: if armtrim dies, the stock controller brakes.
  kind: trajectory
  # <controller>/joint_trajectory, or <controller>/commands for a forward one.
  topic: arm_controller/joint_trajectory
  # What that controller commands: position or effort. With position, delete the robot_adds keys and
  # `gains`, and `effort` too if the arm reports none.
  interface: effort
  # true if the arm floats under zero torque, false if it falls.
  robot_adds_gravity: false
effort:
  # N m for each unit of JointState.effort: drivers also send amperes or counts.
  scale: [1.0, 1.0]
  # true if effort shows the arm's weight while it stands still.
  includes_gravity: true
limits:
  # The true limits, from the data sheet: many URDFs hold a placeholder.
  # This one says [150.0, 150.0].
  torque: [150.0, 150.0]
safety:
  # hold, or hand_back to the stock controller.
  on_fault: hold
# For a loop delay of 12 ms.
# They assume geared drives with rotor inertia 1.7, 1.7 (--rotor-inertia or --model).
# They assume 7 ms from command to torque (--delay-s or --model).
# They must equal the controller's own: give it these, or write its gains here.
gains:
  kp: [544.0, 425.0]
  kd: [60.4, 47.3]
  ki: [1630.0, 1280.0]
