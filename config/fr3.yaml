# A Franka FR3 with its hand, under franka_ros2, through its stock effort trajectory controller.
# That controller takes feedforward from Jazzy on.
format: 1
urdf: ../urdf/fr3.urdf
simulator: franka
joints: [fr3_joint1, fr3_joint2, fr3_joint3, fr3_joint4, fr3_joint5, fr3_joint6, fr3_joint7]
home: [0.0, -0.4, 0.0, -1.9, 0.0, 1.9, 0.7854]
rate_hz: 1000
topics:
  states: franka/joint_states  # joint_states is a 30 Hz copy
  description: robot_description
command:
  kind: trajectory
  interface: effort
  topic: fr3_arm_controller/joint_trajectory
  robot_stops_itself: true
  robot_adds_gravity: true
  robot_adds_coulomb: 1.0
  robot_adds_viscous: 1.0
effort: {scale: 1.0, includes_gravity: true, link_side: true}
limits:
  torque: [87, 87, 87, 87, 12, 12, 12]
  torque_rate: [1000, 1000, 1000, 1000, 1000, 1000, 1000]  # the driver clips to this silently
safety: {on_fault: hold, max_error_rad: 0.15}
# The trajectory controller's own: keep them equal to controllers/fr3.yaml.
gains:
  kp: [600, 600, 600, 600, 250, 150, 50]
  kd: [30, 30, 30, 30, 10, 10, 5]
  ki: [0, 0, 0, 0, 0, 0, 0]
