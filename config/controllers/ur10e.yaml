# ros2_control settings for ../ur10e.yaml. Merge them into the driver's controller file.
# On Humble and Jazzy the driver's own settings work unchanged.
/**/controller_manager:
  ros__parameters:
    update_rate: 500
    joint_trajectory_controller:
      type: joint_trajectory_controller/JointTrajectoryController

/**/joint_trajectory_controller:
  ros__parameters:
    joints:
      - shoulder_pan_joint
      - shoulder_lift_joint
      - elbow_joint
      - wrist_1_joint
      - wrist_2_joint
      - wrist_3_joint
    command_interfaces: [position]
    state_interfaces: [position, velocity]
    interpolation_method: splines
    cmd_timeout: 0.0  # when the stream stops, it runs the braking tail and holds
    allow_trajectory_replacement: false  # on from Lyrical, where it would delay each trajectory
    speed_scaling:
      state_interface: ""  # the driver sets it from Kilted on, and a scaled stream stutters
