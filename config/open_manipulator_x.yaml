# An OpenManipulator-X on its Dynamixel servos, through its stock trajectory controller.
format: 1
urdf: ../urdf/open_manipulator_x.urdf
simulator: dynamixel
joints: [joint1, joint2, joint3, joint4]
home: [0.0, -0.3, 0.0, 0.5]
rate_hz: 100
topics:
  description: robot_description
# No stiffness: the servos' integral gain already cancels sag.
command:
  kind: trajectory
  interface: position
  topic: arm_controller/joint_trajectory
# Counts of 2.69 mA, at the stall figure of 1.8 N m/A. That is rough, and a few servo models
# report N m instead: `armtrim check` compares it with gravity.
effort: {scale: 0.0048, includes_gravity: true}
limits:
  torque: [4.1, 4.1, 4.1, 4.1]  # the maker's URDF says 1000
  offset_rad: 0.5
  static_offset_rad: 0.2
safety: {on_fault: hold, max_error_rad: 0.35, state_timeout_s: 0.15}
