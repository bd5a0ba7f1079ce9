# A UR5e in torque mode (PolyScope 5.25.1, 10.12.1 or later), through a trajectory controller on
# the effort interface. That controller takes feedforward from Jazzy on.
format: 1
urdf: ../urdf/ur5e.urdf
simulator: ur
joints:
  - shoulder_pan_joint
  - shoulder_lift_joint
  - elbow_joint
  - wrist_1_joint
  - wrist_2_joint
  - wrist_3_joint
home: [0.0, -1.5708, 1.5708, -1.5708, -1.5708, 0.0]
rate_hz: 500
topics:
  description: robot_description
  speed_scaling: speed_scaling_state_broadcaster/speed_scaling
  full_speed: 100
  running: io_and_status_controller/robot_program_running
command:
  kind: trajectory
  interface: effort
  topic: effort_trajectory_controller/joint_trajectory
  robot_stops_itself: true
  robot_adds_gravity: true
  robot_adds_coulomb: [0.8, 0.8, 0.7, 0.8, 0.8, 0.8]
  robot_adds_viscous: [0.9, 0.9, 0.8, 0.9, 0.9, 0.9]
# The driver reports amperes, unless its description says that it reports torque. These N m/A are
# one UR5e controller's own, with wrist 3 taken to be like wrist 2.
effort:
  scale: [11.5, 10.7, 11.4, 7.3, 7.7, 7.7]
  includes_gravity: true
limits:
  torque: [150, 150, 150, 28, 28, 28]
safety: {on_fault: hold, max_error_rad: 0.15}
# The trajectory controller's own: keep them equal to controllers/ur5e_torque.yaml.
gains:
  kp: [1259, 1836, 1182, 102, 94, 91]
  kd: [104.9, 153.0, 98.5, 8.5, 7.8, 7.6]
  ki: [5035, 7344, 4728, 408, 374, 365]
