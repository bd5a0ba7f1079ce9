# A UR10e under ur_robot_driver, through its unscaled trajectory controller.
format: 1
urdf: ../urdf/ur10e.urdf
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
  interface: position
  # armtrim follows the speed slider itself, so it streams to a controller that does not.
  topic: joint_trajectory_controller/joint_trajectory
  replaces: [scaled_joint_trajectory_controller]  # the driver's default before Lyrical
# The driver reports amperes. These N m/A are S. Mamedov and S. Mikhel's estimates for one arm,
# and are uncertain: `armtrim check` compares them with gravity.
effort:
  scale: [10.0, 10.7, 8.46, 9.0, 9.48, 10.12]
  includes_gravity: true
limits:
  torque: [330, 330, 150, 54, 54, 54]
  offset_rad: 0.3
  static_offset_rad: 0.1
safety: {on_fault: hold, max_error_rad: 0.2, deadband_rad: 0.005}
