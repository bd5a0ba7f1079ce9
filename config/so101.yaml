# An SO-101 on its Feetech servos, through its stock trajectory controller. It reports no effort.
format: 1
urdf: ../urdf/so101.urdf
simulator: feetech
joints: [shoulder_pan, shoulder_lift, elbow_flex, wrist_flex, wrist_roll]
home: [0.0, -0.3, 0.2, 0.4, 0.0]
rate_hz: 50
topics:
  description: robot_description
command:
  kind: trajectory
  interface: position
  topic: arm_controller/joint_trajectory
  stiffness: [18, 18, 18, 18, 18]
limits:
  torque: [1.6, 1.6, 1.6, 1.6, 1.6]  # 2.9 with the 12 V servos; the maker's URDF says 10
  velocity: [4, 4, 4, 4, 4]
  offset_rad: 0.6
  static_offset_rad: 0.25
safety: {on_fault: hold, max_error_rad: 0.35, state_timeout_s: 0.2}
