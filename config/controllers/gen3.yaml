# ros2_control settings for ../gen3.yaml. Merge them into the driver's controller file.
/**/controller_manager:
  ros__parameters:
    update_rate: 1000
    joint_trajectory_controller:
      type: joint_trajectory_controller/JointTrajectoryController

/**/joint_trajectory_controller:
  ros__parameters:
    joints: [joint_1, joint_2, joint_3, joint_4, joint_5, joint_6, joint_7]
    command_interfaces: [position]
    state_interfaces: [position, velocity]
    interpolation_method: splines
    cmd_timeout: 0.0  # when the stream stops, it runs the braking tail and holds
    allow_trajectory_replacement: false  # on from Lyrical, where it would delay each trajectory
