# ros2_control settings for ../so101_physical_ai.yaml. Merge them into
# the driver's follower_split_controllers.yaml.
/**/controller_manager:
  ros__parameters:
    update_rate: 100
    arm_trajectory_controller:
      type: joint_trajectory_controller/JointTrajectoryController

/**/arm_trajectory_controller:
  ros__parameters:
    joints: [shoulder_pan, shoulder_lift, elbow_flex, wrist_flex, wrist_roll]
    command_interfaces: [position]
    state_interfaces: [position, velocity]
    interpolation_method: splines
    cmd_timeout: 0.0  # when the stream stops, it runs the braking tail and holds
    allow_trajectory_replacement: false  # on from Lyrical, where it would delay each trajectory
