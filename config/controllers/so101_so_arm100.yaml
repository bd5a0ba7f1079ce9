# ros2_control settings for ../so101_so_arm100.yaml. Merge them into the driver's controller file.
/**/controller_manager:
  ros__parameters:
    update_rate: 50
    joint_trajectory_controller:
      type: joint_trajectory_controller/JointTrajectoryController

/**/joint_trajectory_controller:
  ros__parameters:
    joints:
      - shoulder_pan_joint
      - shoulder_lift_joint
      - elbow_flex_joint
      - wrist_flex_joint
      - wrist_roll_joint
    command_interfaces: [position]
    state_interfaces: [position, velocity]
    interpolation_method: splines
    cmd_timeout: 0.0  # when the stream stops, it runs the braking tail and holds
    allow_trajectory_replacement: false  # on from Lyrical, where it would delay each trajectory
