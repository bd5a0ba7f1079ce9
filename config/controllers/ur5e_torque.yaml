# ros2_control settings for ../ur5e_torque.yaml. Merge them into the driver's controller file.
# Needs ros2_controllers 4.22 or later.
/**/controller_manager:
  ros__parameters:
    update_rate: 500
    effort_trajectory_controller:
      type: joint_trajectory_controller/JointTrajectoryController

/**/effort_trajectory_controller:
  ros__parameters:
    joints:
      - shoulder_pan_joint
      - shoulder_lift_joint
      - elbow_joint
      - wrist_1_joint
      - wrist_2_joint
      - wrist_3_joint
    command_interfaces: [effort]
    state_interfaces: [position, velocity]
    interpolation_method: splines
    interpolate_from_desired_state: true  # or the torque jumps with each new trajectory
    cmd_timeout: 0.0  # a timeout would drop the feedforward
    allow_trajectory_replacement: false  # on from Lyrical, where it would delay each trajectory
    gains:  # keep them equal to the profile's
      shoulder_pan_joint: {p: 1259.0, d: 104.9, i: 5035.0, i_clamp_max: 37.5, i_clamp_min: -37.5}
      shoulder_lift_joint: {p: 1836.0, d: 153.0, i: 7344.0, i_clamp_max: 37.5, i_clamp_min: -37.5}
      elbow_joint: {p: 1182.0, d: 98.5, i: 4728.0, i_clamp_max: 37.5, i_clamp_min: -37.5}
      wrist_1_joint: {p: 102.0, d: 8.5, i: 408.0, i_clamp_max: 7.0, i_clamp_min: -7.0}
      wrist_2_joint: {p: 94.0, d: 7.8, i: 374.0, i_clamp_max: 7.0, i_clamp_min: -7.0}
      wrist_3_joint: {p: 91.0, d: 7.6, i: 365.0, i_clamp_max: 7.0, i_clamp_min: -7.0}
