# A seven-joint Kinova Gen3 under ros2_kortex, through its stock trajectory controller.
# The driver exports an effort interface but ignores it, so only position reaches the arm.
format: 1
urdf: ../urdf/gen3.urdf
simulator: kinova
joints: [joint_1, joint_2, joint_3, joint_4, joint_5, joint_6, joint_7]
home: [0.0, 0.35, 3.1416, -1.5, 0.0, -0.8, 1.5708]
rate_hz: 1000
topics:
  description: robot_description
command:
  kind: trajectory
  interface: position
  topic: joint_trajectory_controller/joint_trajectory
# The driver reports N m, with the sign reversed.
effort: {scale: -1.0, includes_gravity: true}
limits:
  torque: [39, 39, 39, 39, 9, 9, 9]
  deceleration: [5, 5, 5, 5, 10, 10, 10]
  offset_rad: 0.15
  static_offset_rad: 0.05
safety: {on_fault: hold, max_error_rad: 0.15, deadband_rad: 0.005}
